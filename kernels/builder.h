#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/routine.h"

namespace turnout::kernels {

class Builder;

struct Type {
  DType element = DType::i64;
  int lanes = 1;
  bool operator==(const Type&) const = default;
};

/// A scalar or vector SSA value of the kernel that is being written.
struct Register {
  Builder* builder = nullptr;
  std::string name;
  Type type;
  int depth = 0;  // of the scope that defines it

  DType dtype() const { return type.element; }
  int lanes() const { return type.lanes; }
};
using Registers = std::vector<Register>;
using Variables = std::map<std::string, Register, std::less<>>;

struct Pointer {
  Register address;
  DType element;
};

/// Writes one kernel in MLIR's scf, arith, vector and math dialects. A subclass for each backend
/// adds memory access and the frame around the body.
///
/// An operation without side effects is written once, in the outermost scope that has its
/// operands. Schedules therefore ask for a value where they need it, and never hoist by hand.
class Builder {
 public:
  explicit Builder(DType index_type) : index_type_(index_type) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  DType index_type() const { return index_type_; }
  DType address_type() const { return narrow_limit_ ? DType::i64 : index_type_; }
  /// Makes addresses 64 bits wide. Any other size that may exceed `limit` is then refused.
  void widen_addresses(int64_t limit) { narrow_limit_ = limit; }
  Register real(DType dtype, double value);
  Register integer(DType dtype, int64_t value);
  Register index(int64_t value) { return integer(index_type_, value); }
  /// `size` with its index variables taken from `variables`. What depends on none of them is left
  /// to the executor, and arrives as an argument.
  Register size(const Size& size, const Variables& variables = {}, std::optional<DType> as = {});
  /// A number that arrives as an argument, so that kernels which differ only in it are one.
  Register passed(int64_t value);
  /// The buffer with this number in the routine.
  Pointer buffer(int number, DType element);

  using LoopBody = std::function<Registers(const Register& index, const Registers& carried)>;
  virtual Registers loop(const Register& begin, const Register& end, int64_t step,
                         const Registers& initial, const LoopBody& body);
  void for_each(const Register& begin, const Register& end, int64_t step,
                const std::function<void(const Register&)>& body);
  Registers if_else(const Register& condition, const std::function<Registers()>& then,
                    const std::function<Registers()>& otherwise);
  void if_then(const Register& condition, const std::function<void()>& then);

  /// Nothing that `write` computes is hoisted out of the present scope. It suits a branch whose
  /// work the other paths should be spared.
  Registers in_this_scope(const std::function<Registers()>& write);

  virtual Pointer offset(const Pointer& pointer, const Register& elements) = 0;
  /// On a GPU, a vector must be aligned to its size.
  virtual Register load(const Pointer& pointer, int lanes = 1) = 0;
  virtual void store(const Pointer& pointer, const Register& value) = 0;
  /// A load without side effects, of an element that no thread writes before reading it.
  virtual Register load_invariant(const Pointer& pointer) = 0;
  /// For each lane of the i32 `codes`, that one of the 256 bytes of `table`.
  virtual Register look_up(const Pointer& table, const Register& codes);
  /// For each lane of the u32 `numbers`, that entry of `table`, which becomes part of the kernel.
  virtual Register entry_of(std::span<const uint32_t> table, const Register& numbers) = 0;
  /// Each byte of the u32 `codes`, which is below 16, replaced by that one of `table`.
  virtual Register pick_bytes(std::span<const uint8_t, 16> table, const Register& codes);
  /// One of math's operations that every target has an instruction for.
  virtual Register math(std::string_view name, const Registers& operands);
  /// `a / b` within Vulkan's 2.5 units in the last place, for operands of one width and a divisor
  /// of ordinary size.
  virtual Register divide_roughly(const Register& a, const Register& b);
  /// `a / b` for floats, as the program asks for it.
  virtual Register divide(const Register& a, const Register& b);
  /// Whether `fma` always rounds once. Vulkan does not promise it.
  virtual bool fuses_multiply_add() const { return true; }
  virtual bool has_native_exp2(DType /*dtype*/) const { return false; }
  /// 2^x within 2 units in the last place, or 0 where that is subnormal.
  virtual Register native_exp2(const Register& x) { return math("exp2", {x}); }
  /// Whether `native_exp2` takes f32 at all, if only within Vulkan's 3 + 2|x| units.
  virtual bool has_rough_exp2() const { return has_native_exp2(DType::f32); }
  /// x * 2^n for any integer n, rounded once, where the target has an instruction for it.
  virtual std::optional<Register> native_ldexp(const Register& /*x*/, const Register& /*n*/) {
    return std::nullopt;
  }
  /// The bits of the nearest bf16, where the target has an instruction for it.
  virtual std::optional<Register> native_bf16(const Register& /*x*/) { return std::nullopt; }
  /// The float `x` as an integer type, truncated and saturated, where the target has a short way.
  virtual std::optional<Register> native_saturate(const Register& /*x*/, DType /*to*/) {
    return std::nullopt;
  }
  Register negate(const Register& x);
  /// The float that `x` is the negation of, or else `x`. Functions of -x and of x share work by it.
  Register before_negation(const Register& x) const;
  /// The larger float. If one is NaN, it may be either.
  virtual Register larger(const Register& a, const Register& b);
  /// `minimum` or `maximum` of two numbers, where one instruction does that.
  virtual std::optional<Register> native_extreme(bool /*is_maximum*/, const Register& /*a*/,
                                                 const Register& /*b*/) {
    return std::nullopt;
  }
  virtual Register test_nan(const Register& value);
  /// The float `value`, in a form that a driver which bends IEEE rules cannot see through.
  virtual Register conceal(const Register& value) { return value; }

  virtual Register as_divisor(const Register& value) { return value; }

  /// An operation without side effects, whose `text` names `operands`.
  Register pure(Type type, const std::string& text, const Registers& operands);
  /// An operation that stays where it is written.
  Register effect(Type type, const std::string& text);
  void statement(const std::string& text);
  /// Promises that the kernel writes nothing that it reads. A load that it has made already, in
  /// this scope or one around it, is then not made again.
  void keep_loads() { keeps_loads_ = true; }

 protected:
  /// The 64-bit word at `position` of the arguments.
  virtual Register argument(int position) = 0;
  virtual Register to_address(const Register& word) { return word; }

  /// A load from a buffer.
  Register fetch(Type type, const std::string& text);
  Register word(const Argument& wanted);
  const std::vector<Argument>& arguments() const { return arguments_; }
  const std::string& body() const { return scopes_.front().text; }
  Register fresh(Type type);
  /// The address of `table`, for a kernel in LLVM's dialect. `tables` defines those so far.
  Register table_address(std::span<const uint32_t> table, int space);
  const std::string& tables() const { return tables_; }

 private:
  struct Scope {
    std::string text;
    std::map<std::string, Register> known;
  };

  Register atom(const std::shared_ptr<const Size::Atom>& atom, const Variables& variables,
                DType as);
  void write(int depth, const std::string& line);
  /// The text of a region, which yields what `fill` returns.
  std::string region(const std::function<Registers()>& fill, Registers& yielded);
  Registers results(const Registers& like, const std::string& operation);

  DType index_type_;
  std::optional<int64_t> narrow_limit_;
  std::vector<Scope> scopes_{1};
  std::vector<Argument> arguments_;
  std::map<std::string, Register> negated_;  // by the name of the result
  std::string tables_;
  std::map<const uint32_t*, std::size_t> table_numbers_;
  int next_name_ = 0;
  int outermost_ = 0;  // the depth to which operations may be hoisted
  bool keeps_loads_ = false;
};

}  // namespace turnout::kernels

template <>
struct fmt::formatter<turnout::kernels::Type> : fmt::formatter<std::string_view> {
  format_context::iterator format(const turnout::kernels::Type& type,
                                  format_context& context) const;
};

template <>
struct fmt::formatter<turnout::kernels::Register> : fmt::formatter<std::string_view> {
  auto format(const turnout::kernels::Register& value, format_context& context) const {
    return formatter<std::string_view>::format(value.name, context);
  }
};
