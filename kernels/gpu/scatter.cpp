// Updates that may meet are made in order, which would leave a scatter few threads. So several sets
// of threads each go through all of them, and make those whose index they own.

#include <algorithm>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int owners = 128;
constexpr int stretch = 16;  // the indices that a thread looks at together
constexpr int group_size = 128;

/// A bit for each of the updates from `first` on whose index, the term `position`, `owner` owns.
Register owned_among(const Formula& formula, const Term& position, const Point& row,
                     const Register& first, const Register& owner) {
  Builder& builder = *first.builder;
  const std::vector<Axis> updates = formula.axes_of(true);
  const Register count = builder.size(element_count(extents_of(updates)));
  const Register extent = convert(builder.size(position.size), DType::i32);
  Register bits = builder.integer(DType::i32, 0);
  for (int i = 0; i < stretch; ++i) {
    const Point point = row.at(updates, minimum(first + i, count - 1));
    const Register given = Evaluator(builder, formula, point).value(position.operands[0]);
    // An index out of range has an owner too, which reports it.
    const Register index = convert(given, DType::i32) + select(given < 0, extent, like(extent, 0));
    const Register is_own = equal(index & like(index, owners - 1), owner) & (first + i < count);
    bits = bits | select(is_own, like(bits, 1 << i), like(bits, 0));
  }
  return bits;
}

}  // namespace

bool add_shared_scatter(const Request& request, const Formula& formula, Routine& routine) {
  const std::vector<Axis> updates = formula.axes_of(true);
  const Size count = element_count(extents_of(updates));
  std::vector<Axis> axes = formula.axes_of(false);
  const int wide = lanes_for(formula);
  const bool takes_vectors = !axes.empty() && axes.back().extent.divisible_by(wide) &&
                             formula.is_regular(axes.back().variable, wide);
  if (takes_vectors) axes.back().extent = floor_divide(axes.back().extent, wide);
  const Size places = element_count(extents_of(axes));
  const auto picked = std::ranges::find_if(formula.positions, [&](const auto& position) {
    return formula.stores[0].address.depends_on(position.first);
  });
  if (picked == formula.positions.end() || typical_value(count) < 4 * owners ||
      typical_value(places) > 32 * request.target.limits.units) {
    return false;
  }
  const Term& position = formula.terms[picked->second];
  axes.insert(axes.begin(), {"owner", owners});
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const auto make_own = [&](Point row) {
    if (takes_vectors) {
      const std::string& lane = axes.back().variable;
      row = {row.with(lane, row.variables.at(lane) * wide).variables, lane, wide};
    }
    const Register owner = convert(row.variables.at("owner"), DType::i32);
    builder->for_each(builder->index(0), builder->size(count), stretch, [&](const Register& first) {
      const Register bits = owned_among(formula, position, row, first, owner);
      builder->if_then(0 < bits, [&] {
        builder->for_each(builder->index(0), builder->index(stretch), 1, [&](const Register& i) {
          builder->if_then(0 < ((bits >> convert(i, DType::i32)) & like(bits, 1)), [&] {
            Evaluator update(*builder, formula, row.at(updates, first + i));
            emit_stores({&update, 1}, formula.stores);
          });
        });
      });
    });
  };
  routine.launches.push_back(
      builder->finish(ceil_divide(owners * places, group_size), group_size, formula.operations,
                      [&](const Register& task, const Register& thread) {
                        const Register number = task * group_size + thread;
                        builder->if_then(number < builder->size(owners * places),
                                         [&] { make_own(Point{}.at(axes, number)); });
                      }));
  routine.checks = formula.checks;
  limit_loop_passes(request.target, ceil_divide(count, stretch) * (stretch + 2), routine);
  return true;
}

}  // namespace turnout::kernels
