#include "lazy/compiled.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "ir/matrices.h"
#include "ir/planning.h"
#include "ir/views.h"
#include "lazy/steady_pattern.h"
#include "lazy/telemetry.h"
#include "planner/compile.h"
#include "planner/measure/tune.h"

namespace turnout::lazy {
namespace {

/// A GPU has kernels for all else.
bool may_need_host(const Graph& graph) {
  return has_node(graph, [](const Node& node) {
    return is_matrix_operation(node.op) || node.op == Op::custom || is_collective(node.op);
  });
}

Plan plan_for(Graph graph, const std::shared_ptr<Device>& device, const Settings* settings) {
  CompileOptions options = compile_options(settings ? settings->options : Options{});
  options.resident_outputs = true;
  std::vector<Destination> candidates;
  const auto offer = [&](const std::shared_ptr<Device>& candidate) {
    candidates.push_back(destination_of(candidate, options.bindings, options.cache_folder));
    if (options.driver_only) candidates.back().target.drop_libraries();
  };
  offer(device);
  if (device->target().backend != Backend::cpu && may_need_host(graph)) offer(host().device());
  if (options.tune) tune(graph, candidates, options);
  return compile(std::move(graph), candidates, options).plan;
}

std::vector<bool> find_weights(const Graph& graph) {
  std::set<int> sources;
  for (const Node& node : graph.nodes()) {
    if (!is_contraction(node.op)) continue;
    Value value = node.inputs[1];
    while (is_view(graph.node(value).op) || graph.node(value).op == Op::cast)
      value = graph.node(value).inputs[0];
    sources.insert(value.node);
  }
  std::vector<bool> found;
  for (const Value input : graph.inputs()) found.push_back(sources.contains(input.node));
  return found;
}

/// Gives the path of each check.
std::vector<Path> remove_all_marks(Plan& plan) {
  for (Requirement& requirement : plan.requirements) remove_marks(requirement.message);
  for (Plan::Step& step : plan.steps) {
    remove_marks(step.node);
    for (Requirement& requirement : step.requirements) remove_marks(requirement.message);
  }
  std::vector<Path> paths;
  for (Plan::Check& check : plan.checks) paths.push_back(remove_marks(check.node));
  return paths;
}

}  // namespace

bool has_node(const Graph& graph, bool (*wanted)(const Node&)) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return wanted(node) || std::ranges::any_of(node.subgraphs(), [&](const auto& inner) {
             return has_node(inner.second, wanted);
           });
  });
}

Graph build_graph(const Request& request, const Pattern& pattern, const std::set<int>& constants) {
  const Inputs& inputs = request.inputs;
  Graph graph;
  GraphBuilder builder(graph);
  std::size_t next = 0;
  const auto next_size = [&] {
    const std::size_t i = next++;
    const bool is_steady = pattern[i] < 0 && is_deterministic(request.settings);
    return size_for(pattern[i], is_steady ? steady_typical(inputs, i) : inputs.sizes[i]);
  };
  for (const DeviceArray& input : inputs.arrays) {
    Node node{.op = Op::input,
              .types = {input.array.type()},
              .name = fmt::format("input{}", graph.inputs().size())};
    for (Size& size : node.types[0].shape) size = next_size();
    if (input.device) node.plan().device = input.device->info().name;
    graph.add(std::move(node));
  }
  const auto next_part = [&] {
    const Size raised = next_size();
    if (!raised.is_constant())
      builder.input(fmt::format("input{}", graph.inputs().size()), {DType::u8, {0, raised}});
    return raised - smallest_symbol;
  };
  Shape integers;
  while (next != pattern.size()) {
    const Size positive = next_part();
    integers.push_back(positive - next_part());
  }
  Values leaves;
  for (const auto& [array, element] : inputs.sources) {
    const Value whole = constants.contains(array) ? builder.constant(inputs.arrays[array].array)
                                                  : graph.inputs()[array];
    leaves.push_back(element < 0 ? whole
                                 : builder.reshape(builder.slice(whole, 0, element, 1), {}));
  }
  const Marking marking;
  for (const Value output : request.trace.build(builder, leaves, integers))
    graph.add_output(fmt::format("output{}", graph.outputs().size()), output);
  return graph;
}

Compiled::Compiled(const Request& request, const Pattern& pattern) try
    : Compiled(build_graph(request, pattern), pattern, request.place,
               compiled_part(request.settings)) {
} catch (const Error& error) {
  std::string message = error.what();
  const Path path = remove_marks(message);
  throw Error(error.code(),
              path.empty() ? message : message + describe_origin(request.trace.origins, path));
}

Compiled::Compiled(Graph graph, Pattern pattern, Allocator& place, const Settings* settings)
    : pattern(std::move(pattern)), is_weight(find_weights(graph)) {
  const std::shared_ptr<Device>& device = place.device();
  if (device->target().backend != Backend::cpu) is_weight.assign(is_weight.size(), false);
  // Ranks must change their plans together, and a tuned plan has been measured.
  if (!is_deterministic(settings) && !(settings && settings->options.tune) &&
      !has_node(graph, [](const Node& node) { return is_collective(node.op); }))
    kinds = new_call_kinds();
  const Stopwatch clock;
  Plan plan = plan_for(std::move(graph), device, settings);
  compile_seconds = clock.milliseconds() * 1e-3;
  check_paths_ = std::make_shared<const std::vector<Path>>(remove_all_marks(plan));
  may_stop = std::ranges::any_of(plan.steps, &Plan::Step::governs);
  has_checks = !plan.checks.empty();
  may_overwrite.resize(plan.inputs.size());
  for (const Plan::Donation& donation : plan.donations) may_overwrite[donation.input] = true;
  launches_ = std::ranges::count_if(plan.steps, &Plan::Step::launches);
  std::vector<std::shared_ptr<Device>> devices =
      devices_for(plan, std::array{device, host().device()});
  program = std::make_unique<const Program>(std::move(plan), std::move(devices));
  enroll(*program);
}

Compiled::~Compiled() { retire(*program); }

SymbolValues Compiled::symbols_for(const Inputs& inputs) const {
  std::vector<DeviceArray> integers;
  inputs.add_integer_arrays(pattern, integers);
  std::vector<Array> arrays;
  for (const DeviceArray& input : inputs.arrays) arrays.push_back(input.array);
  for (const DeviceArray& input : integers) arrays.push_back(input.array);
  return bind_symbols(program->plan(), arrays);
}

bool Compiled::meets_requirements(const Inputs& inputs) const {
  const SymbolValues symbols = symbols_for(inputs);
  return std::ranges::all_of(program->plan().requirements,
                             [&](const Requirement& r) { return r.zero.evaluate(symbols) == 0; });
}

double Compiled::predicted_seconds(const Inputs& inputs) const {
  return 1e-9 *
         predict_nanoseconds(program->plan(), program->main_route().steps, symbols_for(inputs));
}

RunOptions Compiled::begin_run(const Trace& trace, Inputs& inputs, Allocator& place) const {
  count_run(launches_);
  inputs.add_integer_arrays(pattern, inputs.arrays);
  RunOptions options{.allocator = &place};
  if (has_checks && !trace.origins.empty()) {
    options.origin_of = [paths = check_paths_, origins = trace.origins](std::size_t check) {
      return describe_origin(origins, (*paths)[check]);
    };
  }
  return options;
}

}  // namespace turnout::lazy
