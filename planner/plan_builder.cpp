#include "planner/plan_builder.h"

#include <algorithm>

#include "backends/abi.h"
#include "ir/text.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "planner/memory_plan.h"
#include "planner/packing.h"
#include "planner/routing.h"

namespace turnout {
namespace {

using Storage = Plan::Storage;

class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, const Destination& destination, const CompileOptions& options)
      : graph_(graph), target_(destination.target), options_(options) {
    if (target_.backend != Backend::cpu) plan_.devices.push_back({"cpu"});
    device_ = static_cast<int>(plan_.devices.size());
    plan_.devices.push_back({destination.name, target_.backend, target_.architecture});
    if (target_.backend == Backend::cpu)
      needs().insert(target_.features.begin(), target_.features.end());
  }

  PlanDraft run() {
    plan_.inputs = graph_.input_ports();
    plan_.outputs = graph_.output_ports();
    for (const Requirement& requirement : graph_.requirements()) require(requirement);
    for (int i = 0; i < std::ssize(plan_.inputs); ++i) {
      const int device =
          graph_.node(graph_.inputs()[i]).attributes.contains("device") ? device_ : 0;
      buffers_[graph_.inputs()[i]] =
          add_buffer({Storage::input, device, plan_.inputs[i].type.bytes(), i});
    }
    for (int i = 0; i < std::ssize(plan_.outputs); ++i) {
      buffers_[view_base(graph_, graph_.outputs()[i].value)] =
          add_buffer({Storage::output, options_.resident_outputs ? device_ : 0,
                      plan_.outputs[i].type.bytes(), i});
    }
    for (int32_t i = 0; i < std::ssize(graph_.nodes()); ++i) {
      with_context(describe(graph_.nodes()[i]), [&] { add_node({i}); });
    }
    if (checks_buffer_)
      plan_.buffers[*checks_buffer_].bytes = std::ssize(plan_.checks) * slot_bytes;
    plan_.placements = plan_memory(plan_);
    return {std::move(plan_), std::move(sources_), std::move(constants_)};
  }

 private:
  static constexpr int64_t slot_bytes = sizeof(abi::CheckSlot);

  std::set<std::string>& needs() { return plan_.devices.back().features; }

  void require(const Requirement& requirement) {
    if (requirement.zero.is_constant()) {
      requirement.check({});
    } else if (required_.insert(requirement.zero.text()).second) {
      plan_.requirements.push_back(requirement);
    }
  }

  int add_buffer(Plan::Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  /// The buffer that holds `value`, or its base. It is made when first asked for.
  int buffer_of(Value value) {
    value = view_base(graph_, value);
    if (const auto found = buffers_.find(value); found != buffers_.end()) return found->second;
    const Node& node = graph_.node(value);
    const int64_t panel = panel_of(graph_, value);
    Plan::Buffer buffer{Storage::arena, device_, packed_bytes(graph_.type(value), panel)};
    if (node.op == Op::constant ||
        (node.op == Op::contiguize && !node.attributes.contains("kernel"))) {
      buffer.storage = Storage::constant;
      buffer.source = static_cast<int>(constants_.size());
      constants_.push_back({node.op == Op::constant ? value : node.inputs[0], panel});
    }
    return buffers_[value] = add_buffer(buffer);
  }

  void add_node(Value value) {
    const Node& node = graph_.node(value);
    if (node.op == Op::bind) {
      const auto input =
          std::ranges::find(graph_.inputs(), node.inputs[0]) - graph_.inputs().begin();
      plan_.value_bindings.push_back({static_cast<int>(input), node.attributes.sizes("symbols")});
    } else if (node.op == Op::copy) {
      const Size bytes = node.type().bytes();
      plan_.steps.push_back(
          {.kind = CommandKind::copy,
           .device = device_,
           .node = node.name,
           .arguments = {{buffer_of(node.inputs[0])}, {buffer_of(value), 0, true}, {-1, bytes}},
           .tasks = is_positive(bytes)});
    } else if (node.op == Op::fused) {
      add_routine(value, node.attributes.graph("body"));
    } else if (node.op == Op::contiguize && node.attributes.contains("kernel")) {
      add_routine(value, contiguize_body(graph_, node.inputs[0], panel_of(graph_, value)));
    }
  }

  kernels::OperandLayout layout_of(Value operand) const {
    const Size extent = element_count(graph_.type(view_base(graph_, operand)).shape);
    if (const int64_t panel = panel_of(graph_, operand)) return {.extent = extent, .panel = panel};
    const std::optional<StridedView> view = strided_view(graph_, operand);
    if (!view) fail(ErrorCode::internal, "an operand is not strided");
    return {view->strides, view->offset, extent};
  }

  /// The layers of a model repeat, so most groups have been generated before.
  kernels::Routine generate(const Node& node, const Graph& body, const Contract& contract) {
    kernels::Request request{body, {}, target_};
    std::string key = contract.entry + structure_of(body);
    for (int i = 0; kernels::find_contraction(body) && i < 2; ++i) {
      const auto& [strides, offset, extent, panel] =
          request.layouts.emplace_back(layout_of(node.inputs[i]));
      key += fmt::format("{} {} {} {}", to_string(strides), offset, extent, panel);
    }
    if (const auto found = routines_.find(key); found != routines_.end()) return found->second;
    kernels::Routine routine = with_context(fmt::format("contract '{}'", contract.name), [&] {
      return kernels::generate(contract.entry, request);
    });
    if (routine.checks.empty()) routines_.emplace(key, routine);  // a check carries its node's name
    return routine;
  }

  void add_routine(Value value, const Graph& body) {
    const Node& node = graph_.node(value);
    if (element_count(node.type().shape) == 0) return;
    const Contract& contract = *std::ranges::find(options_.bindings.contracts(),
                                                  node.attributes.text("kernel"), &Contract::name);
    const kernels::Routine routine = generate(node, body, contract);

    for (const Node& member : body.nodes()) {
      if (const std::string_view feature = target_.feature_for(member.type().dtype);
          !feature.empty()) {
        needs().emplace(feature);
      }
    }
    needs().insert(routine.features.begin(), routine.features.end());
    for (Requirement requirement : routine.requirements) {
      requirement.message = fmt::format("'{}': {}", node.name, requirement.message);
      require(requirement);
    }
    const int64_t first_check = std::ssize(plan_.checks);
    for (const auto& [name, extent] : routine.checks) plan_.checks.push_back({name, extent});

    std::optional<int> scratch;
    const auto resolve = [&](const kernels::Argument& argument) -> Plan::Argument {
      const int result = argument.buffer - static_cast<int>(node.inputs.size());
      switch (argument.buffer) {
        case kernels::Argument::none: return {-1, argument.value};
        case kernels::Argument::scratch:
          if (!scratch) scratch = add_buffer({Storage::arena, device_, routine.scratch_bytes});
          return {*scratch, 0, true};
        case kernels::Argument::checks:
          // Each check has a slot of its own, so kernels need not wait for each other here.
          if (!checks_buffer_) checks_buffer_ = add_buffer({Storage::checks, device_});
          return {*checks_buffer_, first_check * slot_bytes};
        default:
          if (result < 0) return {buffer_of(node.inputs[argument.buffer])};
          return {buffer_of({value.node, result}), 0, true};
      }
    };
    for (const kernels::Launch& launch : routine.launches) {
      Plan::Step step{.kind = launch.kind,
                      .device = device_,
                      .node = node.name,
                      .contract = contract.name,
                      .tasks = launch.tasks,
                      .group_size = launch.group_size,
                      .work = launch.work};
      if (launch.kind == CommandKind::library) {
        step.function = launch.source;
      } else {
        step.code = code_for(launch.source);
      }
      for (const kernels::Argument& argument : launch.arguments)
        step.arguments.push_back(resolve(argument));
      plan_.steps.push_back(std::move(step));
    }
  }

  /// Kernels with the same source, as in the layers of a model, are compiled once.
  int code_for(const std::string& source) {
    const auto [entry, is_new] =
        code_numbers_.try_emplace(source, static_cast<int>(sources_.size()));
    if (is_new) {
      sources_.push_back(source);
      plan_.code.push_back({device_});
    }
    return entry->second;
  }

  const Graph& graph_;
  const Target& target_;
  const CompileOptions& options_;
  int device_;
  Plan plan_;
  std::vector<std::string> sources_;
  std::vector<PendingConstant> constants_;
  std::map<Value, int> buffers_;
  std::map<std::string, kernels::Routine> routines_;
  std::map<std::string, int> code_numbers_;
  std::set<std::string> required_;
  std::optional<int> checks_buffer_;
};

}  // namespace

PlanDraft draft_plan(const Graph& routed, const Destination& destination,
                     const CompileOptions& options) {
  return PlanBuilder(routed, destination, options).run();
}

}  // namespace turnout
