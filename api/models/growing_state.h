#pragma once

#include "ir/graph.h"

namespace turnout {

/// By input, the output that is its next value.
using StateNames = std::map<std::string, std::string>;

/// Where the next value of a state is the old one with more appended, as the cache of an exported
/// decoder is, the state becomes a buffer of its largest size, which is written in place. Unless
/// another input tells that size, `state` gains an entry that counts it, under the size's name.
Graph with_room_to_grow(Graph graph, StateNames& state);

}  // namespace turnout
