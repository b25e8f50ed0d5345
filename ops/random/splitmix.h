// SplitMix64: consecutive states, a step apart, give unrelated outputs.
#pragma once

#include <cstdint>

namespace turnout::random {

constexpr uint64_t splitmix_step = 0x9E3779B97F4A7C15;

/// A bijection of u64, as a number or a tensor, in which each bit changes about half of the others.
template <typename Word>
Word splitmix(Word state) {
  state = (state ^ (state >> 30)) * uint64_t{0xBF58476D1CE4E5B9};
  state = (state ^ (state >> 27)) * uint64_t{0x94D049BB133111EB};
  return state ^ (state >> 31);
}

/// The output of the state that follows `state`.
template <typename Word>
Word splitmix_next(const Word& state) {
  return splitmix<Word>(state + splitmix_step);
}

}  // namespace turnout::random
