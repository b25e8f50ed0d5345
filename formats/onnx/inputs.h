// The inputs and outputs of a model, as those of a graph.
#pragma once

#include "formats/onnx/import.h"
#include "formats/onnx/scope.h"

namespace turnout::onnx {

void add_inputs(Scope& scope, const ImportOptions& options, const SymbolValues& typical);
/// Lets values of the graph stand for the inputs, and for any of the initializers.
void define_given(Scope& scope, NamedValues given);

void add_output(std::vector<Output>& outputs, std::string_view name, const Item& item);

/// Those of `values` that are tensors of a known rank, as the model declares them.
std::vector<Port> declared_ports(const GraphProto& graph,
                                 const std::vector<ValueInfoProto>& values);

}  // namespace turnout::onnx
