// What makes a graph's random numbers differ from run to run. Such a graph has one more input, its
// last. A plan does not list it, since the executor fills it.
#pragma once

#include <atomic>
#include <optional>

#include "base/signature.h"

namespace turnout {

using RunCounter = std::atomic<uint64_t>;

struct Draws {
  /// How many runs came before.
  uint64_t run = 0;
  /// For what has no seed. If absent, the system gives it.
  std::optional<uint64_t> entropy;

  /// `run` and `entropy`, as the input takes them.
  Array array() const;
  static const Port& port();
};

bool has_draws(std::span<const Port> inputs);
/// The inputs of a graph that its caller gives.
std::vector<Port> without_draws(std::vector<Port> inputs);
/// `given`, followed by `draws` if a graph with these `inputs` takes them.
std::vector<Array> with_draws(std::span<const Port> inputs, std::vector<Array> given,
                              const Draws& draws = {});

}  // namespace turnout
