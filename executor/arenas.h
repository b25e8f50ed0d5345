#pragma once

#include "executor/frame.h"

namespace turnout {

/// The working memory of one lane.
class Arenas {
 public:
  explicit Arenas(const LoadedPlan& loaded) : loaded_(loaded) {}

  /// Lays out the arena buffers among `own`, which are those whose sizes `binder` settles.
  void place(Frame& frame, const Plan::Step* binder, const std::vector<bool>& own);
  /// Gives `slot` at least `bytes`: from `lender` until `give_back`, or without one for good.
  void provide(ArenaSlot& slot, int64_t bytes, Allocator* lender, bool grows_by_leaps);
  void give_back();

 private:
  struct Key {
    const Plan::Step* binder;
    int device;
    int64_t number;
    auto operator<=>(const Key&) const = default;
  };

  int64_t block_bytes(int device) const;

  const LoadedPlan& loaded_;
  std::map<Key, ArenaSlot> slots_;
};

}  // namespace turnout
