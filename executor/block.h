#pragma once

#include <span>
#include <variant>

#include "executor/segment.h"

namespace turnout {

/// A stretch of a plan's steps, made ready for one frame: segments, and the branches and loops
/// between them, which the host decides.
class Block {
 public:
  Block(std::span<const Plan::Step> steps, const Frame& frame) { add(steps, frame); }

  void run(const Frame& frame);
  /// In order, including those of the branches and loops that have run.
  std::vector<const Segment*> segments() const;

 private:
  struct Region {
    const Plan::Step* head;
    /// Made when it first runs. The sizes of a branch that is not taken may make no sense.
    std::unique_ptr<Block> body;

    void run(const Frame& frame);
  };

  void add(std::span<const Plan::Step> steps, const Frame& frame);

  std::vector<std::variant<Segment, Region>> parts_;
};

}  // namespace turnout
