#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace turnout {

constexpr std::size_t digest_length = 32;

/// A 128-bit hash of the parts and their boundaries, in hexadecimal. It detects damage, not
/// forgery.
std::string digest(std::initializer_list<std::string_view> parts);

/// Differs between any two builds whose code differs.
const std::string& build_identity();

}  // namespace turnout
