#include "lazy/ranks.h"

#include <algorithm>
#include <unordered_map>

#include "backends/distributed/communicator.h"
#include "ir/rewrite.h"
#include "lazy/building.h"
#include "lazy/evaluation.h"
#include "lazy/settings.h"
#include "passes/distributed/collectives.h"
#include "passes/distributed/partition.h"

namespace turnout::lazy {
namespace {

Ranks job_for(const Settings* settings) {
  const Communicator& job = *Communicator::current();
  if (is_deterministic(settings)) return {job.size(), job.rank(), 5e-6, 5e9};
  return {job.size(), job.rank(), job.latency_seconds, job.bytes_per_second};
}

Spread spread_of(const Tensor& x) {
  const Sharding* const sharding = x.state()->sharding.get();
  return sharding ? Spread::along(sharding->axis, sharding->chunk) : Spread{};
}

/// This rank's share of a call. It takes the parts of the operands, and holds the sizes of the
/// whole.
struct CallShare {
  RecipePointer recipe;
  Spreads results;
};

CallShare make_share(const RecipePointer& recipe, const Tensors& operands, const Shape& integers,
                     const Ranks& job, const Extents& key) {
  std::vector<TensorType> types;
  Spreads spreads;
  for (const Tensor& x : operands) {
    types.push_back({x.dtype(), x.shape()});
    spreads.push_back(spread_of(x));
  }
  const auto divide = [=](const std::string& name) {
    const auto whole = [&](GraphBuilder& b, const Values& in) {
      b.set_name(name);
      return recipe->build(b, in, integers);
    };
    return partition(*make_subgraph(types, whole), spreads, job);
  };
  // It is divided anew for each graph, whose nodes then have the names and marks of that graph.
  const auto make = [&]() -> Recipe::Build {
    return [=](GraphBuilder& b, Values parts, Sizes) {
      const Graph share = divide(b.name()).graph;
      for (std::size_t i = 0; i < parts.size(); ++i)
        parts[i] = conform(b, parts[i], share.type(share.inputs()[i]), "an operand");
      return inline_graph(b.graph(), share, parts);
    };
  };
  return {find_recipe(recipe->name, key, make, recipe->weight),
          with_context(recipe->name, [&] { return divide(recipe->name).outputs; })};
}

CallShare share_of(const RecipePointer& recipe, const Tensors& operands, const Shape& integers,
                   const Settings* settings) {
  // The first word keeps it apart from the other recipes of that name.
  Extents key = {INT64_MAX - 1, static_cast<int64_t>(recipe->id),
                 is_deterministic(settings) ? 1 : 0, std::ssize(integers)};
  for (const Size& integer : integers) key.push_back(integer.value());
  for (const Tensor& x : operands) {
    const Spread spread = spread_of(x);
    key.insert(key.end(), {static_cast<int64_t>(x.dtype()), spread.axis, spread.chunk, x.ndim()});
    key.insert(key.end(), x.shape().begin(), x.shape().end());
  }
  constexpr std::size_t capacity = 1 << 12;
  thread_local std::unordered_map<Extents, CallShare, ExtentsHash> known;
  if (const auto found = known.find(key); found != known.end()) return found->second;
  CallShare share = make_share(recipe, operands, integers, job_for(settings), key);
  if (known.size() >= capacity) known.clear();
  return known[key] = std::move(share);
}

/// The same with one more result, through which a call that has none can be kept.
RecipePointer with_witness(const RecipePointer& recipe) {
  const auto make = [&]() -> Recipe::Build {
    return [=](GraphBuilder& b, const Values& in, Sizes integers) {
      recipe->build(b, in, integers);
      return Values{b.scalar(DType::boolean, 0)};
    };
  };
  return find_recipe(recipe->name, Extents{static_cast<int64_t>(recipe->id)}, make, recipe->weight);
}

}  // namespace

bool has_ranks() { return Communicator::current() != nullptr; }

Ranks present_job() { return job_for(current_settings()); }

bool is_sharded(const Tensor& x) { return x.state()->sharding != nullptr; }

const Tensor& part_of(const Tensor& x) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a copy would touch a shared count
  return is_sharded(x) ? x.state()->sharding->part : x;
}

Tensor sharded(Type type, Sharding sharding) {
  auto state = std::make_shared<State>();
  state->type = std::move(type);
  state->pin = sharding.part.state()->pin;
  state->sharding = std::make_unique<const Sharding>(std::move(sharding));
  return Tensor(std::move(state));
}

Tensor with_part(const Tensor& x, Tensor part) {
  const State& state = *x.state();
  return sharded(state.type, {std::move(part), state.sharding->axis, state.sharding->chunk});
}

Tensor gathered(const Tensor& x) {
  const Ranks job = present_job();
  const Spread spread = spread_of(x);
  const Integer& length = x.shape()[spread.axis];
  const auto make = [&]() -> Recipe::Build {
    return [=](GraphBuilder& b, const Values& in, Sizes) {
      const Value part = padded_to(b, in[0], spread.axis, spread.chunk);
      const Exchange exchange(
          b, {.ranks = job.ranks},
          "reading a sharded tensor, which all ranks must do together, with parts", part);
      return Values{b.slice(exchange.all_gather(part, spread.axis), spread.axis, 0, length)};
    };
  };
  const Tensors whole =
      record_here(find_recipe("read", Extents{spread.axis, spread.chunk, length}, make),
                  {part_of(x)}, {}, nullptr);
  evaluate(whole, Waiting::on_the_cpu);
  return whole[0];
}

Tensor reshard(const Tensor& x, op::Becomes becomes, int64_t axis, int64_t length, int64_t chunk) {
  const op::Shard attributes{becomes, axis, length, chunk, present_job()};
  const Extents parameters = {static_cast<int64_t>(becomes), axis, length, chunk,
                              is_deterministic(current_settings()) ? 1 : 0};
  return operation("shard", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.add(Op::shard, in, attributes);
  });
}

Tensors record_among_ranks(RecipePointer recipe, Tensors operands, Shape integers,
                           const Provenance* provenance) {
  const Building* const building = Building::innermost();
  if (building && building->author() == Building::Author::library)
    return record_here(std::move(recipe), std::move(operands), std::move(integers), provenance);
  const std::shared_ptr<const Outline> outline = outline_of(*recipe, operands, integers);
  const bool communicates = outline->traits.communicates;
  const bool shards = outline->traits.shards || std::ranges::any_of(operands, is_sharded);
  if (communicates && outline->results.empty()) {
    record_among_ranks(with_witness(recipe), std::move(operands), std::move(integers), provenance);
    return {};
  }

  Scope* const scope = Scope::innermost();
  if (shards && !scope) {
    for (const Tensor& x : operands) expect_readable(x);
    const CallShare share = share_of(recipe, operands, integers,
                                     provenance ? provenance->settings : current_settings());
    for (Tensor& x : operands) x = Tensor(part_of(x));
    Tensors results = record_among_ranks(share.recipe, std::move(operands), {}, provenance);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (const Spread& spread = share.results[i]; spread.is_split())
        results[i] = sharded(outline->results[i], {results[i], spread.axis, spread.chunk});
    }
    return results;
  }
  Tensors results = record_here(std::move(recipe), std::move(operands), std::move(integers),
                                provenance, scope && (shards || communicates) ? scope->level : 0);
  if (communicates && scope) scope->effects.push_back(results[0]);
  if (communicates && !scope) evaluate(results, Waiting::on_the_cpu);
  return results;
}

}  // namespace turnout::lazy
