// A size that only a run determines, such as the length of NonZero's result, is a symbol with a
// made-up name like `node[0]@12`. The user sees `?` in its place.
#pragma once

#include <string>

#include "base/shape.h"

namespace turnout {

bool is_computed(std::string_view symbol);
/// Whether it depends on such a symbol.
bool is_computed(const Size& size);

/// As `to_string`, with `?` for each computed size.
std::string shown(const TensorType& type);
/// A text that quotes sizes, with `?` for each such symbol.
std::string without_computed_names(std::string text);

}  // namespace turnout
