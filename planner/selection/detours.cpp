#include "planner/selection/detours.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/attention.h"
#include "ir/fourier.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/attention.h"
#include "kernels/routine.h"
#include "passes/attention.h"
#include "passes/decompose.h"
#include "passes/isolate.h"
#include "passes/long_scans.h"
#include "passes/pad_products.h"
#include "passes/passes.h"
#include "passes/picks.h"
#include "passes/sorted_scatter.h"
#include "passes/winograd.h"
#include "planner/audit/errors.h"
#include "planner/selection/user_contracts.h"

namespace turnout {
namespace {

/// The body of `node` as a graph of its own. The views on its operands come along, so that fusion
/// can take them in, and so do constants, whose change of layout is free.
Detour unpack(const Graph& graph, const Node& node) {
  Detour detour;
  std::map<Value, Value> copies;
  Values arguments;
  for (const Value operand : node.inputs) {
    Values chain = {operand};
    while (is_view(graph.node(chain.back()).op))
      chain.push_back(graph.node(chain.back()).inputs[0]);
    for (const Value link : std::views::reverse(chain)) {
      if (copies.contains(link)) continue;
      Node copy = graph.node(link);
      if (is_view(copy.op)) {
        copy.inputs = {copies.at(copy.inputs[0])};
      } else if (copy.op == Op::constant && element_count(copy.type().shape) != 1) {
        detour.constants.push_back(link);
      } else {
        copy = {.op = Op::input, .types = {graph.type(link)}};
        detour.inputs.push_back(link);
      }
      copies[link] = detour.graph.add(std::move(copy));
    }
    arguments.push_back(copies.at(operand));
  }
  for (const Value output : inline_graph(detour.graph, node.body(), arguments))
    detour.graph.add_output("", output);
  return detour;
}

/// The group as the pass `spell` writes it.
Detour respelled(const Graph& graph, const Node& node, std::string manner,
                 Graph (*spell)(const Graph&)) {
  Detour detour = unpack(graph, node);
  detour.manner = std::move(manner);
  detour.graph = split_reductions(spell(detour.graph));
  // Weights are then laid out for their loops, and opaque operations get whole operands.
  if (!is_row_composite(node.body().nodes().back().op))
    detour.graph = materialize_views(fold_constants(simplify(detour.graph)));
  detour.graph = fuse(eliminate_dead_code(std::move(detour.graph)));
  return detour;
}

Detour decomposition(const Graph& graph, const Node& node) {
  return respelled(graph, node, "on the decomposition", decompose_fully);
}

Graph sort_scatters(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (node.op != Op::scatter) return std::nullopt;
    return Values{scatter_in_sorted_order(b, node)};
  });
}

Graph split_scans(const Graph& graph) {
  return rewrite(graph,
                 [](GraphBuilder& b, const Node& node, int) { return scan_in_pieces(b, node); });
}

/// Has a computed value stored before it is transposed, where that rounds nothing.
Graph store_before_turning(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Node node, int) -> std::optional<Values> {
    if (node.op != Op::permute || !is_scalar(b.graph().node(node.inputs[0]).op) ||
        compute_type(node.type().dtype) != node.type().dtype)
      return std::nullopt;
    node.inputs = {isolate(b, {Op::contiguize,
                               node.inputs,
                               op::Contiguize{},
                               {b.graph().type(node.inputs[0])},
                               node.name})};
    return Values{b.graph().add(std::move(node))};
  });
}

Graph store_scores(const Graph& graph) {
  return decompose(
      rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
        if (node.op != Op::attention) return std::nullopt;
        return Values{spell_attention(b, node)};
      }));
}

/// Whether `body` is an attention whose scores take little memory, and would not be rounded there.
bool may_store_scores(const Graph& body) {
  constexpr int64_t most_scores = 1 << 22;
  const Node* node = kernels::find_attention(body);
  if (!node || node->op != Op::attention || body.outputs().size() != 1 ||
      std::ranges::count(body.nodes(), Op::gather, &Node::op) != 0)
    return false;
  const Attention sizes(body, *node);
  return sizes.dtype == DType::f32 &&
         provably_at_most(sizes.samples * sizes.heads() * sizes.queries * sizes.keys, most_scores);
}

/// Below some thousand updates, the many kernels of a sort cannot pay.
bool may_be_sorted(const Graph& body) {
  constexpr int64_t fewest = 4096;
  const Node& root = body.node(body.outputs()[0].value);
  if (kernels::added_updates(body) < fewest || !is_float(root.type().dtype)) return false;
  const Shape& indices = body.type(root.inputs[2]).shape;
  return is_static(indices) && provably_at_most(element_count(indices), INT32_MAX / 2) &&
         provably_at_most(element_count(root.type().shape), INT32_MAX);
}

/// Whether a convolution has so few channels in a group that tiles would be mostly padding.
bool may_be_direct(const Graph& graph, const Node& node) {
  constexpr int64_t most_pairs = 256;
  if (!has_compact_window(graph, node) || !is_float(node.type().dtype)) return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  return is_static(weights) && provably_at_most(weights.back() * weights.end()[-2], most_pairs);
}

/// Whether storing the product would add a rounding.
bool rounds_before_epilogue(const Graph& body, const Node& core) {
  return compute_type(core.type().dtype) != core.type().dtype &&
         std::ranges::any_of(body.nodes(), is_scalar, &Node::op);
}

Detour split(const Graph& graph, const Node& node, const Signature& signature,
             const StandIn& stand_in) {
  const bool casts = stand_in.types != signature.second;
  const DType dtype = stand_in.types[0];
  Detour detour = unpack(graph, node);
  const auto rule = [&](GraphBuilder& builder, Node member, int) -> std::optional<Values> {
    if (member.op != signature.first || contract_types(builder.graph(), member) != signature.second)
      return std::nullopt;
    const DType result = member.type().dtype;
    if (casts) {
      for (Value& input : member.inputs) input = builder.cast(input, dtype);
      member.types[0].dtype = dtype;
    }
    const Value core = isolate(builder, std::move(member));
    detour.cores.insert(builder.graph().node(core).as<op::Fused>().body);
    return Values{builder.cast(core, result)};
  };
  detour.manner = casts ? fmt::format("between casts to {}", dtype) : "apart from its neighbours";
  detour.graph = fuse(eliminate_dead_code(rewrite(detour.graph, rule)));
  detour.signature = signature;
  detour.users_only = !casts || !is_contraction(signature.first);
  detour.max_ulps = stand_in.max_ulps;
  return detour;
}

}  // namespace

std::optional<Value> Detour::operand_for(const Graph& outer, Value piece) const {
  const Node& node = graph.node(piece);
  if (node.op == Op::input)
    return inputs[std::ranges::find(graph.inputs(), piece) - graph.inputs().begin()];
  if (node.op != Op::constant) return std::nullopt;
  const auto data = [](const Node& x) { return x.as<op::Constant>().value.bytes().data(); };
  for (const Value constant : constants) {
    if (data(outer.node(constant)) == data(node) && outer.type(constant) == node.type())
      return constant;
  }
  return std::nullopt;
}

std::vector<StandIn> stand_ins(const Graph& graph, const Node& node, double max_ulps) {
  const std::vector<DType> own = contract_types(graph, node);
  std::vector<StandIn> found = {{own, max_ulps}};
  const DType dtype = node.type().dtype;
  if (!is_float(dtype) || node.op == Op::cast ||
      std::ranges::any_of(node.inputs, [&](Value x) { return graph.type(x).dtype != dtype; })) {
    return found;
  }
  const auto add = [&](DType other, double ulps) {
    if (ulps >= 0) found.push_back({std::vector(own.size(), other), ulps});
  };
  const auto in_ulps_of = [&](DType other, double ulps) {
    return std::ldexp(
        ulps, audit::format_of(other).fraction_bits - audit::format_of(dtype).fraction_bits);
  };
  // The cast back takes half an ulp of the bound.
  if (const DType wider = byte_width(dtype) == 2 ? DType::f32 : DType::f64; wider != dtype)
    add(wider, in_ulps_of(wider, max_ulps - 0.5));
  // A narrower operand has a bounded effect only on a product, and only if it cannot overflow.
  if (dtype == DType::f32 && is_contraction(node.op))
    add(DType::bf16, in_ulps_of(DType::bf16, max_ulps) - 2);
  return found;
}

bool turns_its_result(const Graph& body) {
  return std::ranges::any_of(body.nodes(), [&](const Node& node) {
    if (node.op != Op::permute) return false;
    const Op source = body.node(view_base(body, node.inputs[0])).op;
    if (source == Op::input || source == Op::constant) return false;
    const Shape& shape = body.type(node.inputs[0]).shape;
    Extents order = node.as<op::Permute>().axes;
    std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
    return !order.empty() && order.back() != std::ranges::max(order);
  });
}

std::vector<Detour> find_detours(const Graph& graph, const Node& node, Backend backend,
                                 const CompileOptions& options, const Signature& after,
                                 bool is_stranded) {
  const Graph& body = node.body();
  const Node* lone = lone_operation(body);
  std::vector<Detour> detours;
  if (lone && (is_row_composite(lone->op) || (lone->op == Op::fft && !is_plain_transform(*lone))))
    detours.push_back(decomposition(graph, node));
  const Node* core = kernels::find_contraction(body);
  if (core && picked_matrices(body, *core)) return {};
  const bool is_host = descriptor_of(backend).reach == BackendDescriptor::Reach::host;
  if (core && is_host && turns_its_result(body) && !rounds_before_epilogue(body, *core)) {
    const Signature own{core->op, contract_types(body, *core)};
    detours.push_back(split(graph, node, own, {own.second, options.error_bound()}));
    detours.back().users_only = false;
  } else if (core && is_host && turns_its_result(body)) {
    Detour detour = respelled(graph, node, "stored before it is transposed", store_before_turning);
    const auto still_turns = [](const Node& piece) {
      return piece.op == Op::fused && kernels::find_contraction(piece.body()) &&
             turns_its_result(piece.body());
    };
    if (std::ranges::none_of(detour.graph.nodes(), still_turns))
      detours.push_back(std::move(detour));
  }
  // As with Winograd's algorithm below, the choice would depend on the sizes and the threads.
  if (!options.deterministic && may_store_scores(body))
    detours.push_back(respelled(graph, node, "with its scores in memory", store_scores));
  if (kernels::find_long_scan(body))
    detours.push_back(respelled(graph, node, "in pieces", split_scans));
  if (core && !is_host && has_broken_vectors(body, *core))
    detours.push_back(respelled(graph, node, "padded to whole vectors", pad_products));
  if (!is_host && may_be_sorted(body))
    detours.push_back(respelled(graph, node, "in sorted order", sort_scatters));
  // Its price depends on the threads, and a deterministic result must not.
  if (core && !options.deterministic && options.error_bound() >= winograd_ulps &&
      suits_winograd(graph, *core, node.inputs[1]))
    detours.push_back(respelled(graph, node, "by Winograd's algorithm", spell_winograd));
  const bool is_depthwise = core && is_compact_depthwise(body, *core);
  if (is_depthwise || (core && !is_host && may_be_direct(body, *core)))
    detours.push_back(decomposition(graph, node));
  if (is_depthwise) return detours;

  std::set<Signature> seen;
  for (const Node& member : body.nodes()) {
    if (!may_be_supplied(member.op) && !is_contraction(member.op)) continue;
    const Signature signature{member.op, contract_types(body, member)};
    if (signature <= after || !seen.insert(signature).second) continue;
    for (const StandIn& stand_in : stand_ins(body, member, options.error_bound())) {
      const auto gains = [&](const Contract* contract) {
        if (stand_in.types == signature.second) return contract->user_kernel && !lone;
        return is_stranded || byte_width(stand_in.types[0]) < byte_width(signature.second[0]) ||
               ((contract->user_kernel || member.op != Op::conv) &&
                std::ranges::count(contract->types, signature.second) == 0);
      };
      if (std::ranges::any_of(
              options.bindings.alternatives(info(member.op).name, stand_in.types, backend),
              gains)) {
        detours.push_back(split(graph, node, signature, stand_in));
      }
    }
  }
  return detours;
}

}  // namespace turnout
