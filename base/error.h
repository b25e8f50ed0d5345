#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace turnout {

/// The values are stable: programs may store and compare them.
// NOLINTNEXTLINE(performance-enum-size): as for DType
enum class ErrorCode : std::uint32_t {
  invalid_argument = 1,
  invalid_graph = 2,
  invalid_file = 3,
  unsupported = 4,
  device_unavailable = 5,
  device_failure = 6,
  out_of_range = 7,
  out_of_memory = 8,
  io = 9,
  internal = 10,
  needs_inputs = 11,  // the model can only be compiled once its inputs are known
  cancelled = 12,
};

/// The only exception that Turnout throws. Its message is one line.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `action`, and puts `context` before the message of any Error that it throws.
template <typename Action>
auto with_context(std::string_view context, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", context, error.what());
  }
}

}  // namespace turnout

// fmt::join has moved there.
#if FMT_VERSION >= 110000
#include <fmt/ranges.h>
#endif
