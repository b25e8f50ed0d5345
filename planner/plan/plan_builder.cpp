#include "planner/plan/plan_builder.h"

#include "backends/abi.h"
#include "backends/cpu/processor.h"
#include "base/cancellation.h"
#include "base/required.h"
#include "executor/draws.h"
#include "ir/collectives.h"
#include "ir/control.h"
#include "ir/planning.h"
#include "ir/views.h"
#include "planner/memory/in_place.h"
#include "planner/memory/memory_plan.h"
#include "planner/memory/packing.h"
#include "planner/plan/ordering.h"
#include "planner/plan/routines.h"
#include "planner/selection/binder.h"
#include "planner/selection/cost.h"
#include "planner/selection/ranking.h"

namespace turnout {
namespace {

using Storage = Plan::Storage;
using Kind = Plan::Kind;
using Buffers = std::vector<int>;

class PlanBuilder {
 public:
  PlanBuilder(const Machine& machine, const CompileOptions& options)
      : machine_(machine), options_(options), routines_(options.lists_schedules) {
    plan_.deterministic = options.deterministic;
    device_named(machine[0].name);
  }

  PlanDraft run(std::span<const Graph> routes) {
    const Graph& graph = routes[0];
    plan_.inputs = without_draws(graph.input_ports());
    plan_.outputs = graph.output_ports();
    Buffers inputs;
    Buffers outputs;
    for (int i = 0; i < std::ssize(plan_.inputs); ++i) {
      inputs.push_back(add_buffer({Storage::input, home_of(graph.node(graph.inputs()[i])),
                                   plan_.inputs[i].type.bytes(), i}));
    }
    if (inputs.size() < graph.inputs().size()) {
      inputs.push_back(add_buffer({Storage::draws, home_of(graph.node(graph.inputs().back())),
                                   Draws::port().type.bytes()}));
    }
    const int of_outputs =
        options_.resident_outputs ? device_named(machine_[machine_.last()].name) : 0;
    for (const std::optional<Value>& donor : resident_donors(graph)) {
      const int i = static_cast<int>(outputs.size());
      outputs.push_back(
          add_buffer({Storage::output, donor ? home_of(graph.node(*donor)) : of_outputs,
                      plan_.outputs[i].type.bytes(), i}));
    }
    if (routes.size() == 1) {
      plan_.requirements = add_graph(graph, inputs, outputs);
      add_donations(graph, inputs, outputs);
    } else {
      for (const Graph& route : routes) {
        plan_.value_bindings.clear();  // each route has the same
        govern({.kind = Kind::route}, [&] { return add_graph(route, inputs, outputs); });
      }
      // What all routes require is reported as such, whichever is tried.
      for (const Requirement& requirement : graph.requirements()) {
        const auto is_it = [&](const Requirement& other) { return other.zero == requirement.zero; };
        if (std::ranges::any_of(plan_.steps[0].requirements, is_it))
          plan_.requirements.push_back(requirement);
      }
    }
    for (const auto& entry : checks_buffers_)
      plan_.buffers[entry.second].bytes = std::ssize(plan_.checks) * slot_bytes;
    plan_.steps = order_steps(plan_, [&](int code) { return routines_.batched(code); });
    plan_.placements = plan_memory(plan_);
    std::vector<std::string> sources = collect_sources();
    return {std::move(plan_),   std::move(sources),    std::move(targets_),   std::move(constants_),
            std::move(stored_), std::move(schedules_), std::move(candidates_)};
  }

 private:
  static constexpr int64_t slot_bytes = sizeof(abi::CheckSlot);

  /// The graph or subgraph whose steps are being added.
  struct Scope {
    const Graph& graph;
    Lifetimes lifetimes;
    std::map<Value, int> buffers;
    std::vector<Requirement> requirements;
    std::set<std::string> required;
    std::map<std::string, std::size_t> binders;  // by symbol, the step that binds it

    void require(const Requirement& requirement) {
      if (requirement.zero.is_constant()) {
        requirement.check({});
      } else if (required.insert(requirement.zero.text()).second) {
        requirements.push_back(requirement);
      }
    }
  };

  /// The plan lists a device when it first uses it.
  int device_named(const std::string& name) {
    const int index = machine_.index_of(name);
    const Destination& destination = machine_[index];
    const auto found = std::ranges::find(targets_, &destination.target);
    if (found != targets_.end()) return static_cast<int>(found - targets_.begin());
    targets_.push_back(&destination.target);
    plan_.devices.push_back({destination.name,
                             destination.target.backend,
                             destination.target.architecture,
                             {},
                             index == 0 ? 0 : typical_value(price_submission(destination)),
                             machine_.memory_limit(index)});
    return static_cast<int>(targets_.size()) - 1;
  }

  /// Where the results of `node` lie.
  int home_of(const Node& node) {
    const std::string& name = node.op == Op::copy ? node.as<op::Copy>().to : node.planning().device;
    return name.empty() ? 0 : device_named(name);
  }

  /// Routes share a constant that they read in the same layout.
  int constant_buffer(const Graph& graph, Value value, kernels::Panels panels, int device) {
    const std::optional<StridedView> view = strided_view(graph, value);
    const std::string key =
        view ? fmt::format("{} {} {} {} {} {}",
                           fmt::ptr(graph.node(view->base).as<op::Constant>().value.bytes().data()),
                           to_string(graph.type(value)), to_string(view->strides), view->offset,
                           panels.width, panels.together)
             : std::to_string(constants_.size());
    const auto [source, is_new] =
        constant_numbers_.try_emplace(key, static_cast<int>(constants_.size()));
    if (is_new) constants_.push_back({&graph, value, panels});
    const auto [buffer, is_first] = constant_buffers_.try_emplace({source->second, device});
    if (is_first)
      buffer->second = add_buffer({Storage::constant, device,
                                   packed_bytes(graph.type(value), panels.width), source->second});
    return buffer->second;
  }

  void govern(Plan::Step head, const std::function<std::vector<Requirement>()>& add_steps) {
    const std::size_t position = plan_.steps.size();
    plan_.steps.push_back(std::move(head));
    std::vector<Requirement> requirements = add_steps();
    plan_.steps[position].requirements = std::move(requirements);
    plan_.steps[position].span = static_cast<int>(plan_.steps.size() - position - 1);
  }

  int add_buffer(Plan::Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  /// The buffer that holds `value`, or its base, for a `reader` on that device. It is made when
  /// first asked for.
  int buffer_of(Scope& scope, Value value, int reader) {
    value = scope.lifetimes.first_tenant(value);
    if (const auto found = scope.buffers.find(value); found != scope.buffers.end())
      return found->second;
    const Node& node = scope.graph.node(value);
    const kernels::Panels panels = panels_of(scope.graph, value);
    if (node.op == Op::constant || (node.op == Op::contiguize && node.planning().kernel.empty())) {
      const int buffer = constant_buffer(
          scope.graph, node.op == Op::constant ? value : node.inputs[0], panels, reader);
      stored_[&node] = plan_.buffers[buffer].source;
      return buffer;
    }
    return scope.buffers[value] = add_buffer({Storage::arena, home_of(node),
                                              packed_bytes(scope.graph.type(value), panels.width)});
  }

  /// Adds the steps that compute `graph` from and into these buffers. Returns what they require.
  std::vector<Requirement> add_graph(const Graph& graph, const Buffers& inputs,
                                     const Buffers& outputs) {
    Scope scope{graph, Lifetimes(graph, options_.bindings)};
    routines_.survey(graph);
    ++depth_;
    for (const Requirement& requirement : graph.requirements()) scope.require(requirement);
    for (std::size_t i = 0; i < inputs.size(); ++i) scope.buffers[graph.inputs()[i]] = inputs[i];
    for (std::size_t i = 0; i < outputs.size(); ++i)
      scope.buffers[scope.lifetimes.first_tenant(graph.outputs()[i].value)] = outputs[i];
    for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i)
      with_context(describe(graph.nodes()[i]), [&] { add_node(scope, {i}); });
    --depth_;
    // Each is checked as soon as its sizes are known.
    std::vector<Requirement> on_entry;
    for (Requirement& requirement : scope.requirements) {
      std::optional<std::size_t> last;
      const auto note = [&](const Symbol& symbol) {
        if (scope.binders.contains(symbol.name))
          last = std::max(last.value_or(0), scope.binders.at(symbol.name));
      };
      requirement.zero.for_each_symbol(note);
      for (const Size& size : requirement.shown) size.for_each_symbol(note);
      (last ? plan_.steps[*last].requirements : on_entry).push_back(std::move(requirement));
    }
    return on_entry;
  }

  /// The values of the plan's own inputs are read before the run, and all others by a step.
  void add_binding(Scope& scope, const Node& node) {
    const Shape& symbols = node.as<op::Bind>().symbols;
    if (symbols.empty()) return;
    const int buffer = buffer_of(scope, node.inputs[0], 0);
    if (plan_.buffers[buffer].storage == Storage::input && depth_ == 1) {
      plan_.value_bindings.push_back({plan_.buffers[buffer].source, symbols});
      return;
    }
    for (const Size& size : symbols) scope.binders[size.as_symbol()->name] = plan_.steps.size();
    plan_.steps.push_back({.kind = Kind::bind,
                           .node = node.name,
                           .arguments = {{buffer}},
                           .symbols = symbols,
                           .element = node.type().dtype});
  }

  void add_node(Scope& scope, Value value) {
    stop_if_cancelled();
    const Node& node = scope.graph.node(value);
    if (node.op == Op::bind) {
      add_binding(scope, node);
    } else if (node.op == Op::copy) {
      const Size bytes = node.type().bytes();
      plan_.steps.push_back({.kind = Kind::copy,
                             .device = device_named(node.planning().device),
                             .node = node.name,
                             .arguments = {{buffer_of(scope, node.inputs[0], 0)},
                                           {buffer_of(scope, value, 0), 0, true},
                                           {-1, bytes}},
                             .tasks = is_positive(bytes),
                             .bytes = bytes,
                             .nanoseconds = required(node.planning().nanoseconds)});
    } else if (is_control(node)) {
      add_control(scope, value);
    } else if (!node.planning().kernel.empty()) {
      add_routine(scope, value);
    }
  }

  void add_control(Scope& scope, Value value) {
    const Node& node = scope.graph.node(value);
    Buffers operands;
    Buffers results;
    for (const Value input : node.inputs)
      operands.push_back(buffer_of(scope, input, home_of(node)));
    for (int32_t i = 0; i < std::ssize(node.types); ++i)
      results.push_back(buffer_of(scope, {value.node, i}, home_of(node)));
    const auto call = [&](const Graph& graph, const Buffers& outputs) {
      return add_graph(graph, operands, outputs);
    };

    if (node.op == Op::if_else) {
      const int flag = operands[0];
      operands.erase(operands.begin());
      govern({.kind = Kind::when, .node = node.name, .arguments = {{flag}}},
             [&] { return call(*node.as<op::If>().then, results); });
      govern({.kind = Kind::unless, .node = node.name, .arguments = {{flag}}},
             [&] { return call(*node.as<op::If>().else_, results); });
    } else if (const std::optional<Size>& count = node.as<op::While>().count) {
      govern({.kind = Kind::repeat, .node = node.name, .tasks = *count},
             [&] { return call(node.body(), results); });
    } else {
      const int flag = add_buffer({Storage::arena, 0, 1});
      for (const Requirement& requirement : call(*node.as<op::While>().condition, {flag}))
        scope.require(requirement);
      govern({.kind = Kind::loop, .node = node.name, .arguments = {{flag}}}, [&] {
        std::vector<Requirement> requirements = call(node.body(), results);
        call(*node.as<op::While>().condition, {flag});
        return requirements;
      });
    }
  }

  void add_routine(Scope& scope, Value value) {
    const Node& node = scope.graph.node(value);
    if (!communicates(node) && std::ranges::all_of(node.types, [](const TensorType& type) {
          return element_count(type.shape) == 0;
        }))
      return;
    const Contract& contract = options_.bindings.named(node.planning().kernel);
    const int device = home_of(node);
    const Target& target = *targets_[device];
    std::set<std::string>& needs = plan_.devices[device].features;
    if (target.backend == Backend::cpu && !communicates(node))
      std::ranges::copy(cpu_target(cpu::level_of(target.architecture), 1).features,
                        std::inserter(needs, needs.end()));
    const Routines::Generated& generated =
        routines_.generate(scope.graph, value, contract, target, device);
    const kernels::Routine& routine = generated.routine;
    if (!routine.schedules.empty())
      schedules_[&node] = fmt::format("{}", fmt::join(routine.schedules, "; "));
    for (const std::string& text : routine.candidates) {
      if (std::ranges::count(candidates_[contract.name], text) == 0)
        candidates_[contract.name].push_back(text);
    }
    const Subgraph body = body_of(scope.graph, value);
    for (const Node* member : kernels::members_of(*body)) {
      if (const std::string_view feature = target.feature_for(member->type().dtype);
          !feature.empty())
        needs.emplace(feature);
    }
    needs.insert(routine.features.begin(), routine.features.end());
    for (const kernels::Launch& launch : routine.launches)
      needs.insert(launch.features.begin(), launch.features.end());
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
          if (!scratch) scratch = add_buffer({Storage::arena, device, routine.scratch_bytes});
          return {*scratch, 0, true};
        case kernels::Argument::checks:
          // Each check has a slot of its own, so kernels need not wait for each other here.
          if (!checks_buffers_.contains(device))
            checks_buffers_[device] = add_buffer({Storage::checks, device});
          return {checks_buffers_.at(device), first_check * slot_bytes};
        default:
          if (result < 0)
            return {buffer_of(scope, node.inputs[argument.buffer], device), argument.value};
          return {buffer_of(scope, {value.node, result}, device), 0, true};
      }
    };
    const std::pair whole(required(node.planning().nanoseconds),
                          evaluate_formula(contract.bytes, Problem(*body, target).facts));
    auto [nanoseconds, bytes] = whole;  // the first step that runs bears it all
    std::vector<Plan::Step> steps;
    for (std::size_t i = 0; i < routine.launches.size(); ++i) {
      const kernels::Launch& launch = routine.launches[i];
      if (launch.is_alternative) std::tie(nanoseconds, bytes) = whole;
      if (launch.copies && i == 0 && node.planning().in_place) continue;
      const bool is_call = launch.kind == CommandKind::library;
      Plan::Step step{.kind = is_call ? Kind::library : Kind::kernel,
                      .device = device,
                      .node = node.name,
                      .contract = contract.name,
                      .code = generated.code[i],
                      .function = is_call ? launch.source : "",
                      .call = launch.call,
                      .tasks = launch.tasks,
                      .group_size = launch.group_size,
                      .work = launch.work,
                      .bytes = std::exchange(bytes, 0),
                      .nanoseconds = std::exchange(nanoseconds, 0),
                      .copies = launch.copies};
      for (const kernels::Argument& argument : launch.arguments)
        step.arguments.push_back(resolve(argument));
      steps.push_back(std::move(step));
    }
    if (kernels::has_independent_launches(*body)) {
      for (Plan::Step& step : steps) step.copies = false;  // each fills only a part
      steps = in_batches(steps, [&](int code) { return routines_.batched(code); });
    }
    std::ranges::move(steps, std::back_inserter(plan_.steps));
  }

  /// Those that the graph asks for, then for resident outputs all that a kernel could overwrite.
  void add_donations(const Graph& graph, const Buffers& inputs, const Buffers& outputs) {
    const Lifetimes lifetimes(graph, options_.bindings);
    const std::vector<std::optional<Value>> donors = resident_donors(graph);
    std::map<Value, int> positions;
    const auto add = [&](int input, int output) {
      if (plan_.buffers[inputs[input]].device == plan_.buffers[outputs[output]].device)
        plan_.donations.push_back({input, output});
    };
    for (int i = 0; i < std::ssize(plan_.inputs); ++i) {
      const Value input = graph.inputs()[i];
      positions[input] = i;
      const auto output =
          static_cast<int>(graph.node(input).as<op::Input>().donated_to.value_or(-1));
      if (output < 0) continue;
      if (lifetimes.may_replace(input, graph.outputs()[output].value)) {
        add(i, output);
      } else if (donors[output]) {
        fail(ErrorCode::invalid_graph,
             "the state '{}' cannot be updated in place: its old value is read after a part of it "
             "is overwritten for '{}'",
             graph.node(input).name, graph.outputs()[output].name);
      }
    }
    for (int i = 0; options_.resident_outputs && i < std::ssize(outputs); ++i) {
      for (const Value operand :
           lifetimes.overwritable(lifetimes.first_tenant(graph.outputs()[i].value))) {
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
        plan_.code.push_back({step.device, {}, routines_.sources()[step.code].traits});
      }
      step.code = entry->second;
    }
    return sources;
  }

  const Machine& machine_;
  const CompileOptions& options_;
  std::vector<const Target*> targets_;  // by device of the plan
  Plan plan_;
  Routines routines_;
  int depth_ = 0;  // of the graph whose steps are being added
  std::vector<PendingConstant> constants_;
  std::map<const Node*, int> stored_;
  std::map<const Node*, std::string> schedules_;
  std::map<std::string, std::vector<std::string>> candidates_;
  std::map<std::string, int> constant_numbers_;
  std::map<std::pair<int, int>, int> constant_buffers_;  // by constant and device
  std::map<int, int> checks_buffers_;                    // by device
};

}  // namespace

PlanDraft draft_plan(std::span<const Graph> routes, const Machine& machine,
                     const CompileOptions& options) {
  return PlanBuilder(machine, options).run(routes);
}

}  // namespace turnout
