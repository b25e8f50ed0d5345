// A merge sort of unsigned keys. One launch sorts short runs, and each further one merges pairs of
// runs. A task finds its own part of a merge by bisection, so even the last merge is parallel.
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/routine.h"

namespace turnout::kernels {

struct Sorting {
  explicit Sorting(const Request& request);

  /// The shortest power of two that holds a row, within these limits.
  int run_length(int least, int most) const;

  /// Pads a run, and sorts after every key or among its equals.
  Register largest(Builder& builder) const { return builder.integer(dtype, -1); }

  /// `sort_runs` writes to a buffer, and `merge` goes from one to another with runs of a length.
  Routine routine(int run, const std::function<Launch(int to)>& sort_runs,
                  const std::function<Launch(int from, int to, int64_t length)>& merge) const;

  DType dtype;
  Size rows, length;
  int unordered_bytes;  // of a key. The lower ones ascend along each row already
};

/// What is left of two neighbouring runs once some keys of their merge are out. These are positions
/// in the row.
struct Merging {
  Register first, first_end, second, second_end;
};

/// The state of the merge that writes position `start` of `row`, from runs of `run` keys.
Merging find_merging(const Sorting& sorting, const Pointer& row, const Register& start,
                     int64_t run);

}  // namespace turnout::kernels
