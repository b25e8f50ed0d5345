// The functions that are being traced on this thread.
#pragma once

#include <functional>

#include "turnout/tensor.h"

namespace turnout::lazy {

class Building;

/// What a trace for open sizes has taken from the sizes of one call.
struct Guards {
  SymbolValues sample;
  Shape zeros;  // the trace serves any sizes at which these are 0

  void add(const Size& zero);
};

/// Gives a new u64 key on each call.
using Draw = std::function<Tensor()>;

/// A moment among the transforms that begin. It is never 0.
uint64_t now();

/// The key from `draw`. A traced function is not called again, so there the key becomes a hidden
/// argument. It is drawn anew on each call, and differs between the members of a batch and between
/// the passes of a loop. `seeded` is when the state of `draw` was set. If the traced function set
/// it, each call has the same key, as it would without a transform.
Tensor renewed(const Draw& draw, uint64_t seeded = 0);

/// The tracing of one function.
class Scope {
 public:
  struct Renewal {
    Draw draw;
    uint64_t seeded;
  };

  /// At most one of the two is given. It answers for the open sizes, here and in the scopes within.
  explicit Scope(Guards* guards = nullptr, Building* building = nullptr);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  static Scope* innermost();
  static Guards* guards();
  static Building* building();

  const uint64_t level;  // above those of the transforms around this one
  Tensors keys;          // placeholders
  std::vector<Renewal> renewals;

 private:
  Scope* outer_;
  Guards* guards_;
  Building* building_;
};

}  // namespace turnout::lazy
