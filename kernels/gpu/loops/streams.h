// A stream is a load or a store that moves along every axis of its formula, so that no cache serves
// it. The streams decide how wide a kernel's vectors and groups are.
#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

int count_streams(const Formula& formula);
/// What they move for one element.
int stream_bytes(const Formula& formula);

/// As many as one instruction loads, so that neighbouring threads read neighbouring bytes.
int lanes_for(const Formula& formula, const Target& target);
/// The size, from `least` on, for groups of so many `threads` that each move so many `bytes`.
int enlarged_group(const Target& target, int least, const Size& threads, int64_t bytes);

}  // namespace turnout::kernels
