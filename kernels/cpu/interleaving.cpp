// Where the last axis is too short for vectors, as the channels of an image are, they run along the
// axis before it. Each place of the last gets a vector, and a shuffle interleaves them for one
// store.
#include <algorithm>

#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int64_t most_places = 8, most_terms = 384, stretch = 1024;

bool suits(const Formula& formula) {
  if (formula.axes.size() < 2 || formula.sequential || count_reducing_sweeps(formula) != 0)
    return false;
  const Axis& last = formula.axes.back();
  const Axis& lane = formula.axes.end()[-2];
  if (!last.extent.is_constant() || last.extent.value() < 2 || last.extent.value() > most_places ||
      last.extent.value() * std::ssize(formula.terms) > most_terms ||
      typical_value(lane.extent) < 16) {
    return false;
  }
  // Longer runs than a shuffle picks from are better read as they lie.
  if (last.extent.value() > 4 && formula.is_regular(last.variable, 1)) return false;
  return std::ranges::all_of(formula.stores, [&](const Store& store) {
    return store.guards.empty() && formula.is_contiguous(store.address, last.variable) &&
           store.address.stride(lane.variable) == last.extent &&
           !formula.varies(store.address.substitute(lane.variable, 0), lane.variable);
  });
}

Register interleave(Registers vectors) {
  const int lanes = vectors[0].lanes();
  const auto count = static_cast<int>(vectors.size());
  while (vectors.size() > 2) {
    Registers pairs;
    for (std::size_t i = 0; i < vectors.size(); i += 2)
      pairs.push_back(joined(vectors[i], vectors[std::min(i + 1, vectors.size() - 1)]));
    vectors = std::move(pairs);
  }
  std::vector<int> order(static_cast<std::size_t>(lanes) * count);
  for (int i = 0; i < lanes * count; ++i) order[i] = (i % count * lanes) + (i / count);
  return pick_lanes(vectors[0], vectors[1], order);
}

void store_interleaved(CpuBuilder& builder, std::span<const Formula> places, const Point& point) {
  std::vector<Evaluator> evaluators;
  for (const Formula& place : places) evaluators.emplace_back(builder, place, point);
  // All loads come first, since a result may lie where an operand does.
  Registers results;
  for (const Store& store : places[0].stores) {
    Registers parts;
    for (Evaluator& evaluator : evaluators)
      parts.push_back(splat(evaluator.stored_value(store), point.lanes));
    results.push_back(interleave(parts));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Store& store = places[0].stores[i];
    const Pointer to = builder.offset(builder.buffer(store.buffer, results[i].dtype()),
                                      builder.size(store.address, point.variables));
    if (point.mask) {
      builder.store_masked(to, results[i], interleave(Registers(places.size(), *point.mask)));
    } else {
      builder.store(to, results[i]);
    }
  }
}

}  // namespace

std::optional<Launch> interleaving_loops(const Target& target, const Formula& formula) {
  if (!suits(formula)) return std::nullopt;
  const Axis& last = formula.axes.back();
  const Axis& lane = formula.axes.end()[-2];
  std::vector<Formula> places(last.extent.value(), formula);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    places[i].substitute([&](const Symbol& symbol) {
      return symbol.name == last.variable ? Size(i) : Size(symbol);
    });
  }
  std::vector<Axis> outer(formula.axes.begin(), formula.axes.end() - 2);
  outer.push_back({"stretch", ceil_divide(lane.extent, stretch)});
  CpuBuilder builder(target);
  const auto step = [&](const Point& point, const Registers& none) {
    store_interleaved(builder, places, point);
    return none;
  };
  return builder.finish(
      element_count(extents_of(outer)), formula.operations, [&](const Register& task) {
        const Point point = Point{}.at(outer, task);
        const Register begin = point.variables.at("stretch") * builder.index(stretch);
        const Register end = minimum(begin + builder.index(stretch), builder.size(lane.extent));
        builder.vector_loop(point, lane, begin, end, builder.choose_lanes(formula, lane, 1),
                            {{}, step});
      });
}

}  // namespace turnout::kernels
