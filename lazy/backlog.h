// Keeps pending work from holding on to large tensors that the program has dropped.
//
// Whether the program still holds an operand can only be told later, by walking the calls. So the
// bytes of each large tensor are counted when it first becomes an operand, and a chain is examined
// only once that count has grown by a good part of the budget. Small work never pays for it.
#pragma once

#include "lazy/state.h"

namespace turnout::lazy {

/// A tensor with fewer bytes is not counted. The bound on the length of a chain covers it.
constexpr int64_t least_counted_bytes = 64 << 10;

/// Before an operation on `operands` is recorded, evaluates those whose evaluation frees more than
/// the budget. Gives `State::examined` for its results.
int64_t limit_backlog(const Tensors& operands);

/// Notes a result that is small beside an operand. A list of such results is no chain, but keeps as
/// much alive, so this thread examines them together.
void note_summary(const Tensor& result);

/// The budget is at most a quarter of the lowest limit.
void note_memory_limit(const Allocator& place, int64_t bytes);

}  // namespace turnout::lazy
