#include "planner/plan_builder.h"

#include "backends/abi.h"
#include "ir/views.h"
#include "planner/batching.h"
#include "planner/binder.h"
#include "planner/in_place.h"
#include "planner/memory_plan.h"
#include "planner/packing.h"
#include "planner/routines.h"

namespace turnout {
namespace {

using Storage = Plan::Storage;
using Kind = Plan::Kind;
using Buffers = std::vector<int>;

class PlanBuilder {
 public:
  PlanBuilder(const Destination& destination, const CompileOptions& options)
      : target_(destination.target), options_(options) {
    if (target_.backend != Backend::cpu) plan_.devices.push_back({"cpu"});
    device_ = static_cast<int>(plan_.devices.size());
    plan_.devices.push_back({destination.name, target_.backend, target_.architecture});
    if (target_.backend == Backend::cpu)
      needs().insert(target_.features.begin(), target_.features.end());
  }

  PlanDraft run(const Graph& graph) {
    plan_.inputs = graph.input_ports();
    plan_.outputs = graph.output_ports();
    Buffers inputs;
    Buffers outputs;
    for (int i = 0; i < std::ssize(plan_.inputs); ++i) {
      const int device = graph.node(graph.inputs()[i]).attributes.contains("device") ? device_ : 0;
      inputs.push_back(add_buffer({Storage::input, device, plan_.inputs[i].type.bytes(), i}));
    }
    for (int i = 0; i < std::ssize(plan_.outputs); ++i) {
      outputs.push_back(add_buffer({Storage::output, options_.resident_outputs ? device_ : 0,
                                    plan_.outputs[i].type.bytes(), i}));
    }
    plan_.requirements = add_graph(graph, inputs, outputs);
    add_donations(graph, inputs, outputs);
    if (checks_buffer_)
      plan_.buffers[*checks_buffer_].bytes = std::ssize(plan_.checks) * slot_bytes;
    plan_.steps = batch_steps(plan_, [&](int code) { return routines_.batched(code); });
    plan_.placements = plan_memory(plan_);
    std::vector<std::string> sources = collect_sources();
    return {std::move(plan_), std::move(sources), std::move(constants_)};
  }

 private:
  static constexpr int64_t slot_bytes = sizeof(abi::CheckSlot);

  /// The graph or subgraph whose steps are being added.
  struct Scope {
    const Graph& graph;
    std::map<Value, int> buffers;
    std::vector<Requirement> requirements;
    std::set<std::string> required;

    void require(const Requirement& requirement) {
      if (requirement.zero.is_constant()) {
        requirement.check({});
      } else if (required.insert(requirement.zero.text()).second) {
        requirements.push_back(requirement);
      }
    }
  };

  std::set<std::string>& needs() { return plan_.devices.back().features; }

  int add_buffer(Plan::Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  /// The buffer that holds `value`, or its base. It is made when first asked for.
  int buffer_of(Scope& scope, Value value) {
    value = first_tenant(scope.graph, value);
    if (const auto found = scope.buffers.find(value); found != scope.buffers.end())
      return found->second;
    const Node& node = scope.graph.node(value);
    const int64_t panel = panel_of(scope.graph, value);
    Plan::Buffer buffer{Storage::arena, device_, packed_bytes(scope.graph.type(value), panel)};
    if (node.op == Op::copy && node.attributes.text("to") == "cpu") buffer.device = 0;
    if (node.op == Op::constant ||
        (node.op == Op::contiguize && !node.attributes.contains("kernel"))) {
      buffer.storage = Storage::constant;
      buffer.source = static_cast<int>(constants_.size());
      constants_.push_back({&scope.graph, node.op == Op::constant ? value : node.inputs[0], panel});
    }
    return scope.buffers[value] = add_buffer(buffer);
  }

  /// Adds the steps that compute `graph` from and into these buffers. Returns what they require.
  std::vector<Requirement> add_graph(const Graph& graph, const Buffers& inputs,
                                     const Buffers& outputs) {
    Scope scope{graph};
    for (const Requirement& requirement : graph.requirements()) scope.require(requirement);
    for (std::size_t i = 0; i < inputs.size(); ++i) scope.buffers[graph.inputs()[i]] = inputs[i];
    for (std::size_t i = 0; i < outputs.size(); ++i)
      scope.buffers[first_tenant(graph, graph.outputs()[i].value)] = outputs[i];
    for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i)
      with_context(describe(graph.nodes()[i]), [&] { add_node(scope, {i}); });
    return std::move(scope.requirements);
  }

  void add_node(Scope& scope, Value value) {
    const Node& node = scope.graph.node(value);
    if (node.op == Op::bind) {
      const Values& inputs = scope.graph.inputs();
      const auto input = std::ranges::find(inputs, node.inputs[0]) - inputs.begin();
      plan_.value_bindings.push_back({static_cast<int>(input), node.attributes.sizes("symbols")});
    } else if (node.op == Op::copy) {
      const Size bytes = node.type().bytes();
      plan_.steps.push_back({.kind = Kind::copy,
                             .device = device_,
                             .node = node.name,
                             .arguments = {{buffer_of(scope, node.inputs[0])},
                                           {buffer_of(scope, value), 0, true},
                                           {-1, bytes}},
                             .tasks = is_positive(bytes)});
    } else if (info(node.op).op_class == OpClass::control) {
      add_control(scope, value);
    } else if (node.attributes.contains("kernel")) {
      add_routine(scope, value);
    }
  }

  void add_control(Scope& scope, Value value) {
    const Node& node = scope.graph.node(value);
    Buffers operands;
    Buffers results;
    for (const Value input : node.inputs) operands.push_back(buffer_of(scope, input));
    for (int32_t i = 0; i < std::ssize(node.types); ++i)
      results.push_back(buffer_of(scope, {value.node, i}));
    const auto call = [&](std::string_view name, const Buffers& outputs) {
      return add_graph(node.attributes.graph(name), operands, outputs);
    };
    const auto govern = [&](Plan::Step head,
                            const std::function<std::vector<Requirement>()>& add_steps) {
      const std::size_t position = plan_.steps.size();
      head.node = node.name;
      plan_.steps.push_back(std::move(head));
      std::vector<Requirement> requirements = add_steps();
      plan_.steps[position].requirements = std::move(requirements);
      plan_.steps[position].span = static_cast<int>(plan_.steps.size() - position - 1);
    };

    if (node.op == Op::if_else) {
      const int flag = operands[0];
      operands.erase(operands.begin());
      govern({.kind = Kind::when, .arguments = {{flag}}}, [&] { return call("then", results); });
      govern({.kind = Kind::unless, .arguments = {{flag}}}, [&] { return call("else", results); });
    } else if (node.attributes.contains("count")) {
      govern({.kind = Kind::repeat, .tasks = node.attributes.sizes("count")[0]},
             [&] { return call("body", results); });
    } else {
      const int flag = add_buffer({Storage::arena, 0, 1});
      for (const Requirement& requirement : call("condition", {flag})) scope.require(requirement);
      govern({.kind = Kind::loop, .arguments = {{flag}}}, [&] {
        std::vector<Requirement> requirements = call("body", results);
        call("condition", {flag});
        return requirements;
      });
    }
  }

  void add_routine(Scope& scope, Value value) {
    const Node& node = scope.graph.node(value);
    if (element_count(node.type().shape) == 0) return;
    const Contract& contract = options_.bindings.named(node.attributes.text("kernel"));
    const Routines::Generated& generated =
        routines_.generate(scope.graph, value, contract, target_, device_);
    const kernels::Routine& routine = generated.routine;
    const Subgraph body = body_of(scope.graph, value);
    for (const Node& member : body->nodes()) {
      if (const std::string_view feature = target_.feature_for(member.type().dtype);
          !feature.empty())
        needs().emplace(feature);
    }
    needs().insert(routine.features.begin(), routine.features.end());
    for (Requirement requirement : routine.requirements) {
      requirement.message = fmt::format("'{}': {}", node.name, requirement.message);
      scope.require(requirement);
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
          if (result < 0) return {buffer_of(scope, node.inputs[argument.buffer])};
          return {buffer_of(scope, {value.node, result}), 0, true};
      }
    };
    for (std::size_t i = 0; i < routine.launches.size(); ++i) {
      const kernels::Launch& launch = routine.launches[i];
      if (launch.copies && i == 0 && node.attributes.contains("in_place")) continue;
      const bool is_call = launch.kind == CommandKind::library;
      Plan::Step step{.kind = is_call ? Kind::library : Kind::kernel,
                      .device = device_,
                      .node = node.name,
                      .contract = contract.name,
                      .code = generated.code[i],
                      .function = is_call ? launch.source : "",
                      .tasks = launch.tasks,
                      .group_size = launch.group_size,
                      .work = launch.work,
                      .copies = launch.copies};
      for (const kernels::Argument& argument : launch.arguments)
        step.arguments.push_back(resolve(argument));
      plan_.steps.push_back(std::move(step));
    }
  }

  /// Those that the graph asks for, then for resident outputs all that a kernel could overwrite.
  void add_donations(const Graph& graph, const Buffers& inputs, const Buffers& outputs) {
    const Lifetimes lifetimes(graph, options_.bindings);
    std::map<Value, int> positions;
    const auto add = [&](int input, int output) {
      if (plan_.buffers[inputs[input]].device == plan_.buffers[outputs[output]].device)
        plan_.donations.push_back({input, output});
    };
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const Value input = graph.inputs()[i];
      positions[input] = i;
      if (!graph.node(input).attributes.contains("donated_to")) continue;
      const auto output = static_cast<int>(graph.node(input).attributes.integer("donated_to"));
      if (lifetimes.may_replace(input, graph.outputs()[output].value)) add(i, output);
    }
    for (int i = 0; options_.resident_outputs && i < std::ssize(outputs); ++i) {
      for (const Value operand :
           lifetimes.overwritable(first_tenant(graph, graph.outputs()[i].value))) {
        if (positions.contains(operand)) add(positions.at(operand), i);
      }
    }
  }

  /// Numbers anew the kernels that steps still use.
  std::vector<std::string> collect_sources() {
    std::vector<std::string> sources;
    std::map<int, int> numbers;
    for (Plan::Step& step : plan_.steps) {
      if (step.kind != Kind::kernel) continue;
      const auto [entry, is_new] = numbers.try_emplace(step.code, static_cast<int>(sources.size()));
      if (is_new) {
        sources.push_back(routines_.sources()[step.code].text);
        plan_.code.push_back({step.device});
      }
      step.code = entry->second;
    }
    return sources;
  }

  const Target& target_;
  const CompileOptions& options_;
  int device_;
  Plan plan_;
  Routines routines_;
  std::vector<PendingConstant> constants_;
  std::optional<int> checks_buffer_;
};

}  // namespace

PlanDraft draft_plan(const Graph& routed, const Destination& destination,
                     const CompileOptions& options) {
  return PlanBuilder(destination, options).run(routed);
}

}  // namespace turnout
