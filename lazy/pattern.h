#pragma once

// Which sizes of a trace's inputs are symbols in its plan.

#include "ir/graph.h"

namespace turnout::lazy {

constexpr int64_t smallest_symbol = 2;  // sizes of 0 and 1 change what an operation means

/// The sizes of all inputs in a row. A negative entry is a symbol, the same wherever it is equal.
using Pattern = Extents;

/// The size at a position where `pattern` has `entry` and this call has `size`.
Size size_for(int64_t entry, int64_t size);

bool fits(const Pattern& pattern, const Extents& sizes);

/// Makes symbols of the sizes that differ from `before`. Those that changed alike share one.
Pattern generalize(const Pattern& before, Extents sizes);

enum class Guess : std::uint8_t { integer_argument, fixed, may_vary, will_vary };

/// Makes a symbol of each size that the computation lets vary, among those that `guesses` name.
/// `build` gives the graph for a pattern.
Pattern find_free_sizes(const Extents& sizes, const std::vector<Guess>& guesses,
                        const std::function<Graph(const Pattern&)>& build);

}  // namespace turnout::lazy
