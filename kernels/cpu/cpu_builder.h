#pragma once

#include "kernels/evaluator.h"

namespace turnout::kernels {

class CpuBuilder : public Builder {
 public:
  explicit CpuBuilder(const Target& target) : Builder(DType::i64), target_(target) {}

  /// How many elements of `dtype` one vector register holds while they are computed with.
  int native_lanes(DType dtype) const;
  /// Lanes for a loop of `formula` along `axis`: up to `most` registers' worth, which gives the
  /// processor independent chains to overlap.
  int choose_lanes(const Formula& formula, const Axis& axis, int most) const;

  /// Writes the kernel, which calls `body` for each task that it is given.
  Launch finish(const Size& tasks, const Size& work,
                const std::function<void(const Register&)>& body);

  /// Folds over `axis` from `begin` to `end`, `lanes` at a time, with the last few under a mask.
  Registers vector_loop(const Point& point, const Axis& axis, const Register& begin,
                        const Register& end, int lanes, const Fold& fold);

  Pointer offset(const Pointer& pointer, const Register& elements) override;
  Register load(const Pointer& pointer, int lanes = 1) override;
  void store(const Pointer& pointer, const Register& value) override;
  Register load_invariant(const Pointer& pointer) override;

  /// A lane that the mask leaves out reads as zero and touches no memory.
  Register load_masked(const Pointer& pointer, const Register& mask);
  void store_masked(const Pointer& pointer, const Register& value, const Register& mask);
  Register gather(const Pointer& base, const Register& elements, const Register& mask);
  void scatter(const Pointer& base, const Register& elements, const Register& value,
               const Register& mask);

  Pointer allocate_on_stack(DType element, int64_t count);
  Pointer choose(const Register& condition, const Pointer& a, const Pointer& b);
  /// `pair` holds two i16, and `pairs` two for each lane of the result: the i32 sum of their
  /// products.
  Register multiply_pairs(const Register& pair, const Register& pairs);
  /// Into the second-level cache.
  void prefetch(const Pointer& pointer);

 protected:
  Register argument(int position) override;
  Register to_address(const Register& word) override;

 private:
  Register addresses(const Pointer& base, const Register& elements);
  Register zeros(DType element, int lanes);

  const Target& target_;
  int stack_blocks_ = 0;
};

}  // namespace turnout::kernels
