#include "api/models/growing_state.h"

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"

namespace turnout {
namespace {

struct Growth {
  std::string input, output;
  int64_t axis;
  Size length, next_length;
  Value buffer, next_buffer;  // in the new graph
};

class Grower {
 public:
  Grower(const Graph& graph, StateNames& state) : graph_(graph), state_(state) {
    for (const auto& [output, value] : graph.outputs()) {
      const Node& concat = graph.node(value);
      if (concat.op != Op::concat || concat.inputs.size() != 2) continue;
      const Node& past = graph.node(concat.inputs[0]);
      const Size& length = past.type().shape[concat.axis()];
      if (past.op != Op::input || !state.contains(past.name) || state.at(past.name) != output ||
          !length.as_symbol())
        continue;
      if (length.bounds().high == Interval::unbounded || length.bounds().low != 0) {
        fail(
            ErrorCode::invalid_argument,
            "state: '{}' grows along '{}', so dims must bound that from 0 to the most it may reach",
            past.name, length);
      }
      growths_[concat.inputs[0].node] = {past.name, output, concat.axis(), length,
                                         concat.type().shape[concat.axis()]};
      inputs_[value.node] = concat.inputs[0].node;
    }
  }

  bool finds_any() const { return !growths_.empty(); }

  Graph run() {
    std::size_t number = 0;
    Graph grown =
        rewrite(graph_, std::bind_front(&Grower::visit, this), [&](GraphBuilder&, Value output) {
          const std::string& name = graph_.outputs()[number++].name;
          for (const auto& entry : growths_) {
            if (entry.second.output == name) return entry.second.next_buffer;
          }
          return output;
        });
    for (const auto& [name, next] : counted_) {
      state_[name] = "next " + name;
      GraphBuilder builder(grown);
      grown.add_output(state_[name], builder.sizes({next}, {}));
    }
    return grown;
  }

 private:
  std::optional<Values> visit(GraphBuilder& b, const Node& node, int position) {
    if (growths_.contains(position)) {
      Growth& growth = growths_.at(position);
      const int64_t capacity = growth.length.bounds().high;
      count(b, growth);
      b.graph().require(
          {max(growth.next_length - capacity, 0),
           fmt::format("the state is full: it has room for {}, and {{}} are needed", capacity),
           {growth.next_length}});
      TensorType type = node.type();
      type.shape[growth.axis] = capacity;
      growth.buffer = b.input(node.name, type);
      return Values{b.slice(growth.buffer, growth.axis, 0, growth.length)};
    }
    if (!inputs_.contains(position)) return std::nullopt;
    Growth& growth = growths_.at(inputs_.at(position));
    const Value places = b.apply(
        Op::add, {b.iota(growth.next_length - growth.length), b.sizes({growth.length}, {})});
    growth.next_buffer = b.add(Op::scatter, {growth.buffer, node.inputs[1], places},
                               op::Indexing{.axis = growth.axis, .unique = true});
    return Values{b.slice(growth.next_buffer, growth.axis, 0, growth.next_length)};
  }

  void count(GraphBuilder& b, const Growth& growth) {
    const std::string& name = growth.length.as_symbol()->name;
    for (const Value input : graph_.inputs()) {
      if (!growths_.contains(input.node) &&
          std::ranges::count(graph_.type(input).shape, growth.length) != 0)
        return;
    }
    const auto [entry, is_new] = counted_.try_emplace(name, growth.next_length);
    if (is_new) b.add(Op::bind, {b.input(name, {DType::i64, {}})}, op::Bind{{growth.length}});
    b.graph().require({entry->second - growth.next_length,
                       "the parts of the state would grow to {} and to {}",
                       {entry->second, growth.next_length}});
  }

  const Graph& graph_;
  StateNames& state_;
  std::map<int, Growth> growths_;  // by the node of the input
  std::map<int, int> inputs_;      // that node, by the concat's
  std::map<std::string, Size> counted_;
};

}  // namespace

Graph with_room_to_grow(Graph graph, StateNames& state) {
  Grower grower(graph, state);
  return grower.finds_any() ? grower.run() : std::move(graph);
}

}  // namespace turnout
