#include "backends/cuda/narrow_stores.h"

#include <fmt/format.h>

#include <charconv>

namespace turnout::cuda {
namespace {

constexpr std::string_view digits = "0123456789";

/// By the names that LLVM gives its registers; 0 for any other.
int width_of(std::string_view name) {
  const std::string_view family = name.substr(0, name.find_last_not_of(digits) + 1);
  if (family == "%rd") return 64;
  if (family == "%r") return 32;
  return family == "%rs" ? 16 : 0;
}

/// For a `store` such as `st.global.v2.b16 [%rd1], {%r1, %r2};`.
std::string moves_before(std::string_view store) {
  const std::string_view opcode = store.substr(0, store.find_first_of(" \t"));
  int stored = 0;
  const char* width = opcode.begin() + opcode.find_last_not_of(digits) + 1;
  if (std::from_chars(width, opcode.end(), stored).ec != std::errc()) return {};
  store = store.substr(0, store.find(';'));
  std::string moves;
  for (std::size_t at = store.find('%', store.find(']')); at != std::string_view::npos;
       at = store.find('%', at + 1)) {
    const std::string_view name = store.substr(at, store.find_first_of(",} \t", at) - at);
    if (width_of(name) > stored) moves += fmt::format("mov.b{0} {1}, {1}; ", width_of(name), name);
  }
  return moves;
}

}  // namespace

std::string guard_narrow_stores(std::string_view ptx) {
  constexpr std::string_view mark = "\n\tst.";
  std::string guarded;
  guarded.reserve(ptx.size());
  for (std::size_t at = 0; (at = ptx.find(mark)) != std::string_view::npos;) {
    guarded += ptx.substr(0, at + 2);
    ptx.remove_prefix(at + 2);
    guarded += moves_before(ptx.substr(0, ptx.find('\n')));
  }
  return guarded.append(ptx);
}

}  // namespace turnout::cuda
