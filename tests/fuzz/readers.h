// Each of our parsers with all that follows it, for libFuzzer and for the seeded tests.
#pragma once

#include <span>
#include <string_view>

namespace turnout::test {

struct Reader {
  std::string_view name;
  void (*read)(std::string_view content);

  /// Whether it takes `content`. Anything but a clear refusal is left to propagate.
  bool accepts(std::string_view content) const;
};

std::span<const Reader> all_readers();

}  // namespace turnout::test
