#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/suggest.h"

namespace turnout {

enum class Backend : std::uint8_t { cpu, vulkan, cuda };

constexpr std::array all_backends = {Backend::cpu, Backend::vulkan, Backend::cuda};

inline std::string_view name_of(Backend backend) {
  constexpr std::array names = {"cpu", "vulkan", "cuda"};
  return names[static_cast<std::size_t>(backend)];
}

inline Backend parse_backend(std::string_view name) {
  for (const Backend backend : all_backends) {
    if (name_of(backend) == name) return backend;
  }
  fail(ErrorCode::invalid_argument, "'{}' is not a backend; expected cpu, vulkan or cuda{}", name,
       did_you_mean(name, std::to_array<std::string>({"auto", "cpu", "vulkan", "cuda"})));
}

}  // namespace turnout
