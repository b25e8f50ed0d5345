#pragma once

#include <nlohmann/json.hpp>

namespace turnout::tools {

using Json = nlohmann::ordered_json;

/// Invalid UTF-8 becomes U+FFFD. `indent` is -1 for one line.
inline std::string to_text(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace turnout::tools
