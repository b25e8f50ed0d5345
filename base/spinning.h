#pragma once

#include <chrono>
#include <thread>

namespace turnout {

/// Whether `is_met` came true soon. The next kernel mostly follows before a sleeper could wake.
template <typename Predicate>
bool spin_until(Predicate is_met) {
  for (int pass = 0; pass < 256; ++pass) {
    if (is_met()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  }
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
  while (!is_met()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace turnout
