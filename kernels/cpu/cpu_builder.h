#pragma once

#include "kernels/evaluator.h"

namespace turnout::kernels {

class CpuBuilder : public Builder {
 public:
  explicit CpuBuilder(const Target& target) : Builder(DType::i64), target_(target) {}

  const Target& target() const { return target_; }
  /// How many elements of `dtype` one vector register holds while they are computed with.
  int native_lanes(DType dtype) const;
  int vector_registers() const { return target_.limits.vector_registers; }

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
  Register look_up(const Pointer& table, const Register& codes) override;
  Register entry_of(std::span<const uint32_t> table, const Register& numbers) override;
  Register pick_bytes(std::span<const uint8_t, 16> table, const Register& codes) override;
  std::optional<Register> native_ldexp(const Register& x, const Register& n) override;
  std::optional<Register> native_saturate(const Register& x, DType to) override;
  std::optional<Register> native_bf16(const Register& x) override;

  /// A lane that the mask leaves out reads as zero and touches no memory.
  Register load_masked(const Pointer& pointer, const Register& mask);
  void store_masked(const Pointer& pointer, const Register& value, const Register& mask);
  Register gather(const Pointer& base, const Register& elements, const Register& mask);
  void scatter(const Pointer& base, const Register& elements, const Register& value,
               const Register& mask);

  Pointer allocate_on_stack(DType element, int64_t count);
  Pointer choose(const Register& condition, const Pointer& a, const Pointer& b);
  /// As i32, in whose range `x` must be. A tie goes to the even number.
  Register nearest_integer(const Register& x);
  /// Has LLVM keep nothing in vector registers across this place. It would otherwise hold the
  /// constants of an epilogue there, and spill the sums of the loop that follows.
  void free_vector_registers();
  Register same_bits(const Register& value, Type as);
  /// One of LLVM's. The kernel then needs `feature`, if that is an extension.
  Register intrinsic(std::string_view name, Type result, const Registers& operands,
                     std::string_view feature = {});
  /// Lets the kernel use an extension, which it then needs.
  void use(std::string_view feature) { features_.emplace(feature); }
  /// Into the second-level cache.
  void prefetch(const Pointer& pointer);

 protected:
  Register argument(int position) override;
  Register to_address(const Register& word) override;

 private:
  Register addresses(const Pointer& base, const Register& elements);
  bool has_fast_gathers() const;
  /// A gather by one load for each lane. A lane that the mask leaves out gets any value.
  Register load_each(const Register& places, const Register& mask, DType element);

  Register zeros(DType element, int lanes);

  const Target& target_;
  int stack_blocks_ = 0;
  std::map<int, Pointer> address_lists_;  // for `load_each`, by the number of lanes
  std::set<std::string> features_;
};

}  // namespace turnout::kernels
