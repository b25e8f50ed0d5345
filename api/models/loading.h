// From the path of a model to a Program, for the command line and for `turnout::load`.
#pragma once

#include "executor/program.h"
#include "formats/arrays/onnx_files.h"
#include "ir/graph.h"
#include "planner/options.h"
#include "turnout/model.h"

namespace turnout {

inline void check_threads(const LoadOptions& options) {
  if (options.threads < 0)
    fail(ErrorCode::invalid_argument, "load: threads is negative: {}", options.threads);
}

bool names_plan(const std::filesystem::path& path);
bool names_onnx(const std::filesystem::path& path);
/// An ONNX model, a text graph, or the graph of the first route in a plan.
Graph read_graph(const std::filesystem::path& path, const LoadOptions& options);
Graph read_text_graph(onnx::Files& file, const LoadOptions& options);
/// With the compute type of `options`, which `read_graph` has applied already.
Graph as_computed(Graph graph, const LoadOptions& options);
/// The devices that `options` admits.
std::vector<Destination> find_destinations(const LoadOptions& options,
                                           const BindingTable& bindings);

struct LoadedModel {
  std::unique_ptr<Program> program;
  int compiled_kernels = 0;  // those that were not in the cache
};

LoadedModel load_graph(Graph graph, const LoadOptions& options);

LoadedModel load_model(const std::filesystem::path& path, const LoadOptions& options);
/// From the content of a plan's file.
LoadedModel load_plan(const Bytes& content, const LoadOptions& options);

}  // namespace turnout
