#pragma once

#include <string>

#include "ir/graph.h"

namespace turnout {

constexpr int64_t text_format_version = 1;

/// The text form that docs/reference/ir.md describes. Large constants follow the graph; without
/// them the text is shorter to read, but does not parse.
std::string print_graph(const Graph& graph, bool with_large_constants = true);

/// Equal for graphs that differ at most in their names and requirements.
std::string structure_of(const Graph& graph);

/// Parses and verifies. An error names the line. `size_of`, if given, says what each declared
/// symbol stands for.
Graph parse_graph(std::string_view text, const std::function<Size(const Symbol&)>& size_of = {});

}  // namespace turnout
