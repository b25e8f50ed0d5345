#include "kernels/cpu/lanes.h"

#include <numeric>

#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

/// One step of a transposition: the blocks of `width` lanes that lie off the diagonal change
/// places.
std::pair<Register, Register> exchange(const Register& a, const Register& b, int width) {
  std::vector<int> first;
  std::vector<int> second;
  for (int lane = 0; lane < a.lanes(); ++lane) {
    first.push_back((lane & width) == 0 ? lane : a.lanes() + lane - width);
    second.push_back(first.back() + width);
  }
  const Register upper = pick_lanes(a, b, first);
  return {upper, pick_lanes(a, b, second)};
}

}  // namespace

Point along(const Point& point, const Size& variable, int lanes,
            const std::optional<Register>& end) {
  Point moved{point.variables, name_of(variable), lanes};
  if (end) {
    const Register left = minimum(*end - point.variables.at(moved.lane), like(*end, lanes));
    moved.mask = lane_numbers(*end->builder, DType::i32, lanes) < convert(left, DType::i32);
  }
  return moved;
}

Registers transpose(Registers vectors) {
  const auto lanes = static_cast<int>(vectors.size());
  for (Register& vector : vectors) vector = splat(vector, lanes);
  for (int width = 1; width < lanes; width *= 2) {
    for (int i = 0; i < lanes; ++i) {
      if ((i & width) == 0)
        std::tie(vectors[i], vectors[i + width]) = exchange(vectors[i], vectors[i + width], width);
    }
  }
  return vectors;
}

Registers transpose_fours(Registers vectors) {
  while (vectors.size() > 4) {
    const std::size_t half = vectors.size() / 2;
    std::vector<int> both(2 * vectors[0].lanes());
    std::iota(both.begin(), both.end(), 0);
    Registers joined;
    for (std::size_t i = 0; i < half; ++i)
      joined.push_back(pick_lanes(vectors[i + (i / 4 * 4)], vectors[i + (i / 4 * 4) + 4], both));
    vectors = std::move(joined);
  }
  for (const int width : {1, 2}) {
    for (const int i : {0, 3 - width})
      std::tie(vectors[i], vectors[i + width]) = exchange(vectors[i], vectors[i + width], width);
  }
  return vectors;
}

Register sum_each(Registers vectors) {
  for (int width = 1; vectors.size() > 1; width *= 2) {
    Registers halved;
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      const auto [upper, lower] = exchange(vectors[i], vectors[i + 1], width);
      halved.push_back(upper + lower);
    }
    vectors = std::move(halved);
  }
  return vectors[0];
}

void finish_panel(CpuBuilder& builder, const Contraction& c, const Register& batch,
                  const Register& first_row, const Register& end_row, const Register& first_column,
                  int panel, const Pointer& sums) {
  const Axis columns{name_of(c.column), c.columns};
  const int dividing = panel & -panel;  // the largest power of two in it
  const int lanes = c.columns == 1
                        ? 1
                        : std::min(builder.choose_lanes(c.epilogue, columns,
                                                        dividing / builder.native_lanes(c.dtype)),
                                   dividing);
  const Register end_column = minimum(first_column + panel, builder.size(c.columns));
  builder.for_each(first_row, end_row, 1, [&](const Register& row) {
    const Pointer line = builder.offset(sums, (row - first_row) * panel);
    const auto step = [&](const Point& point, const Registers& none) {
      const Register column = point.variables.at(columns.variable);
      Evaluator evaluator =
          c.epilogue_at(point, builder.load(builder.offset(line, column - first_column), lanes));
      emit_stores({&evaluator, 1}, c.epilogue.stores);
      return none;
    };
    builder.vector_loop(c.point(batch, row, first_column), columns, first_column, end_column, lanes,
                        {{}, step});
  });
}

}  // namespace turnout::kernels
