#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace turnout {

/// What a file of weights says about them. An integer is unsigned only above 2^63 - 1.
struct MetadataValue
    : std::variant<bool, int64_t, uint64_t, double, std::string, std::vector<MetadataValue>> {
  using variant::variant;
};

using Metadata = std::map<std::string, MetadataValue>;

}  // namespace turnout
