// Sleeping on a word. Unlike a pthread object, it keeps no record of sleepers that a fork removes.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>

namespace turnout::futex {

using Word = std::atomic<uint32_t>;

/// Sleeps if `word` is `value`. It may return early.
inline void wait(const Word& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

inline void wait(const Word& word, uint32_t value, std::chrono::nanoseconds most) {
  const timespec limit{most.count() / std::nano::den, most.count() % std::nano::den};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &limit);
}

inline void wake(const Word& word, int count = INT_MAX) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, count);
}

}  // namespace turnout::futex
