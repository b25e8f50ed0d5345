// Where a compiled graph leaves the reference interpreter.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace turnout::tools {

/// How one value differs from the reference's.
struct Difference {
  std::string name, op, type;
  /// The largest difference, as a share of the reference's largest magnitude. It is infinite where
  /// integers differ, or only one side is finite. For a quantized model's codes it is that of the
  /// floats that they were rounded from.
  double error = 0;
  Extents index;  // of the element with that difference
  double found = 0, expected = 0;
  int64_t nans = 0, expected_nans = 0;
};

/// Both are of integers and booleans, of real floats, or of complex numbers.
Difference difference(const Array& found, const Array& expected);

struct Comparison {
  std::vector<Difference> outputs;
  int64_t nodes = 0;          // that were compared
  double rounding_noise = 0;  // the error that a quantized model's outputs were allowed for it
  std::optional<Difference> first_divergence, first_nan;
};

/// Compiles a graph and runs it on the inputs.
using RunGraph = std::function<std::vector<Array>(const Graph&)>;

/// `outputs` are those of the whole model as it really runs.
Comparison compare(const Graph& graph, std::span<const Array> inputs,
                   std::span<const Array> outputs, const RunGraph& run, double tolerance);

/// For the roughest float type in `graph`.
double default_tolerance(const Graph& graph);

}  // namespace turnout::tools
