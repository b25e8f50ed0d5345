// From a model or a function to a plan file.
#include "api/lazy/export.h"
#include "executor/plan_file.h"
#include "formats/models/loading.h"
#include "formats/models/state.h"
#include "formats/models/targets.h"
#include "ir/rewrite.h"
#include "planner/compile.h"
#include "planner/measure/tune.h"
#include "planner/user_contracts.h"

namespace turnout {
namespace {

void write_plan(const Graph& graph, const std::filesystem::path& path,
                const std::vector<std::string>& targets, const LoadOptions& options) {
  CompileOptions settings = compile_options(options, load_bindings(options.contracts));
  settings.outlines = true;
  std::vector<Plan> plans;
  for (std::vector<Destination>& destinations : destinations_for(targets, options)) {
    const Graph own = with_state(graph, options, destinations);
    if (options.tune) tune(own, destinations, settings);
    plans.push_back(compile(own, destinations, settings).plan);
  }
  save_plans(plans, path);
}

/// `name_of` is asked once the function has been traced.
Graph named_graph(const Function& function, const std::vector<Port>& inputs,
                  const LoadOptions& options,
                  const std::function<std::string(std::size_t)>& name_of) {
  if (!options.dims.empty())
    fail(ErrorCode::invalid_argument,
         "compile: the types of a function's inputs bound its sizes, so it takes no dims");
  const Graph unnamed = with_context("compile", [&] { return lazy::graph_of(function, inputs); });
  Graph graph;
  Values arguments;
  for (const auto& [name, type] : inputs)
    arguments.push_back(GraphBuilder(graph).input(name, type));
  for (const Value output : inline_graph(graph, unnamed, arguments))
    graph.add_output(name_of(graph.outputs().size()), output);
  return as_computed(std::move(graph), options);
}

}  // namespace

void compile(const std::filesystem::path& model, const std::filesystem::path& plan,
             const std::vector<std::string>& targets, const LoadOptions& options) {
  std::error_code absent;
  if (std::filesystem::equivalent(model, plan, absent))
    fail(ErrorCode::invalid_argument, "{}: the plan would replace the model", plan.string());
  write_plan(read_graph(model, options), plan, targets, options);
}

void compile(const Function& function, const std::vector<Port>& inputs,
             const std::filesystem::path& plan, const std::vector<std::string>& targets,
             const LoadOptions& options) {
  const auto numbered = [](std::size_t i) { return fmt::format("output{}", i); };
  write_plan(named_graph(function, inputs, options, numbered), plan, targets, options);
}

void compile(const NamedFunction& function, const std::vector<Port>& inputs,
             const std::filesystem::path& plan, const std::vector<std::string>& targets,
             const LoadOptions& options) {
  std::vector<std::string> names;
  const Function by_position = [&](const Tensors& arguments) {
    NamedTensors named;
    for (std::size_t i = 0; i < inputs.size(); ++i) named.emplace(inputs[i].name, arguments[i]);
    Tensors results;
    names.clear();
    for (const auto& [name, result] : function(named)) {
      names.push_back(name);
      results.push_back(result);
    }
    return results;
  };
  write_plan(named_graph(by_position, inputs, options, [&](std::size_t i) { return names[i]; }),
             plan, targets, options);
}

}  // namespace turnout
