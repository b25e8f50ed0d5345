// A node's attributes and its planning as the text form has them: by name, and of five kinds.
#pragma once

#include "ir/graph.h"

namespace turnout {

using TextAttribute = std::variant<Shape, double, std::string, Array, Subgraph>;
using TextAttributes = std::map<std::string, TextAttribute, std::less<>>;

TextAttributes write_attributes(const Node& node);

/// Throws for one that is missing or of another kind, and for one that the operation lacks, since a
/// misspelt optional one would otherwise be ignored.
void read_attributes(TextAttributes given, Node& node);

}  // namespace turnout
