// Compiled traces by their structure. The first plan of a trace has symbols for what looks like a
// batch. When the trace comes with other sizes changed, those become symbols too. A plan is tuned
// for the sizes that it was made at, so far larger ones get another.
#pragma once

#include "lazy/compiled.h"

namespace turnout::lazy {

/// All that the plan of a request depends on: its structure, then its sizes.
struct PlanKey {
  /// Keeps its memory for the next request.
  void assign(const Request& request);

  Extents words;
  std::size_t structure = 0;  // how many of them
};

/// Null if there is none yet. It never waits for a compilation.
CompiledPointer find_plan(const PlanKey& key, const Inputs& inputs);

/// Compiles with no lock held. If another thread is compiling a trace of this structure, it waits
/// for that one, which most often serves.
CompiledPointer find_or_compile_plan(const PlanKey& key, const Request& request);

void forget_plans();

}  // namespace turnout::lazy
