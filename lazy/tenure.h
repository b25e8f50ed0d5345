// Weights that calls keep passing. A tensor never changes, so a plan may hold a packed copy of one
// for as long as it lives.
#pragma once

#include "lazy/state.h"

namespace turnout::lazy {

/// Smaller weights are packed in no time.
constexpr int64_t least_weight_bytes = 64 << 10;

/// Belongs to one tensor, and ends with it.
class Tenure {
 public:
  Tenure() = default;
  Tenure(const Tenure&) = delete;
  Tenure& operator=(const Tenure&) = delete;
  ~Tenure();

  /// That of an evaluated tensor. Null the first time, and for memory that others may write to.
  static std::shared_ptr<Tenure> of(State& state);

  /// Has `ending` called when the tensor goes.
  void at_end(std::function<void()> ending);

  const int64_t id = next_id++;

 private:
  static inline std::atomic<int64_t> next_id = 1;

  Mutex mutex_;
  std::vector<std::function<void()>> endings_;
};

/// An owner like `owner`, for memory of another library. What begins at `data` gets no tenure.
std::shared_ptr<void> shared_with_others(const void* data, int64_t bytes,
                                         std::shared_ptr<void> owner);

}  // namespace turnout::lazy
