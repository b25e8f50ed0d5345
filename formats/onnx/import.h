#pragma once

#include "formats/arrays/onnx_files.h"
#include "ir/builder.h"

namespace turnout {

struct ImportOptions {
  /// Bounds for the inputs' symbolic sizes, by name. Equal bounds make a size a constant.
  std::map<std::string, Interval> dims;
  /// Inputs like those that it will get. They settle only what cannot stay open, such as axes that
  /// are an input. Where they are needed and missing, the import throws `needs_inputs`.
  std::optional<NamedArrays> examples;
  /// By input, the output that is its next value in a session.
  std::map<std::string, std::string> state;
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

/// By name, the types of the main graph's tensors. One that nothing reads has none.
std::map<std::string, TensorType> value_types(onnx::Files& files, const ImportOptions& options);

/// What a caller of a model can give it.
struct FunctionOutline {
  std::map<std::string, DType> inputs;
  /// The float initializers, except those that settle a shape, such as the scales of a Resize.
  NamedArrays weights;
  bool draws = false;  // whether it needs the input that `Draws::port` describes
};
FunctionOutline outline_onnx(onnx::Files& files);

using NamedValues = std::map<std::string, Value>;

/// Adds the model's nodes to the graph of `builder`, with `given` for its inputs and for any of its
/// initializers.
std::vector<Output> add_onnx(GraphBuilder& builder, onnx::Files& files, const NamedValues& given);

}  // namespace turnout
