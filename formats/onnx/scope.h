#pragma once

#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/assumptions.h"
#include "formats/onnx/item.h"
#include "formats/onnx/model.h"

namespace turnout::onnx {

/// What the nodes of a graph share with those of its subgraphs.
struct Context {
  const ModelProto& model;
  TensorLoader& tensors;
  Assumptions& assumptions;
  int64_t& operators_left;  // a loop's body is imported several times, and one within it more often
  Opsets opsets;
  /// Within a function, the attributes of its call.
  std::vector<AttributeProto> attributes;
  std::string prefix;  // for the names of nodes
  int depth = 0;
  /// In a model with random operators, two words that differ for each run and each pass of the
  /// loops around: one for the nodes with a seed, and one for those without.
  std::optional<Value> streams;
  const std::map<std::string, std::string>* state = nullptr;  // as in ImportOptions
  uint64_t place = 0;  // tells the node that is being added from all others
};

/// The names of one graph or function body, while its nodes are added to a builder.
class Scope {
 public:
  Scope(Context context, GraphBuilder& builder, const GraphProto& graph);

  const Context& context() const { return context_; }
  GraphBuilder& builder() const { return builder_; }

  /// Gives the random operators the value that `Draws::port` describes.
  void add_draws(Value draws);
  void note_state(const std::map<std::string, std::string>& state) { context_.state = &state; }
  /// An input hides an initializer of its name.
  void define_input(std::string_view name, Item item);
  /// An initializer enters the graph when it is first read.
  Item find(std::string_view name);
  /// Adds the nodes, and returns the outputs.
  Items run();

 private:
  void add_node(const NodeProto& node);
  Items call_function(const FunctionProto& function, const NodeProto& node, Items inputs);
  /// `node` with the values of the attributes that refer to its function's.
  NodeProto resolved(NodeProto node) const;

  Context context_;
  GraphBuilder& builder_;
  const GraphProto& graph_;
  std::unordered_map<std::string_view, std::variant<const TensorProto*, const SparseTensorProto*>>
      initializers_;
  std::unordered_map<std::string_view, Item> items_;
  std::unordered_set<std::string_view> read_;
};

/// A subgraph with what it reads from the graph around it.
class Closure {
 public:
  Closure(Scope& outer, const GraphProto& graph);

  const GraphProto& graph() const { return graph_; }
  /// What a subgraph of the IR must be passed. Constants and sizes are made again inside it.
  const Values& operands() const { return operands_; }

  /// Adds its nodes to another graph, in which `passed` stand for the operands. A body that runs
  /// several times gets the number of the `pass`, so that each draws other random numbers.
  Items call(GraphBuilder& inner, std::span<const Value> passed, const Items& arguments,
             std::optional<Value> pass = {}) const;
  /// Adds its nodes to the graph around it.
  Items call(const Items& arguments, std::optional<Value> pass = {}) const {
    return run(outer_.builder(), captured_, arguments, pass);
  }
  bool draws() const { return draws_; }

 private:
  Items run(GraphBuilder& builder, const Items& captured, const Items& arguments,
            std::optional<Value> pass) const;

  Scope& outer_;
  const GraphProto& graph_;
  bool draws_;
  Items captured_;  // if it draws, the streams come last
  Values operands_;
};

}  // namespace turnout::onnx
