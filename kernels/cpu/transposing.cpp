#include "kernels/cpu/transposing.h"

#include <algorithm>

#include "ir/builder.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/strided.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

using Kind = Term::Kind;

/// Below this, most of a transposed vector is empty.
bool fills_vectors(const Axis& axis) { return typical_value(axis.extent) >= 8; }

/// Rows of `width` values of one term, on the stack.
class Tile {
 public:
  Tile(CpuBuilder& builder, DType dtype, int rows, int width, int lanes)
      : builder_(builder),
        is_boolean_(dtype == DType::boolean),
        width_(width),
        lanes_(lanes),
        cells_(builder.allocate_on_stack(
            is_boolean_ || is_float8(dtype) ? storage_type(dtype) : compute_type(dtype),
            int64_t{rows} * width)) {}

  Register read(const Register& row, const Register& column) const {
    const Register held = builder_.load(at(row, column), lanes_);
    return is_boolean_ ? from_storage(held, DType::boolean) : held;
  }
  void write(const Register& row, const Register& column, const Register& value) const {
    builder_.store(at(row, column),
                   splat(is_boolean_ ? to_storage(value, DType::boolean) : value, lanes_));
  }

  /// As many rows as a vector has lanes.
  Registers read_square(const Register& row, const Register& column) const {
    Registers vectors;
    for (int i = 0; i < lanes_; ++i) vectors.push_back(builder_.load(at(row + i, column), lanes_));
    return vectors;
  }
  void write_square(const Register& row, const Register& column, const Registers& vectors) const {
    for (int i = 0; i < lanes_; ++i) builder_.store(at(row + i, column), vectors[i]);
  }

  void transpose_into(const Tile& other, const Register& rows, const Register& columns) const {
    builder_.for_each(builder_.index(0), rows, lanes_, [&](const Register& across) {
      builder_.for_each(builder_.index(0), columns, lanes_, [&](const Register& along) {
        other.write_square(along, across, transpose(read_square(across, along)));
      });
    });
  }

 private:
  Pointer at(const Register& row, const Register& column) const {
    return builder_.offset(cells_, row * width_ + column);
  }

  CpuBuilder& builder_;
  bool is_boolean_;
  int width_, lanes_;
  Pointer cells_;
};

/// A part of an axis that begins at a whole vector.
struct Stretch {
  Stretch(const Axis& axis, const Register& first, int most)
      : axis(axis), first(first), end(minimum(first + most, first.builder->size(axis.extent))) {}

  Register count() const { return end - first; }

  /// Calls `visit` with each vector and its column in a tile.
  void for_each_vector(CpuBuilder& builder, const Point& row, int lanes,
                       const std::function<void(const Point&, const Register&)>& visit) const {
    const auto step = [&](const Point& point, const Registers& none) {
      visit(point, point.variables.at(axis.variable) - first);
      return none;
    };
    builder.vector_loop(row, axis, first, end, lanes, {{}, step});
  }

  Axis axis;
  Register first, end;
};

/// The accesses that lie together along `axis`, and not along the lanes.
struct Crossing {
  Axis axis;
  std::vector<int> loads;
  std::vector<Store> stores, other_stores;

  std::size_t size() const { return loads.size() + stores.size(); }
};

Crossing crossing_of(const Formula& formula, const Axis& lane, const Axis& axis) {
  // The real parts of complex numbers lie two apart.
  const auto lies_along = [&](const Size& address, const Axis& along) {
    return formula.is_contiguous(address, along.variable) ||
           std::abs(short_stride(formula, address, along.variable).value_or(0)) == 2;
  };
  const auto crosses = [&](const Size& address, DType dtype) {
    return lies_along(address, axis) && !is_quantized(dtype) &&
           formula.varies(address, lane.variable) && !lies_along(address, lane);
  };
  Crossing found{axis};
  for (int i = 0; i < std::ssize(formula.terms); ++i) {
    const Term& term = formula.terms[i];
    if (term.kind == Kind::load && crosses(term.size, term.dtype)) found.loads.push_back(i);
  }
  for (const Store& store : formula.stores)
    (crosses(store.address, store.dtype) ? found.stores : found.other_stores).push_back(store);
  return found;
}

void emit_tile(CpuBuilder& builder, const Formula& formula, const Crossing& crossing,
               const Point& corner, const Stretch& along, const Stretch& across, int side,
               int lanes) {
  using Visit = std::function<void(const Point&, const Register& row, const Register& column)>;
  const auto sweep = [&](const Stretch& rows, const Stretch& columns, const Visit& visit) {
    builder.for_each(rows.first, rows.end, 1, [&](const Register& row) {
      columns.for_each_vector(builder, corner.with(rows.axis.variable, row), lanes,
                              [&](const Point& point, const Register& column) {
                                visit(point, row - rows.first, column);
                              });
    });
  };
  const auto tile_for = [&](int term) {
    return Tile(builder, formula.terms[term].dtype, side, side, lanes);
  };
  std::vector<Tile> loaded;
  for (const int term : crossing.loads) {
    const Tile raw = tile_for(term);
    sweep(along, across, [&](const Point& point, const Register& row, const Register& column) {
      raw.write(row, column, Evaluator(builder, formula, point).value(term));
    });
    raw.transpose_into(loaded.emplace_back(tile_for(term)), along.count(), across.count());
  }
  std::vector<Tile> results;
  for (const Store& store : crossing.stores) results.push_back(tile_for(store.term));
  sweep(across, along, [&](const Point& point, const Register& row, const Register& column) {
    Evaluator::Known known;
    for (std::size_t i = 0; i < loaded.size(); ++i)
      known[crossing.loads[i]] = loaded[i].read(row, column);
    Evaluator evaluator(builder, formula, point, known);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i].write(row, column, evaluator.value(crossing.stores[i].term));
    emit_stores({&evaluator, 1}, crossing.other_stores);
  });
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Store& store = crossing.stores[i];
    const Tile turned = tile_for(store.term);
    results[i].transpose_into(turned, across.count(), along.count());
    sweep(along, across, [&](const Point& point, const Register& row, const Register& column) {
      Evaluator(builder, formula, point, {{store.term, turned.read(row, column)}}).store(store);
    });
  }
}

}  // namespace

std::optional<Launch> map_in_tiles(CpuBuilder& builder, const Formula& formula,
                                   const Axis& preferred) {
  constexpr std::size_t most_tiles = 4;
  if (formula.sequential || !fills_vectors(preferred) ||
      std::ranges::count(formula.terms, Kind::reduce, &Term::kind) != 0)
    return std::nullopt;
  Crossing crossing;
  Axis lane = preferred;
  for (const Axis& axis : formula.axes) {
    Crossing own = crossing_of(formula, preferred, axis);
    // Where many accesses cross, the vectors run along them, and the few others cross instead.
    const bool turns = own.size() > most_tiles;
    if (turns) own = crossing_of(formula, axis, preferred);
    if (fills_vectors(axis) && own.size() > crossing.size() && own.size() <= most_tiles) {
      crossing = std::move(own);
      lane = turns ? axis : preferred;
    }
  }
  if (crossing.size() == 0) return std::nullopt;
  const int lanes = builder.choose_lanes(formula, lane, 1);
  const int side = lanes * (crossing.size() == 1 ? 4 : 2);
  std::vector<Axis> outer = formula.axes;
  std::erase_if(outer, [&](const Axis& axis) {
    return axis.variable == lane.variable || axis.variable == crossing.axis.variable;
  });
  outer.push_back({"across", ceil_divide(crossing.axis.extent, side)});
  outer.push_back({"along", ceil_divide(lane.extent, side)});
  return builder.finish(
      element_count(extents_of(outer)), formula.operations, [&](const Register& task) {
        const Point corner = Point{}.at(outer, task);
        emit_tile(builder, formula, crossing, corner,
                  {lane, corner.variables.at("along") * side, side},
                  {crossing.axis, corner.variables.at("across") * side, side}, side, lanes);
      });
}

std::optional<Launch> scan_in_tiles(CpuBuilder& builder, const Formula& formula) {
  constexpr int width = 256;
  const std::vector<Axis> outer = formula.axes_of(false);
  const std::vector<Axis> scanned = formula.axes_of(true);
  const Axis rows{"row", element_count(extents_of(outer))};
  if (std::ranges::count(formula.terms, Kind::scan, &Term::kind) != 1 || scanned.size() != 1 ||
      !fills_vectors(scanned[0]) || typical_value(rows.extent) < 4)
    return std::nullopt;
  const Axis& axis = scanned[0];
  const Term& scan = *std::ranges::find(formula.terms, Kind::scan, &Term::kind);
  const auto lies_along = [&](const Store& store) {
    return formula.is_contiguous(store.address, axis.variable);
  };
  if (scan.operands.size() != 1 || scan.dtype == DType::boolean ||
      !std::ranges::all_of(formula.stores, lies_along))
    return std::nullopt;
  const int lanes = builder.native_lanes(scan.dtype);
  const Array identity = identity_of(scan.op, scan.dtype);
  return builder.finish(
      ceil_divide(rows.extent, lanes), formula.operations, [&](const Register& task) {
        const Stretch own(rows, task * lanes, lanes);
        const Tile tile(builder, scan.dtype, lanes, width, lanes);
        const Register zero = builder.index(0);
        const Register start = is_float(scan.dtype)
                                   ? builder.real(compute_type(scan.dtype), identity.real(0))
                                   : builder.integer(scan.dtype, identity.integer(0));
        const auto scan_square = [&](const Register& column, Registers so_far) {
          Registers steps = transpose(tile.read_square(zero, column));
          for (Register& step : steps) step = so_far[0] = apply_scalar(scan.op, {so_far[0], step});
          tile.write_square(zero, column, transpose(steps));
          return so_far;
        };
        const auto scan_stretch = [&](const Register& first, const Registers& before) {
          const Stretch columns(axis, first, width);
          const auto sweep = [&](const auto& visit) {
            builder.for_each(zero, own.count(), 1, [&](const Register& row) {
              columns.for_each_vector(
                  builder, Point{}.at(outer, own.first + row), lanes,
                  [&](const Point& point, const Register& column) { visit(point, row, column); });
            });
          };
          sweep([&](const Point& point, const Register& row, const Register& column) {
            prefetch_ahead(builder, formula, point);
            tile.write(row, column, Evaluator(builder, formula, point).value(scan.operands[0]));
          });
          Registers after = builder.loop(zero, columns.count(), lanes, before, scan_square);
          sweep([&](const Point& point, const Register& row, const Register& column) {
            const auto term = static_cast<int>(&scan - formula.terms.data());
            Evaluator evaluator(builder, formula, point, {{term, tile.read(row, column)}});
            emit_stores({&evaluator, 1}, formula.stores);
          });
          return after;
        };
        builder.loop(zero, builder.size(axis.extent), width, {splat(start, lanes)}, scan_stretch);
      });
}

}  // namespace turnout::kernels
