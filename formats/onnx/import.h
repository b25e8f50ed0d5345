#pragma once

#include <filesystem>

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

/// The graph's constants point into the mapped files, and keep them mapped.
Imported import_onnx(const std::filesystem::path& path, const ImportOptions& options = {});

struct Interface {
  std::vector<Port> inputs, outputs;
};

/// The tensors that a model declares, without importing it.
Interface declared_interface(const std::filesystem::path& path);

}  // namespace turnout
