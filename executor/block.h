#pragma once

#include <list>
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

  /// A `bind` step and the rest of its stretch, made ready for the last few sizes that it has read.
  struct Continuation {
    struct Instance {
      Extents key;
      Frame frame;
      std::unique_ptr<Block> block;
    };
    const Plan::Step* head;
    std::span<const Plan::Step> rest;
    std::list<Instance> instances;  // the most recently used first

    void run(const Frame& frame);
  };

  void add(std::span<const Plan::Step> steps, const Frame& frame);
  void add(const Plan::Step& step, const Frame& frame);

  struct Part {
    std::variant<Segment, Region, Continuation> work;
    std::set<std::size_t> awaited;  // earlier segments that must finish before it starts
  };

  std::vector<Part> parts_;
  std::set<std::size_t> unfinished_;  // the segments that no later part waits for
};

}  // namespace turnout
