#include "api/models/loading.h"

#include <algorithm>

#include "api/models/candidates.h"
#include "api/models/state.h"
#include "base/files.h"
#include "executor/devices.h"
#include "executor/open_plan.h"
#include "executor/plan_file.h"
#include "formats/onnx/import.h"
#include "ir/text.h"
#include "kernels/cache.h"
#include "passes/transforms/compute.h"
#include "planner/compile.h"
#include "planner/measure/tune.h"
#include "planner/plan/outline.h"

namespace turnout {
namespace {

std::vector<Destination> destinations_of(const std::vector<std::shared_ptr<Device>>& devices,
                                         const BindingTable& bindings, const LoadOptions& options) {
  std::vector<Destination> destinations;
  for (const auto& device : devices) {
    Target& target =
        destinations
            .emplace_back(destination_of(device, bindings, kernels::Cache::default_folder()))
            .target;
    if (options.driver_only) target.drop_libraries();
  }
  return destinations;
}

void check_dims(const LoadOptions& options) {
  for (const auto& [name, bounds] : options.dims) {
    if (bounds.low < 0 || bounds.low > bounds.high)
      fail(ErrorCode::invalid_argument, "no size '{}' lies in {}..{}", name, bounds.low,
           bounds.high);
  }
}

Graph read_as_written(const std::filesystem::path& path, const LoadOptions& options) {
  check_dims(options);
  if (names_onnx(path)) {
    onnx::Files files(path, FileKind::onnx, options.mmap);
    return import_onnx(files, {options.dims, options.examples, options.state}).graph;
  }
  if (!names_plan(path)) {
    onnx::Files file(path, FileKind::text_graph, options.mmap);
    return read_text_graph(file, options);
  }
  if (!options.dims.empty())
    fail(ErrorCode::invalid_argument, "{}: a plan bounds its own sizes, so it takes no dims",
         path.string());
  return routes_in(load_plans(path, options.mmap)[0])[0];
}

OpenOptions open_options(const LoadOptions& options) {
  const auto open = [threads = options.threads](std::string_view name) {
    return open_shared(name, threads);
  };
  return {options.device, options.threads, options.memory_limits, open, options.mmap};
}

}  // namespace

Graph read_text_graph(onnx::Files& file, const LoadOptions& options) {
  check_dims(options);
  return with_context(file.path().string(), [&] {
    if (!options.dims.empty())
      fail(ErrorCode::invalid_argument, "a text graph bounds its own sizes, so it takes no dims");
    return parse_graph(file.main().text());
  });
}

bool names_plan(const std::filesystem::path& path) { return has_extension(path, ".plan"); }

bool names_onnx(const std::filesystem::path& path) {
  return !names_plan(path) && !has_extension(path, ".tir");
}

Graph read_graph(const std::filesystem::path& path, const LoadOptions& options) {
  return as_computed(read_as_written(path, options), options);
}

Graph as_computed(Graph graph, const LoadOptions& options) {
  if (options.compute) return with_compute_type(std::move(graph), *options.compute);
  return graph;
}

std::vector<Destination> find_destinations(const LoadOptions& options,
                                           const BindingTable& bindings) {
  return destinations_of(open_candidates(options), bindings, options);
}

LoadedModel load_model(const std::filesystem::path& path, const LoadOptions& options) {
  if (names_plan(path)) {
    expect_none_for_compiling(options, path);
    return {open_plan(path, open_options(options))};
  }
  return load_graph(read_graph(path, options), options);
}

LoadedModel load_plan(const Bytes& content, const LoadOptions& options) {
  expect_none_for_compiling(options, onnx::Files::bytes_name);
  return {open_best_of(with_context(onnx::Files::bytes_name, [&] { return read_plans(content); }),
                       open_options(options))};
}

LoadedModel load_graph(Graph graph, const LoadOptions& options) {
  const CompileOptions settings = compile_options(options);
  const std::vector<std::shared_ptr<Device>> candidates = open_candidates(options, &graph);
  std::vector<Destination> destinations = destinations_of(candidates, settings.bindings, options);
  graph = with_state(std::move(graph), options, destinations);
  if (options.tune) tune(graph, destinations, settings);
  Compilation compilation = compile(std::move(graph), destinations, settings);
  std::vector<std::shared_ptr<Device>> devices = devices_for(compilation.plan, candidates);
  auto program = std::make_unique<Program>(std::move(compilation.plan), std::move(devices));
  program->drop_uploaded_constants();
  return {std::move(program), compilation.compiled_kernels};
}

}  // namespace turnout
