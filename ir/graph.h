#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/signature.h"
#include "ir/attributes.h"

namespace turnout {

struct Planning;

/// One result of a node.
struct Value {
  int32_t node = -1;
  int32_t result = 0;
  auto operator<=>(const Value&) const = default;
};
using Values = std::vector<Value>;

struct Node {
  Op op;
  Values inputs;
  Attributes attributes;
  /// One for each result. Inferred, except that the creator declares it for input, sizes, iota,
  /// cast, reshape, broadcast and slice.
  std::vector<TensorType> types;
  /// The user's name, for messages and dumps.
  std::string name;

  /// Null until the planner has a word on it. Copies of the node share it.
  std::shared_ptr<const Planning> planned;

  const TensorType& type() const { return types.front(); }

  /// Its attributes, as in `node.as<op::Slice>().starts`. Throws if they are another struct.
  template <HasFields T>
  const T& as() const {
    const T* own = std::get_if<T>(&attributes.any);
    if (!own) lacks_attribute();
    return *own;
  }
  template <HasFields T>
  T& as() {
    return const_cast<T&>(std::as_const(*this).as<T>());
  }
  // Fields that several operations have. The first four throw for any other operation.
  int64_t axis() const;
  const Extents& axes() const;
  const Sliding& sliding() const;
  const Graph& body() const;
  std::optional<Op> combine() const;
  /// Each with the name of its field.
  std::vector<std::pair<std::string_view, const Graph&>> subgraphs() const;
  [[noreturn]] void lacks_attribute() const;

  const Planning& planning() const;
  /// Its planning, to be changed. The reference lasts until the next call or copy.
  Planning& plan();
};

struct Output {
  std::string name;
  Value value;
  bool operator==(const Output&) const = default;
};

/// An append-only DAG. A node follows its operands, so a plain loop is a topological walk, and
/// nothing recurses on the depth of the graph. Adding a node invalidates references to others.
class Graph {
 public:
  /// Checks `node` and infers its types. Returns its first result.
  Value add(Node node);
  void add_output(std::string name, Value value);
  /// Throws at once if the requirement cannot hold, and drops it if it always does.
  void require(Requirement requirement);

  std::span<const Node> nodes() const {
    return is_sharing() ? std::span(*shared_).first(shared_count_) : std::span(own_);
  }
  const Node& node(Value value) const { return nodes()[value.node]; }
  const TensorType& type(Value value) const { return node(value).types[value.result]; }
  const Values& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  std::vector<Port> input_ports() const;
  std::vector<Port> output_ports() const;

  /// For each node, how many operands and outputs read it.
  std::vector<int> use_counts() const;

  /// Lets other graphs hold these nodes without a copy. Most passes change nothing in a given
  /// graph, and copying it for each of them would take half of a compilation.
  void share_nodes();
  /// Whether this graph's nodes are the first `count` that `source` shares.
  bool is_start_of(const Graph& source, std::size_t count) const;
  /// Takes on the next node of `source`, of which this graph must be the start.
  void follow(const Graph& source);
  /// Whether this is `source` again, with shared nodes. An equal copy does not count.
  bool is_unchanged_from(const Graph& source) const;

 private:
  void check_exists(Value value) const;
  bool is_sharing() const { return shared_ && own_.empty(); }
  void copy_shared_nodes();

  // Adding a node copies the shared ones, which stay, since a caller may hold one of their types.
  std::shared_ptr<const std::vector<Node>> shared_;
  std::size_t shared_count_ = 0;
  std::vector<Node> own_;
  Values inputs_;
  std::vector<Output> outputs_;
  std::vector<Requirement> requirements_;
  std::set<std::string> required_;
};

/// Whether it is a cast to a half type that, like arithmetic in one, is rounded only when stored.
inline bool defers_rounding(const Node& node) {
  return node.op == Op::cast && node.as<op::Cast>().rounding == op::Rounding::deferred;
}
/// Whether it is the cast that ends a model's quantization. A number that lies half way between two
/// codes may then take either, so what leads up to it may be regrouped.
inline bool ends_quantization(const Node& node) {
  return node.op == Op::cast && node.as<op::Cast>().rounding == op::Rounding::quantized;
}

/// As in `matmul 'encoder/query'`, for messages.
std::string describe(const Node& node);

}  // namespace turnout
