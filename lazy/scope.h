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

/// How often what this thread records now will be differentiated. Only then are the rules of a
/// function with its own derivative traced, each at one order less, so that a rule may call its
/// function.
int derivative_order();

/// How often this thread has asked for that. A trace during which it stays the same serves any
/// order.
uint64_t questions_about_order();

/// Adds `change` to that order while it lives.
class Differentiating {
 public:
  explicit Differentiating(int change = 1);
  Differentiating(const Differentiating&) = delete;
  Differentiating& operator=(const Differentiating&) = delete;
  ~Differentiating();

 private:
  int change_;
};

/// Throws if `x` depends on a placeholder, and says whose. `advice` says what to do instead.
void expect_readable(const Tensor& x, std::string_view advice = {});

/// The tracing of one function.
class Scope {
 public:
  struct Renewal {
    Draw draw;
    uint64_t seeded;
  };

  /// At most one of the two is given. It answers for the open sizes, here and in the scopes within.
  explicit Scope(std::string_view transform, Guards* guards = nullptr,
                 Building* building = nullptr);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  static Scope* innermost();
  static Guards* guards();
  static Building* building();

  /// Null if it has ended, or belongs to another thread.
  static const Scope* at_level(uint64_t level);

  const std::string_view transform;  // its name, for messages
  const uint64_t level;              // above those of the transforms around this one
  Tensors keys;                      // placeholders
  std::vector<Renewal> renewals;
  /// A result of each call that communicates, which is made even if nothing uses it.
  Tensors effects;

 private:
  Scope* outer_;
  Guards* guards_;
  Building* building_;
};

}  // namespace turnout::lazy
