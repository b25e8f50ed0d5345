#pragma once

#include <span>
#include <variant>

#include "executor/segment.h"

namespace turnout {

/// A stretch of a plan's steps, made ready for one frame: segments, and the branches and loops
/// between them, which the host decides. A GPU works on while the host, or another GPU, does
/// whatever does not need its results.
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
  void add(const Plan::Step& step, const Frame& frame);

  struct Part {
    std::variant<Segment, Region> work;
    std::set<std::size_t> awaited;  // earlier segments that must finish before it starts
  };

  std::vector<Part> parts_;
  std::set<std::size_t> unfinished_;  // the segments that no later part waits for
};

}  // namespace turnout
