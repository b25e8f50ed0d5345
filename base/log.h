#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>

namespace turnout {

enum class LogLevel : std::uint8_t { debug, info, warning };

/// Logs go to standard error. The default level is `warning`.
void set_log_level(LogLevel level);
bool logs(LogLevel level);
void write_log(LogLevel level, std::string_view message);

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (logs(level)) write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace turnout
