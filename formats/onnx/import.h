#pragma once

#include "formats/arrays/onnx_files.h"
#include "ir/graph.h"

namespace turnout {

struct ImportOptions {
  /// Bounds for the inputs' symbolic sizes, by name. Equal bounds make a size a constant.
  std::map<std::string, Interval> dims;
  /// Inputs like those that it will get. They settle only what cannot stay open, such as axes that
  /// are an input. Where they are needed and missing, the import throws `needs_inputs`.
  std::optional<NamedArrays> examples;
};

struct Imported {
  Graph graph;
  /// What it took from the examples. Imports of one model that agree in this are the same.
  std::string assumptions;
};

/// The graph's constants are slices of the files' contents.
Imported import_onnx(onnx::Files& files, const ImportOptions& options = {});

struct Interface {
  std::vector<Port> inputs, outputs;
};

/// The tensors that a model declares, without importing it.
Interface declared_interface(onnx::Files& files);

}  // namespace turnout
