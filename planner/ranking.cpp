#include "planner/ranking.h"

#include <algorithm>

#include "kernels/contraction.h"
#include "planner/cost.h"

namespace turnout {
namespace {

Size total_bytes(const std::vector<Port>& ports) {
  Size bytes;
  for (const Port& port : ports) bytes += port.type.bytes();
  return bytes;
}

/// The epilogue as a kernel of its own, which reads the product back.
Problem separate_epilogue(Problem problem) {
  problem.operation = "map";
  problem.types.resize(1);
  problem.has_epilogue = false;
  problem.facts["input_bytes"] = problem.facts["output_bytes"];
  return problem;
}

std::optional<std::string> objection(const Contract& contract, const Problem& problem,
                                     const Destination& destination,
                                     const CompileOptions& options) {
  if (destination.barred.contains(contract.name)) return destination.barred.at(contract.name);
  if (const std::optional<std::string> condition = contract.unmet_condition(problem.facts)) {
    return fmt::format("it requires {}", *condition);
  }
  if (options.deterministic && !contract.repeatable)
    return "its results may differ from run to run";
  return std::nullopt;
}

}  // namespace

Problem::Problem(const Graph& body, const Target& target)
    : operation("map"), types{body.output_ports()[0].type.dtype} {
  for (const Node& node : body.nodes()) {
    all_types.insert(node.type().dtype);
    if (node.op == Op::reduce || is_sequential(node.op)) operation = info(node.op).name;
  }
  const auto is_missing = [&](DType dtype) {
    return !target.feature_for(dtype).empty() && !target.has(target.feature_for(dtype));
  };
  facts = {{"input_bytes", total_bytes(body.input_ports())},
           {"output_bytes", total_bytes(body.output_ports())},
           {"scalar_operations", kernels::scalar_operations(body)},
           {"missing_types", std::ranges::count_if(all_types, is_missing)},
           {"has_cublaslt", target.has("cublaslt")},
           {"has_cudnn", target.has("cudnn")}};

  const Node* node = kernels::find_contraction(body);
  if (!node) return;
  operation = info(node->op).name;
  types = {body.type(node->inputs[0]).dtype, body.type(node->inputs[1]).dtype};
  has_epilogue = node != &body.node(body.outputs()[0].value);
  const kernels::ContractionSizes sizes(body, *node);
  facts.insert({{"batches", sizes.batches},
                {"rows", sizes.rows},
                {"columns", sizes.columns},
                {"depth", sizes.taps * sizes.depth}});
  if (node->op == Op::conv) {
    facts.insert(
        {{"groups", sizes.batches},
         {"spatial_rank", node->type().rank() - 2},
         {"uneven_padding", node->attributes.sizes("before") != node->attributes.sizes("after")}});
  }
}

Choice rank(const Problem& problem, const Destination& destination, const CompileOptions& options,
            const LayoutPrice& layout_price) {
  const Target& target = destination.target;
  const auto refuse = [&](std::string_view operation, std::span<const DType> types,
                          std::string_view detail) {
    fail(ErrorCode::unsupported, "no {} kernel computes {} on {}{}", name_of(target.backend),
         operation, fmt::join(types, " and "), detail);
  };
  for (const DType dtype : problem.all_types) {
    if (options.bindings.alternatives("map", {&dtype, 1}, target.backend).empty())
      refuse("anything", {&dtype, 1}, "");
  }

  Choice choice;
  std::vector<Choice> priced;
  for (const Contract* contract :
       options.bindings.alternatives(problem.operation, problem.types, target.backend)) {
    with_context(fmt::format("contract '{}'", contract->name), [&] {
      if (const std::optional<std::string> reason =
              objection(*contract, problem, destination, options)) {
        choice.rejected.push_back({contract->name, *reason});
        return;
      }
      const Size for_layouts = layout_price ? layout_price(*contract) : 0;
      Size nanoseconds = price_kernel(*contract, problem.facts, destination) + for_layouts;
      if (problem.has_epilogue && !contract->fuses_epilogue)
        nanoseconds += rank(separate_epilogue(problem), destination, options).nanoseconds;
      priced.push_back({contract, nanoseconds, for_layouts});
    });
  }
  if (priced.empty()) {
    std::string reasons;
    for (const auto& [kernel, reason] : choice.rejected)
      reasons += fmt::format("; {}: {}", kernel, reason);
    refuse(problem.operation, problem.types, reasons);
  }
  const auto time_of = [](const Choice& entry) { return typical_value(entry.nanoseconds); };
  Choice best = *std::ranges::min_element(priced, {}, time_of);
  best.rejected = std::move(choice.rejected);
  for (const Choice& other : priced) {
    if (other.contract == best.contract) continue;
    best.rejected.push_back(
        {other.contract->name,
         fmt::format("it would take {:.1f} us", static_cast<double>(time_of(other)) / 1e3)});
  }
  return best;
}

}  // namespace turnout
