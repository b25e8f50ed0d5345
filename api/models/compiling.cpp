// From a model or a function to a plan.
#include "api/models/compiling.h"

#include "api/models/loading.h"
#include "api/models/state.h"
#include "api/models/targets.h"
#include "api/models/variants.h"
#include "base/files.h"
#include "base/process.h"
#include "executor/plan_file.h"
#include "lazy/building.h"
#include "planner/compile.h"
#include "planner/measure/tune.h"

namespace turnout {
namespace {

void write_plan(Graph graph, const std::filesystem::path& path,
                const std::vector<std::string>& targets, const LoadOptions& options) {
  CompileOptions settings = compile_options(options);
  settings.outlines = true;
  SourceGuard::check_output(path);  // before the slow part
  std::vector<Plan> plans;
  std::vector<std::vector<Destination>> all = destinations_for(targets, options);
  for (std::vector<Destination>& destinations : all) {
    // The last takes the graph, so that each weight is freed once it is packed.
    Graph own = &destinations == &all.back() ? std::exchange(graph, {}) : graph;
    own = with_state(std::move(own), options, destinations);
    if (options.tune) tune(own, destinations, settings);
    plans.push_back(compile(std::move(own), destinations, settings).plan);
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
  Graph graph;
  with_context("compile", [&] {
    GraphBuilder builder(graph);
    lazy::Building building(builder, lazy::Building::Author::user);
    Tensors arguments;
    for (const auto& [name, type] : inputs)
      arguments.push_back(building.tensor_of(builder.input(name, type)));
    for (const Tensor& output : function(arguments))
      graph.add_output(name_of(graph.outputs().size()), building.value_of(output));
  });
  return as_computed(std::move(graph), options);
}

Graph graph_of(const NamedFunction& function, const std::vector<Port>& inputs,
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
  return named_graph(by_position, inputs, options, [&](std::size_t i) { return names[i]; });
}

/// A function's weights were read before the call, from files that are not known here.
void spare_weights(const std::filesystem::path& plan) {
  const std::optional<FileKind> kind = kind_of_file(plan);
  if (kind == FileKind::safetensors || kind == FileKind::gguf || kind == FileKind::npz ||
      kind == FileKind::npy) {
    fail(ErrorCode::invalid_argument, "compile: the plan would replace '{}', which is {}",
         plan.string(), name_of(*kind));
  }
}

}  // namespace

void compile(const std::filesystem::path& model, const std::filesystem::path& plan,
             const std::vector<std::string>& targets, const LoadOptions& options) {
  const SourceGuard guard;
  write_plan(read_graph(model, options), plan, targets, options);
}

void compile(const Function& function, const std::vector<Port>& inputs,
             const std::filesystem::path& plan, const std::vector<std::string>& targets,
             const LoadOptions& options) {
  const SourceGuard guard;
  spare_weights(plan);
  const auto numbered = [](std::size_t i) { return fmt::format("output{}", i); };
  write_plan(named_graph(function, inputs, options, numbered), plan, targets, options);
}

void compile(const NamedFunction& function, const std::vector<Port>& inputs,
             const std::filesystem::path& plan, const std::vector<std::string>& targets,
             const LoadOptions& options) {
  const SourceGuard guard;
  spare_weights(plan);
  write_plan(graph_of(function, inputs, options), plan, targets, options);
}

Model load_function(const NamedFunction& function, const std::vector<Port>& inputs,
                    const LoadOptions& options) {
  check_threads(options);
  const Busy busy;
  return Model(
      std::make_shared<Variants>(load_graph(graph_of(function, inputs, options), options)));
}

}  // namespace turnout
