#pragma once

#include <string>

#include "base/array.h"

namespace turnout {

/// The array that the content of an npy file holds.
Array decode_npy(const Bytes& file);
/// What comes before the elements of `array` in an npy file.
std::string npy_header(const Array& array);

}  // namespace turnout
