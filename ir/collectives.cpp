#include "ir/collectives.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "ir/control.h"

namespace turnout {
namespace {

constexpr int64_t most_ranks = INT32_MAX;

void expect(bool condition, std::string_view complaint) {
  if (!condition) fail(ErrorCode::invalid_graph, "{}", complaint);
}

bool is_among(int64_t rank, int64_t ranks) {
  return rank >= 0 && rank < ranks && ranks <= most_ranks;
}

bool is_or_holds(const Node& node, bool (*is_wanted)(Op)) {
  if (!is_control(node) && node.op != Op::fused) return is_wanted(node.op);
  return std::ranges::any_of(node.subgraphs(), [&](const auto& inner) {
    return std::ranges::any_of(inner.second.nodes(),
                               [&](const Node& own) { return is_or_holds(own, is_wanted); });
  });
}

}  // namespace

Share::Share(int64_t length, int64_t chunk, int64_t rank)
    : start(std::min(checked_multiply(chunk, rank), length)),
      count(std::min(chunk, length - start)) {}

TensorType infer_collective(const Node& node, TensorType operand, std::vector<Requirement>& needs) {
  const auto& own = node.as<op::Collective>();
  expect(is_among(own.root, own.ranks) && is_among(own.rank.value_or(0), own.ranks),
         "'root' and 'rank' must be below 'ranks'");
  const bool sums = node.op == Op::all_reduce || node.op == Op::reduce_scatter;
  expect(!sums || byte_width(operand.dtype) >= 4, "it sums only types of four bytes or more");
  Shape& shape = operand.shape;
  if (node.op == Op::all_gather) {
    expect(operand.rank() < limits::rank, "the result has too many axes");
    shape.insert(shape.begin(), own.ranks);
  } else if (node.op == Op::reduce_scatter || node.op == Op::all_to_all) {
    expect(!shape.empty(), "expected a first axis with one entry a rank");
    needs.push_back({shape[0] - own.ranks,
                     "the first axis has {} entries for {} ranks",
                     {shape[0], own.ranks}});
    if (node.op == Op::reduce_scatter) shape.erase(shape.begin());
  }
  if (is_static(shape)) operand.bytes();  // throws if it overflows
  return operand;
}

TensorType infer_shard(const Node& node, TensorType operand, std::vector<Requirement>& needs) {
  const auto& [becomes, axis, length, chunk, job] = node.as<op::Shard>();
  expect(is_among(job.rank, job.ranks), "'rank' must be below 'ranks'");
  if (becomes == op::Becomes::whole) return operand;
  expect(axis >= 0 && axis < operand.rank(), "the axis is out of range");
  expect(length >= 0 && chunk > 0 && checked_multiply(chunk, job.ranks) >= length,
         "the ranks' chunks do not cover the axis");
  const int64_t own = Share(length, chunk, job.rank).count;
  const int64_t given = becomes == op::Becomes::assembled ? own : length;
  Size& size = operand.shape[axis];
  needs.push_back({size - given,
                   fmt::format("the axis has size {{}} on rank {}, expected {}", job.rank, given),
                   {size}});
  size = becomes == op::Becomes::part ? own : length;
  return operand;
}

bool communicates(const Node& node) { return is_or_holds(node, is_collective); }

bool shards(const Node& node) {
  return is_or_holds(node, [](Op op) { return op == Op::shard; });
}

}  // namespace turnout
