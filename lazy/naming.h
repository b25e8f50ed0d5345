// The user's names for the nodes of a function that `compile` traces.
#pragma once

#include <string>

namespace turnout::lazy {

/// Names the operations that this thread adds from now on, and gives the name that held before.
/// With an empty one, each is named after its function.
std::string exchange_node_name(std::string name);

}  // namespace turnout::lazy
