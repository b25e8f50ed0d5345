// The gradient of attention's queries, from the scores that the gradient of its keys has computed.
// Each part of the keys sums its share in scratch memory, and a second kernel adds up the parts.
#pragma once

#include "kernels/attention.h"
#include "kernels/cpu/cpu_builder.h"

namespace turnout::kernels {

class QueryGradient {
 public:
  /// `of_keys` has tiles of keys as its rows, and queries as its columns.
  QueryGradient(const AttentionForm& of_keys, int tile_rows);

  /// It does not depend on the threads, and so neither does the order of the sums.
  const Size& parts() const { return parts_; }
  Size scratch_bytes() const { return parts_ * f_.batches * f_.columns * pitch_ * 4; }
  /// Where the `part`th share of an element of `of_queries` lies in that memory.
  Size address(const AttentionForm& of_queries, const Size& part) const;

  void begin_task(CpuBuilder& builder, const Register& batch, const Register& part);
  void begin_tile(const Register& first_key, const Register& keys);
  /// `changes` has a line of `line_length` for each query from `first`, and some lines to spare.
  void add(const Pointer& changes, int line_length, const Register& first, const Register& count);

 private:
  const AttentionForm& f_;
  int tile_rows_;
  int64_t pitch_;
  Size parts_;

  // Of the task that is being written.
  CpuBuilder* builder_ = nullptr;
  int lanes_ = 0;
  Register batch_, keys_;
  Pointer sums_{}, staged_{};
};

}  // namespace turnout::kernels
