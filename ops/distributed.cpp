#include "turnout/distributed.h"

#include <ranges>

#include "backends/distributed/communicator.h"
#include "lazy/evaluation.h"
#include "lazy/questions.h"
#include "lazy/ranks.h"
#include "lazy/scope.h"
#include "ops/arrays/axes.h"
#include "passes/distributed/collectives.h"
#include "passes/distributed/spread.h"
#include "turnout/operations.h"

namespace turnout::distributed {
namespace {

using op::Becomes;

void expect_plain_type(std::string_view name, const Tensor& x) {
  require(is_real(x.dtype()) || is_complex(x.dtype()) || is_float8(x.dtype()),
          "{}: {} cannot go to other ranks; cast it first", name, x.dtype());
}

/// For a recipe's parameters; -1 if a size is open.
int64_t magnitude_parameter(const Tensor& x) {
  return is_static(x.shape()) ? magnitude_of(bytes_of(*x.state())) : -1;
}

op::Collective common_attributes(int64_t magnitude, int root = 0) {
  return {.ranks = lazy::present_job().ranks,
          .root = root,
          .magnitude = magnitude < 0 ? std::nullopt : std::optional(magnitude)};
}

/// Records the collective that `build` adds. All that it captures must be among the `parameters`.
template <typename Build>
Tensor collective(std::string_view name, const std::string& action, Extents parameters,
                  const Tensor& x, const op::Collective& common, const Build& build) {
  expect_plain_type(name, x);
  parameters.push_back(common.root);
  return lazy::operation(name, parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    return build(b, Exchange(b, common, action, in[0]), in[0]);
  });
}

int64_t fixed_length(std::string_view name, const Tensor& x, int64_t axis) {
  const std::optional<int64_t> length = as_number(x.shape()[axis]);
  if (!length)
    fail(ErrorCode::invalid_argument, "{}: the size of axis {} must be fixed", name, axis);
  return *length;
}

}  // namespace

World init(std::optional<double> timeout) {
  require(timeout.value_or(1) > 0, "init: the timeout must be positive, found {}",
          timeout.value_or(1));
  Communicator* const job = with_context("init", Communicator::join);
  if (!job) return {};
  if (timeout) job->set_timeout(*timeout);
  return {job->rank(), job->size(), {job->latency_seconds, job->bytes_per_second}};
}

Tensor World::all_reduce(const Tensor& x, Reduction reduction) const {
  return all_reduce(Tensors{x}, reduction)[0];
}

Tensors World::all_reduce(const Tensors& tensors, Reduction reduction) const {
  Extents parameters = {static_cast<int64_t>(reduction)};
  for (const Tensor& x : tensors) {
    expect_plain_type("all_reduce", x);
    require(reduction != Reduction::mean || is_inexact(x.dtype()),
            "all_reduce: a mean needs floats, found {}", x.dtype());
    require(reduction != Reduction::sum || x.dtype() != DType::boolean,
            "all_reduce: booleans have no sum; cast them, or take their max");
    parameters.push_back(magnitude_parameter(x));
  }
  if (!lazy::has_ranks() || tensors.empty()) return tensors;
  const auto make = [&]() -> lazy::Recipe::Build {
    return [=, ranks = size](GraphBuilder& b, Values in, lazy::Sizes) {
      constexpr std::array actions = {"all_reduce", "all_reduce by mean", "all_reduce by min",
                                      "all_reduce by max"};
      constexpr std::array combines = {Op::add, Op::add, Op::minimum, Op::maximum};
      for (std::size_t i = in.size(); i-- > 0;) {
        const Exchange exchange(b, common_attributes(parameters[i + 1]), actions.at(parameters[0]),
                                in[i]);
        const DType dtype = b.dtype(in[i]);
        in[i] = exchange.all_reduce(reduction == Reduction::mean ? b.widen(in[i]) : in[i],
                                    combines.at(parameters[0]));
        if (reduction == Reduction::mean)
          in[i] = b.narrow(b.apply(Op::divide, in[i], ranks), dtype);
      }
      return in;
    };
  };
  return lazy::record(lazy::find_recipe("all_reduce", parameters, make), tensors);
}

Tensor World::all_gather(const Tensor& x, int64_t axis) const {
  if (x.ndim() == 0) return all_gather(reshape(x, {1}), axis);
  axis = axis_of("all_gather", x, axis);
  if (!lazy::has_ranks()) return x;
  return collective("all_gather", fmt::format("all_gather along axis {}", axis), {axis}, x,
                    common_attributes(-1), [=](GraphBuilder&, const Exchange& exchange, Value own) {
                      return exchange.all_gather(own, axis);
                    });
}

Tensor World::reduce_scatter(const Tensor& x, int64_t axis) const {
  axis = axis_of("reduce_scatter", x, axis);
  require(x.dtype() != DType::boolean, "reduce_scatter: booleans have no sum; cast them");
  if (!lazy::has_ranks()) return x;
  op::Collective common = common_attributes(-1);
  // Only where the parts may differ does the graph depend on the rank.
  const bool is_even = x.shape()[axis].divisible_by(size);
  if (!is_even) common.rank = rank;
  return collective(
      "reduce_scatter", fmt::format("reduce_scatter along axis {}", axis), {axis, is_even ? 1 : 0},
      x, common, [=](GraphBuilder& b, const Exchange& exchange, Value own) {
        if (is_even) return exchange.reduce_scatter(own, axis);
        const Size length = b.shape(own)[axis];
        const Size chunk = ceil_divide(length, common.ranks);
        const Value sums =
            exchange.reduce_scatter(padded_to(b, own, axis, chunk * common.ranks), axis);
        return b.slice(sums, axis, 0, min(max(length - chunk * common.rank.value_or(0), 0), chunk));
      });
}

Tensor World::all_to_all(const Tensor& x, int64_t split_axis, int64_t concat_axis) const {
  split_axis = axis_of("all_to_all", x, split_axis);
  concat_axis = axis_of("all_to_all", x, concat_axis);
  require(x.shape()[split_axis] % size == 0, "all_to_all: {} ranks do not divide axis {} of {}",
          size, split_axis, x.shape());
  if (!lazy::has_ranks()) return x;
  return collective("all_to_all",
                    fmt::format("all_to_all from axis {} to axis {}", split_axis, concat_axis),
                    {split_axis, concat_axis}, x, common_attributes(-1),
                    [=](GraphBuilder&, const Exchange& exchange, Value own) {
                      return exchange.all_to_all(own, split_axis, concat_axis);
                    });
}

Tensor World::broadcast(const Tensor& x, int root) const {
  require(root >= 0 && root < size, "broadcast: there is no rank {} among {}", root, size);
  if (!lazy::has_ranks()) return x;
  return collective(
      "broadcast", fmt::format("broadcast from rank {}", root), {}, x, common_attributes(-1, root),
      [](GraphBuilder&, const Exchange& exchange, Value own) { return exchange.broadcast(own); });
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a world shows that init has run
void World::barrier() const {
  require(!lazy::Scope::innermost(),
          "barrier: a traced function runs only once, so call it outside");
  if (lazy::has_ranks()) Communicator::current()->agree(Errand("a barrier"));
}

Tensor World::shard(const Tensor& x, int64_t axis, int64_t multiple) const {
  axis = axis_of("shard", x, axis);
  require(multiple > 0, "shard: the multiple must be positive, found {}", multiple);
  expect_plain_type("shard", x);
  if (!lazy::has_ranks()) return x;
  const int64_t length = fixed_length("shard", x, axis);
  Tensor result =
      lazy::reshard(x, Becomes::split, axis, length, even_chunk(length, size, multiple));
  // At once, so that the whole can be freed.
  if (result.state()->level == 0) lazy::evaluate({result}, lazy::Waiting::on_the_cpu);
  return result;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): as above
Tensor World::gather(const Tensor& x) const {
  const bool may_be_split = lazy::is_sharded(x) || (lazy::has_ranks() && x.state()->level != 0);
  return may_be_split ? lazy::reshard(x, Becomes::whole) : x;
}

Tensor World::local(const Tensor& x, std::optional<int64_t> axis) const {
  if (!axis) {
    require(x.state()->level == 0,
            "local: a traced function does not know how a tensor lies; name an axis");
    return lazy::part_of(x);
  }
  const int64_t along = axis_of("local", x, *axis);
  if (!lazy::has_ranks()) return x;
  const int64_t length = fixed_length("local", x, along);
  return lazy::reshard(x, Becomes::part, along, length, even_chunk(length, size));
}

Tensor World::assemble(const Tensor& part, int64_t axis, std::optional<int64_t> length) const {
  axis = axis_of("assemble", part, axis);
  expect_plain_type("assemble", part);
  const int64_t own = fixed_length("assemble", part, axis);
  require(!lazy::is_sharded(part), "assemble: the part is sharded itself");
  require(length || !lazy::Scope::innermost(), "assemble: a traced function must give the length");
  require(length.value_or(0) >= 0, "assemble: the length is negative");
  if (!lazy::has_ranks()) {
    require(length.value_or(own) == own,
            "assemble: the only part has size {}, but the length is {}", own, length.value_or(own));
    return part;
  }
  if (length)
    return lazy::reshard(part, Becomes::assembled, axis, *length, even_chunk(*length, size));

  Shape others = part.shape();
  others.erase(others.begin() + axis);
  const std::string purpose =
      fmt::format("assemble along axis {} of {} parts whose other sizes are {}", axis, part.dtype(),
                  to_string(others));
  Extents counts;
  for (const std::string& count : Communicator::current()->share(purpose, std::to_string(own)))
    counts.push_back(std::stoll(count));
  const int64_t whole = std::reduce(counts.begin(), counts.end());
  const int64_t chunk = std::max<int64_t>(counts[0], 1);
  for (int other = 0; other < size; ++other) {
    require(counts[other] == Share(whole, chunk, other).count,
            "assemble: the parts must be equal until they run out, as 4, 4, 2, 0 are; found {}",
            to_string(to_shape(counts)));
  }
  return lazy::reshard(part, Becomes::assembled, axis, whole, chunk);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): as above
std::optional<int64_t> World::sharded_axis(const Tensor& x) const {
  require(x.state()->level == 0, "sharded_axis: a traced function does not know how a tensor lies");
  return lazy::is_sharded(x) ? std::optional(x.state()->sharding->axis) : std::nullopt;
}

}  // namespace turnout::distributed
