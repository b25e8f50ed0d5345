#pragma once

// A traced function is not called again, so whatever must differ from call to call, as the key of
// random numbers must, becomes a hidden argument.

#include <functional>

#include "turnout/tensor.h"

namespace turnout::lazy {

/// Gives a new u64 key on each call.
using Draw = std::function<Tensor()>;

/// A moment among the transforms that begin.
uint64_t now();

/// The key from `draw`. Within a transform it is drawn anew on each call, and differs between the
/// members of a batch and between the passes of a loop. `seeded` is when the state of `draw` was
/// set. If the traced function set it, each call has the same key, as it would without a transform.
Tensor renewed(const Draw& draw, uint64_t seeded = 0);

/// The tracing of one function on this thread.
class Scope {
 public:
  struct Renewal {
    Draw draw;
    uint64_t seeded;
  };

  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  const uint64_t level;  // above those of the transforms around this one
  Tensors keys;          // placeholders
  std::vector<Renewal> renewals;

 private:
  Scope* outer_;
};

}  // namespace turnout::lazy
