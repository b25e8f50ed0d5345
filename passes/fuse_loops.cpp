// A counted loop in which each element of the state depends on no other becomes one kernel, whose
// threads keep their elements in registers through all passes.
#include <algorithm>

#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr std::size_t most_nodes = 2000;

/// A kernel cannot be cancelled, so a count that nothing keeps within reason stays with the host.
bool is_modest(const Size& count, const std::set<std::string>& extents) {
  constexpr int64_t most_passes = 1 << 24;
  bool follows_extents = true;
  count.for_each_symbol(
      [&](const Symbol& symbol) { follows_extents &= extents.contains(symbol.name); });
  return count.bounds().high <= most_passes ||
         (follows_extents && typical_value(count) <= most_passes);
}

bool has_no_axis(const TensorType& type) { return type.rank() == 0; }

/// Whether a thread can compute any element of it by itself.
bool needs_no_other_thread(const Node& node) {
  const OpClass kind = info(node.op).op_class;
  return is_real(node.type().dtype) && node.op != Op::bind &&
         (kind <= OpClass::view || node.op == Op::contiguize || node.op == Op::gather ||
          node.op == Op::pad || (node.op == Op::concat && !is_wide_concat(node))) &&
         (node.op != Op::constant || element_count(node.type().shape) == 1);
}

/// The state is arrays of one shape, and scalars, such as a counter, that do not depend on those.
bool is_elementwise(const Node& loop, const Shape& shape) {
  const Graph& body = loop.body();
  if (body.nodes().size() > most_nodes || !body.requirements().empty()) return false;
  std::vector<bool> from_arrays(body.nodes().size());
  for (std::size_t i = 0; i < loop.types.size(); ++i) {
    if (!has_no_axis(loop.types[i]) && loop.types[i].shape != shape) return false;
    from_arrays[body.inputs()[i].node] = !has_no_axis(loop.types[i]);
  }
  for (std::size_t i = 0; i < body.nodes().size(); ++i) {
    const Node& node = body.nodes()[i];
    if (!needs_no_other_thread(node)) return false;
    if (std::ranges::none_of(node.inputs, [&](Value input) { return from_arrays[input.node]; }))
      continue;
    if (!is_scalar(node.op) && node.op != Op::contiguize) return false;
    from_arrays[i] = true;
  }
  return true;
}

}  // namespace

Graph fuse_loops(const Graph& graph) {
  std::set<Value> used;
  for (const Node& node : graph.nodes()) used.insert(node.inputs.begin(), node.inputs.end());
  for (const Output& output : graph.outputs()) used.insert(output.value);
  std::set<std::string> extents;
  for (const Value input : graph.inputs()) {
    for (const Size& size : graph.type(input).shape)
      size.for_each_symbol([&](const Symbol& symbol) { extents.insert(symbol.name); });
  }

  return rewrite(
      graph, [&](GraphBuilder& builder, Node loop, int position) -> std::optional<Values> {
        if (loop.op != Op::while_loop) return std::nullopt;
        const std::optional<Size> count = loop.as<op::While>().count;
        if (!count || *count == 1 || !is_modest(*count, extents)) return std::nullopt;
        std::vector<int32_t> wanted;
        for (int32_t i = 0; i < std::ssize(loop.types); ++i) {
          if (used.contains({position, i})) wanted.push_back(i);
        }
        if (wanted.empty()) return std::nullopt;
        const Shape shape = loop.types[wanted[0]].shape;
        if (!std::ranges::all_of(wanted, [&](int32_t i) { return loop.types[i].shape == shape; }) ||
            !is_elementwise(loop, shape))
          return std::nullopt;

        auto body = std::make_shared<Graph>();
        Node fused{.op = Op::fused, .name = loop.name};
        for (Value& input : loop.inputs) {
          // The kernel only reads the first state, which therefore needs no copy.
          const Node& source = builder.graph().node(input);
          const bool is_copy =
              source.op == Op::contiguize && !is_view(builder.graph().node(source.inputs[0]).op);
          fused.inputs.push_back(is_copy ? source.inputs[0] : input);
          if (is_view(builder.graph().node(input).op))
            fused.inputs.back() = builder.add(Op::contiguize, {input});
          input = body->add({.op = Op::input, .types = {builder.graph().type(input)}});
        }
        Values results(loop.types.size());
        const Values last = add_node(*body, std::move(loop));
        for (const int32_t i : wanted) body->add_output("", last[i]);
        fused.attributes = op::Fused{std::move(body)};
        for (const Value result : add_node(builder.graph(), std::move(fused)))
          results[wanted[result.result]] = result;
        return results;
      });
}

}  // namespace turnout
