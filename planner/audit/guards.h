#pragma once

#include "planner/measure/probe.h"

namespace turnout::audit {

/// Runs the plan of a probe with guard bytes around each input and around its one output.
class GuardedProgram {
 public:
  /// The probe has fixed sizes, and takes and leaves its values on the device. It outlives this.
  explicit GuardedProgram(const Probe& probe);

  struct Outcome {
    Array result;
    std::string trespass;  // empty if only the result was written
  };

  /// The guards and the result start out as `fill`.
  Outcome run(std::span<const Array> inputs, std::byte fill) const;

 private:
  Array guarded(const Bytes& content, std::byte fill) const;

  const Probe& probe_;
  TensorType result_type_;
  int64_t guard_bytes_ = 0;
  std::unique_ptr<Program> program_;
};

}  // namespace turnout::audit
