#include "planner/selection/ranking.h"

#include <algorithm>
#include <bit>

#include "base/cancellation.h"
#include "ir/builder.h"
#include "ir/fourier.h"
#include "ir/matrices.h"
#include "kernels/attention.h"
#include "kernels/contraction.h"
#include "kernels/cpu/matrix_tiles.h"
#include "passes/decompose.h"
#include "passes/isolate.h"
#include "passes/pad_products.h"
#include "passes/picks.h"
#include "planner/selection/cost.h"
#include "planner/selection/detours.h"
#include "planner/selection/user_contracts.h"

namespace turnout {
namespace {

Size total_bytes(const std::vector<Port>& ports) {
  Size bytes;
  for (const Port& port : ports) bytes += port.type.bytes();
  return bytes;
}

/// Of a table that it only gathers from, a group reads no more than what it picks.
Size bytes_read(const Graph& body) {
  const std::vector<int> uses = body.use_counts();
  Size bytes = total_bytes(body.input_ports());
  for (const Node& node : body.nodes()) {
    if (node.op != Op::gather) continue;
    Value source = node.inputs[0];
    if (body.node(source).op == Op::cast && uses[source.node] == 1)
      source = body.node(source).inputs[0];
    if (body.node(source).op != Op::input || uses[source.node] != 1) continue;
    const Size table = body.type(source).bytes();
    bytes += min(table, node.type().bytes()) - table;
  }
  return bytes;
}

/// What a scatter leaves alone of an array in memory. It nearly always works in place.
Size bytes_untouched(const Graph& body) {
  const Node& root = body.node(body.outputs()[0].value);
  if (root.op != Op::scatter || body.node(root.inputs[0]).op != Op::input) return 0;
  return max(root.type().bytes() - body.type(root.inputs[1]).bytes(), 0);
}

/// The epilogue as a kernel of its own, which reads the product back.
Problem separate_epilogue(Problem problem) {
  problem.operation = "map";
  problem.types.resize(1);
  problem.has_epilogue = false;
  problem.tuning_key.clear();
  problem.max_ulps.reset();
  problem.own_ulps.reset();
  problem.facts["input_bytes"] = problem.facts["output_bytes"];
  return problem;
}

/// A price that was `measured` at typical sizes, and follows its formula to others.
Size corrected(const Size& price, int64_t measured) {
  constexpr int64_t scale = 256;
  const int64_t predicted = typical_value(price);
  if (price.is_constant() || predicted <= 0) return measured;
  return floor_divide(price * std::max<int64_t>(measured * scale / predicted, 1), scale);
}

bool may_round(const Node& node) {
  const bool moves =
      node.op == Op::all_gather || node.op == Op::all_to_all || node.op == Op::broadcast_from;
  const bool computes = (is_scalar(node.op) && node.op != Op::cast && node.op != Op::select) ||
                        node.combine() || is_contraction(node.op) || is_attention(node.op) ||
                        (is_opaque(node.op) && !moves) || is_row_composite(node.op);
  return computes && is_inexact(node.type().dtype);
}

void describe_rows(const Node& node, Problem& problem) {
  const Shape& shape = node.type().shape;
  const Extents axes = normalize_axes(node.axes(), node.type().rank());
  Size rows = 1;
  Size columns = 1;
  bool row_has_begun = false;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const bool in_row = std::ranges::count(axes, axis) != 0;
    (in_row ? columns : rows) *= shape[axis];
    problem.has_scattered_rows |= row_has_begun && !in_row;
    row_has_begun |= in_row;
  }
  problem.operation = info(node.op).name;
  problem.users_only = true;
  problem.facts.insert({{"rows", rows}, {"columns", columns}});
  if (node.op != Op::layer_norm) return;
  const double epsilon = node.as<op::LayerNorm>().epsilon;
  problem.facts.insert({{"epsilon_f32", std::bit_cast<uint32_t>(static_cast<float>(epsilon))},
                        {"epsilon_f64", std::bit_cast<int64_t>(epsilon)}});
}

/// Its first operand as a batch of matrices.
void describe_opaque(const Graph& body, const Node& node, Problem& problem) {
  auto [dtype, shape] = body.type(node.inputs[0]);
  if (shape.empty()) shape = {1};
  const std::size_t leading = shape.size() - std::min<std::size_t>(shape.size(), 2);
  problem.operation = info(node.op).name;
  problem.types = {dtype};
  problem.facts.insert(
      {{"batches", element_count(std::span(shape).first(leading))},
       {"rows", shape.size() > 1 ? shape[leading] : 1},
       {"columns", shape.back()},
       {"is_pivoted", is_matrix_operation(node.op) && node.as<op::Matrix>().pivoted},
       {"column_bits", std::bit_width(static_cast<uint64_t>(typical_value(shape.back())))}});
  if (node.op == Op::fft && !is_plain_transform(node)) problem.operation = "fftn";
  if (node.op != Op::custom) return;
  problem.operation = problem.whole = node.as<op::Custom>().operation;
  problem.types.clear();
  for (const Value operand : node.inputs) problem.types.push_back(body.type(operand).dtype);
  problem.types.push_back(node.type().dtype);
  problem.whole_types = problem.types;
}

std::vector<const Contract*> contenders(const Problem& problem, const BindingTable& bindings,
                                        Backend backend) {
  std::vector<const Contract*> found;
  for (const Contract* contract :
       bindings.alternatives(problem.operation, problem.types, backend)) {
    if (!contract->user_kernel && !problem.users_only) found.push_back(contract);
  }
  for (const Contract* contract :
       bindings.alternatives(problem.whole, problem.whole_types, backend)) {
    if (contract->user_kernel) found.push_back(contract);
  }
  return found;
}

/// Loads the vendor libraries that `contract` requires. Returns why one does not serve.
std::optional<std::string> load_libraries(const Contract& contract, const Problem& problem,
                                          const Destination& destination) {
  if (!destination.device) return std::nullopt;
  for (const char* library : descriptor_of(contract.backend).libraries) {
    auto without = problem.facts;
    without[fmt::format("has_{}", library)] = 0;
    if (!contract.unmet_condition(without)) continue;
    if (auto fault = destination.device->load_library(library)) return fault;
  }
  return std::nullopt;
}

}  // namespace

Problem::Problem(const Graph& body, const Target& target)
    : operation("map"), types{body.output_ports()[0].type.dtype} {
  for (const Node* node : kernels::members_of(body)) {
    all_types.insert(node->type().dtype);
    rounds |= may_round(*node);
    if (node->op == Op::reduce || is_sequential(node->op)) operation = info(node->op).name;
    if (node->op == Op::while_loop) operation = info(Op::scan).name;
  }
  if (kernels::find_long_scan(body)) operation = "long_scan";
  const auto is_missing = [&](DType dtype) {
    return !target.feature_for(dtype).empty() && !target.has(target.feature_for(dtype));
  };
  facts = {{"input_bytes", bytes_read(body) - bytes_untouched(body)},
           {"output_bytes", total_bytes(body.output_ports()) - bytes_untouched(body)},
           {"scalar_operations", kernels::scalar_operations(body)},
           {"missing_types", std::ranges::count_if(all_types, is_missing)},
           {"elements", element_count(body.type(body.outputs()[0].value).shape)},
           {"element_bytes", byte_width(types[0])},
           {"window_places", kernels::window_places(body)},
           {"added_updates", kernels::added_updates(body)},
           {"has_warpgroups", target.has(warpgroup_feature)},
           {"has_atomics", target.has(atomics_feature)},
           {"capability", capability_of(target.architecture)},
           {"has_byte_products", target.has("avx2") || target.has("byte_products")}};
  for (const Backend backend : all_backends()) {
    for (const char* library : descriptor_of(backend).libraries)
      facts[std::string("has_") + library] = target.has(library);
  }
  if (const Node* lone = lone_operation(body); lone && may_be_supplied(lone->op)) {
    whole = info(lone->op).name;
    whole_types = contract_types(body, *lone);
    if (is_row_composite(lone->op)) describe_rows(*lone, *this);
  }

  if (const Node* node = kernels::find_opaque(body)) describe_opaque(body, *node, *this);
  if (const Node* node = kernels::find_attention(body)) {
    const Attention attention(body, *node);
    operation = info(Op::attention).name;
    types = {attention.dtype};
    facts.insert(
        {{"attention_operations", kernels::attention_operations(attention, body.outputs().size())},
         {"units", target.limits.units},
         {"has_all_gradients", body.outputs().size() == 3},
         {"batches", attention.samples * attention.heads()},
         {"rows", attention.queries},
         {"columns", attention.keys},
         {"depth", attention.width},
         {"is_plain_attention", kernels::is_plain_attention(body)},
         {"has_matrix_units", target.has(matrix_feature(attention.dtype))}});
  }
  const Node* node = kernels::find_contraction(body);
  if (!node) return;
  operation = info(node->op).name;
  types = {body.type(node->inputs[0]).dtype, body.type(node->inputs[1]).dtype};
  const std::optional<PickedMatrices> picked = picked_matrices(body, *node);
  if (picked) types[1] = body.type(picked->table).dtype;
  if (node->op == Op::matmul) own_ulps = node->as<op::Matmul>().max_ulps;
  has_epilogue = node != &body.node(body.outputs()[0].value);
  const kernels::ContractionSizes sizes(body, *node);
  // A scattered store takes about three cycles of a core that does 64 operations in each.
  if (target.backend == Backend::cpu && turns_its_result(body))
    facts.at("scalar_operations") += 192 * sizes.batches * sizes.rows * sizes.columns;
  const int steps = kernels::dot_steps(target, types[0], types[1]);
  facts.insert(
      {{"batches", sizes.batches},
       {"rows", sizes.rows},
       {"columns", sizes.columns},
       {"depth", sizes.taps * sizes.depth},
       {"has_matrix_units", target.has(matrix_feature(types[0], target.limits.matrices))},
       {"has_bf16_matrices", target.has(matrix_feature(DType::bf16, target.limits.matrices))},
       {"has_whole_vectors", sizes.depth.divisible_by(8) && sizes.columns.divisible_by(8)},
       {"has_broken_vectors", has_broken_vectors(body, *node)},
       {"has_byte_matrices",
        target.has(warpgroup_feature) && sizes.depth.divisible_by(16) && sizes.depth != 0},
       {"dot_steps", sizes.depth.divisible_by(steps) ? steps : 1},
       {"has_matrix_tiles", kernels::find_tile_product(target, types[0], types[1]) != nullptr},
       {"odd_depth", !sizes.depth.divisible_by(2)}});
  if (node->op == Op::conv) {
    if (is_compact_depthwise(body, *node)) operation = "depthwise_conv";
    const int64_t lanes = target.limits.vector_bytes / std::max(byte_width(node->type().dtype), 4);
    const int64_t width = sizes.columns.is_constant() ? sizes.columns.value() : 0;
    const bool is_narrow = width > 1 && width < lanes && lanes % width == 0 &&
                           (sizes.depth == width || sizes.depth == 1) &&
                           provably_at_most(lanes, sizes.batches * width) &&
                           has_compact_window(body, *node);
    facts.insert({{"groups", sizes.batches},
                  {"has_narrow_groups", is_narrow},
                  {"sums_over_pixels", sums_over_pixels(body, *node)},
                  {"spatial_rank", node->type().rank() - 2},
                  {"uneven_padding", node->sliding().before != node->sliding().after}});
  }
}

std::optional<std::string> objection(const Contract& contract, const Problem& problem,
                                     const Destination& destination,
                                     const CompileOptions& options) {
  if (destination.barred.contains(contract.name)) return destination.barred.at(contract.name);
  if (problem.has_scattered_rows) return "the operation's axes are not the last ones";
  if (contract.user_kernel && problem.facts.at("missing_types") != 0)
    return "the device lacks one of the element types";
  if (const std::optional<std::string> condition = contract.unmet_condition(problem.facts)) {
    return fmt::format("it requires {}", *condition);
  }
  if (options.deterministic && !contract.repeatable)
    return "its results may differ from run to run";
  const double own = options.max_ulps ? 0 : problem.own_ulps.value_or(0);
  const double bound = problem.max_ulps.value_or(std::max(own, options.error_bound()));
  if (contract.error_ulps > bound && (problem.rounds || contract.user_kernel))
    return fmt::format("its error may reach {} ulps, and the bound is {}", contract.error_ulps,
                       bound);
  return std::nullopt;
}

Choice try_rank(const Problem& problem, const Destination& destination,
                const CompileOptions& options, const LayoutPrice& layout_price) {
  stop_if_cancelled();
  if (is_quantized(problem.types[0]))
    fail(ErrorCode::unsupported, "{} blocks cannot be laid out anew; cast them to f32 first",
         problem.types[0]);
  const Backend backend = destination.target.backend;
  for (const DType dtype : problem.all_types) {
    if (!is_quantized(dtype) && options.bindings.alternatives("map", {&dtype, 1}, backend).empty())
      fail(ErrorCode::unsupported, "no {} kernel computes anything on {}", name_of(backend), dtype);
  }

  std::vector<Rejection> rejected;
  std::vector<Choice> priced;
  for (const Contract* contract : contenders(problem, options.bindings, backend)) {
    try {
      if (const auto reason = objection(*contract, problem, destination, options)) {
        rejected.push_back({contract->name, *reason});
        continue;
      }
      const Size for_layouts = layout_price ? layout_price(*contract) : 0;
      Size nanoseconds = price_kernel(*contract, problem.facts, destination) + for_layouts;
      if (problem.has_epilogue && !contract->fuses_epilogue)
        nanoseconds += rank(separate_epilogue(problem), destination, options).nanoseconds;
      if (const std::optional<Tuning> tuning =
              destination.tunings.find(problem.tuning_key, *contract))
        nanoseconds = max(corrected(nanoseconds, tuning->nanoseconds), for_layouts);
      priced.push_back({contract, nanoseconds, for_layouts});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported)
        fail(error.code(), "contract '{}': {}", contract->name, error.what());
      rejected.push_back({contract->name, error.what()});  // it needs a kernel that is lacking
    }
  }
  const auto time_of = [](const Choice& entry) { return typical_value(entry.nanoseconds); };
  Choice best;
  // Only the winner's library is loaded, and may then turn out not to suit the device.
  while (!priced.empty() && !best.contract) {
    const auto cheapest = std::ranges::min_element(priced, {}, time_of);
    if (const auto fault = load_libraries(*cheapest->contract, problem, destination)) {
      rejected.push_back({cheapest->contract->name, *fault});
      priced.erase(cheapest);
    } else {
      best = *cheapest;
    }
  }
  best.rejected = std::move(rejected);
  for (const Choice& other : priced) {
    if (other.contract != best.contract)
      best.rejected.push_back({other.contract->name, too_slow(other.nanoseconds)});
  }
  return best;
}

Choice rank(const Problem& problem, const Destination& destination, const CompileOptions& options,
            const LayoutPrice& layout_price) {
  Choice choice = try_rank(problem, destination, options, layout_price);
  if (!choice.contract) refuse(problem, destination.target.backend, choice.rejected);
  return choice;
}

void refuse(const Problem& problem, Backend backend, std::span<const Rejection> rejected) {
  std::string reasons;
  for (const auto& [kernel, reason] : rejected) reasons += fmt::format("; {}: {}", kernel, reason);
  fail(ErrorCode::unsupported, "no {} kernel computes {} on {}{}", name_of(backend),
       problem.operation, fmt::join(problem.types, " and "), reasons);
}

std::string too_slow(const Size& nanoseconds) {
  return fmt::format("it would take {:.1f} us",
                     static_cast<double>(typical_value(nanoseconds)) / 1e3);
}

}  // namespace turnout
