#include "kernels/cpu/cpu_builder.h"

#include "backends/abi.h"
#include "kernels/arithmetic.h"

namespace turnout::kernels {

int CpuBuilder::native_lanes(DType dtype) const {
  return target_.limits.vector_bytes / std::max(byte_width(compute_type(dtype)), 4);
}

int CpuBuilder::choose_lanes(const Formula& formula, const Axis& axis, int most) const {
  int lanes = native_lanes(DType::f32);
  for (const Term& term : formula.terms) {
    if (formula.varies(term.size, axis.variable)) lanes = std::min(lanes, native_lanes(term.dtype));
  }
  // Counting along the axis, as random numbers do, is as easy at any width.
  Formula accesses = formula;
  for (Term& term : accesses.terms) {
    if (term.kind == Term::Kind::size && term.size.stride(axis.variable)) term.size = 0;
  }
  if (!accesses.is_regular(axis.variable, 1) ||
      std::ranges::any_of(formula.terms, is_quantized, &Term::dtype))
    return lanes;
  for (int registers = most; registers > 1; registers /= 2) {
    if (axis.extent.divisible_by(registers * lanes) ||
        typical_value(axis.extent) >= 8 * registers * lanes) {
      return registers * lanes;
    }
  }
  return lanes;
}

Launch CpuBuilder::finish(const Size& tasks, const Size& work,
                          const std::function<void(const Register&)>& body) {
  for_each({this, "%first"}, {this, "%last"}, 1, body);
  return {
      CommandKind::kernel,
      fmt::format(
          "llvm.func @{}(%arguments: !llvm.ptr, %first: i64, %last: i64) {{\n{}  llvm.return\n}}\n",
          abi::entry_point, Builder::body()),
      arguments(),
      tasks,
      1,
      work};
}

Registers CpuBuilder::vector_loop(const Point& point, const Axis& axis, const Register& begin,
                                  const Register& end, int lanes, const Fold& fold) {
  const auto vector_at = [&](const Register& first) {
    Point moved = point.with(axis.variable, first);
    moved.lane = axis.variable;
    moved.lanes = lanes;
    return moved;
  };
  const bool has_tail = !axis.extent.divisible_by(lanes);
  const Register tail = has_tail ? end & index(-lanes) : end;
  Registers so_far = fold.identity;
  if (axis.extent.bounds().high >= lanes) {
    so_far = fold.loop(begin, tail, lanes, floor_divide(axis.extent, lanes),
                       [&](const Register& first, const Registers& carried) {
                         return fold.step(vector_at(first), carried);
                       });
  }
  if (!has_tail) return so_far;
  return if_else(
      tail < end,
      [&] {
        Point last = vector_at(tail);
        last.mask = lane_numbers(*this, DType::i32, lanes) < convert(end - tail, DType::i32);
        return fold.step(last, so_far);
      },
      [&] { return so_far; });
}

Pointer CpuBuilder::offset(const Pointer& pointer, const Register& elements) {
  return {pure({},
               fmt::format("llvm.getelementptr {}[{}] : (!llvm.ptr, i64) -> !llvm.ptr, {}",
                           pointer.address, elements, Type{pointer.element}),
               {pointer.address, elements}),
          pointer.element};
}

Register CpuBuilder::load(const Pointer& pointer, int lanes) {
  const Type type{pointer.element, lanes};
  return effect(
      type, fmt::format("llvm.load {} {{alignment = 1}} : !llvm.ptr -> {}", pointer.address, type));
}

void CpuBuilder::store(const Pointer& pointer, const Register& value) {
  statement(fmt::format("llvm.store {}, {} {{alignment = 1}} : {}, !llvm.ptr", value,
                        pointer.address, value.type));
}

Register CpuBuilder::load_invariant(const Pointer& pointer) {
  const Type type{pointer.element};
  return pure(
      type, fmt::format("llvm.load {} {{alignment = 1}} : !llvm.ptr -> {}", pointer.address, type),
      {pointer.address});
}

std::optional<Register> CpuBuilder::native_ldexp(const Register& x, const Register& n) {
  if (!target_.has("avx512") || x.lanes() < native_lanes(x.dtype())) return std::nullopt;
  const Register power = splat(convert(n, DType::i32), x.lanes());
  return pure(x.type,
              fmt::format("llvm.call_intrinsic \"llvm.ldexp\"({0}, {1}) : ({2}, {3}) -> {2}", x,
                          power, x.type, power.type),
              {x, power});
}

Register CpuBuilder::load_masked(const Pointer& pointer, const Register& mask) {
  const Register zero = zeros(pointer.element, mask.lanes());
  return effect(zero.type,
                fmt::format("llvm.intr.masked.load {0}, {1}, {2} {{alignment = 1 : i32}} : "
                            "(!llvm.ptr, {3}, {4}) -> {4}",
                            pointer.address, mask, zero, mask.type, zero.type));
}

void CpuBuilder::store_masked(const Pointer& pointer, const Register& value, const Register& mask) {
  statement(fmt::format(
      "llvm.intr.masked.store {}, {}, {} {{alignment = 1 : i32}} : {}, {} into !llvm.ptr", value,
      pointer.address, mask, value.type, mask.type));
}

Register CpuBuilder::gather(const Pointer& base, const Register& elements, const Register& mask) {
  const Register places = addresses(base, elements);
  const Register zero = zeros(base.element, mask.lanes());
  return effect(zero.type,
                fmt::format("llvm.intr.masked.gather {0}, {1}, {2} {{alignment = 1 : i32}} : "
                            "(vector<{3}x!llvm.ptr>, {4}, {5}) -> {5}",
                            places, mask, zero, mask.lanes(), mask.type, zero.type));
}

void CpuBuilder::scatter(const Pointer& base, const Register& elements, const Register& value,
                         const Register& mask) {
  statement(
      fmt::format("llvm.intr.masked.scatter {}, {}, {} {{alignment = 1 : i32}} : {}, {} into "
                  "vector<{}x!llvm.ptr>",
                  value, addresses(base, elements), mask, value.type, mask.type, mask.lanes()));
}

Pointer CpuBuilder::allocate_on_stack(DType element, int64_t count) {
  // As if pure, which puts it at the top of the kernel; the comment tells the blocks apart.
  return {
      pure({},
           fmt::format("llvm.alloca {} x {} {{alignment = 64}} : (i64) -> !llvm.ptr  // block {}",
                       index(count), Type{element}, stack_blocks_++),
           {}),
      element};
}

Pointer CpuBuilder::choose(const Register& condition, const Pointer& a, const Pointer& b) {
  return {
      pure({},
           fmt::format("llvm.select {}, {}, {} : i1, !llvm.ptr", condition, a.address, b.address),
           {condition, a.address, b.address}),
      a.element};
}

Register CpuBuilder::add_pair_products(const Register& sums, const Register& pair,
                                       const Register& pairs) {
  const Type words{DType::i32, pairs.lanes() / 2};

  if (!target_.has("avx2")) {
    const Register both = same_bits(pairs, words);
    return sums + ((pair << 16) >> 16) * ((both << 16) >> 16) + (pair >> 16) * (both >> 16);
  }
  const Register repeated = same_bits(splat(pair, words.lanes), pairs.type);
  if (target_.has("vnni")) return intrinsic("avx512.vpdpwssd.512", words, {sums, repeated, pairs});
  const char* name = target_.has("avx512") ? "avx512.pmaddw.d.512" : "avx2.pmadd.wd";
  return sums + intrinsic(name, words, {repeated, pairs});
}

Register CpuBuilder::add_byte_products(Register sums, const Registers& codes,
                                       const Registers& words, int bits) {
  const int lanes = sums.lanes();
  const auto bytes = [&](const Register& x) {
    return same_bits(splat(x, lanes), {DType::i8, 4 * lanes});
  };
  if (target_.has("vnni")) {
    for (std::size_t i = 0; i < codes.size(); ++i)
      sums = intrinsic("avx512.vpdpbusd.512", sums.type, {sums, bytes(codes[i]), bytes(words[i])});
    return sums;
  }
  std::vector<std::pair<Register, Register>> factors;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    // The sums of two products must fit 16 bits, which those of whole bytes do not.
    const Register top_bits = like(codes[i], 0x80808080);
    if (bits < 8) {
      factors.emplace_back(bytes(codes[i]), bytes(words[i]));
    } else if (centres_bytes()) {
      const Register centred = bytes(codes[i] ^ top_bits);
      const Register magnitudes = intrinsic("avx2.psign.b", centred.type, {centred, centred});
      factors.emplace_back(magnitudes,
                           intrinsic("avx2.psign.b", centred.type, {bytes(words[i]), centred}));
    } else {
      for (const Register& mask : {top_bits, ~top_bits})
        factors.emplace_back(bytes(codes[i] & mask), bytes(words[i]));
    }
  }
  const std::size_t chain = std::size_t{1} << (7 - std::min(bits, 7));
  Register pairs;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const char* name = target_.has("avx512") ? "avx512.pmaddubs.w.512" : "avx2.pmadd.ub.sw";
    const Register product =
        intrinsic(name, {DType::i16, 2 * lanes}, {factors[i].first, factors[i].second});
    pairs = i % chain == 0 ? product : pairs + product;
    if ((i + 1) % chain == 0 || i + 1 == factors.size())
      sums = add_pair_products(sums, integer(DType::i32, 0x10001), pairs);
  }
  return sums;
}

Register CpuBuilder::same_bits(const Register& value, Type as) {
  return pure(as, fmt::format("llvm.bitcast {} : {} to {}", value, value.type, as), {value});
}

Register CpuBuilder::intrinsic(std::string_view name, Type result, const Registers& operands) {
  std::vector<Type> types;
  for (const Register& operand : operands) types.push_back(operand.type);
  return pure(result,
              fmt::format("llvm.call_intrinsic \"llvm.x86.{}\"({}) : ({}) -> {}", name,
                          fmt::join(operands, ", "), fmt::join(types, ", "), result),
              operands);
}

void CpuBuilder::prefetch(const Pointer& pointer) {
  statement(fmt::format(
      "\"llvm.intr.prefetch\"({}) <{{rw = 0 : i32, hint = 2 : i32, cache = 1 : i32}}> : "
      "(!llvm.ptr) -> ()",
      pointer.address));
}

Register CpuBuilder::argument(int position) {
  return load_invariant(offset({{this, "%arguments"}, DType::i64}, index(position)));
}

Register CpuBuilder::to_address(const Register& word) {
  return pure({}, fmt::format("llvm.inttoptr {} : i64 to !llvm.ptr", word), {word});
}

Register CpuBuilder::addresses(const Pointer& base, const Register& elements) {
  return pure(
      {},
      fmt::format("llvm.getelementptr {}[{}] : (!llvm.ptr, {}) -> vector<{}x!llvm.ptr>, {}",
                  base.address, elements, elements.type, elements.lanes(), Type{base.element}),
      {base.address, elements});
}

Register CpuBuilder::zeros(DType element, int lanes) { return splat(real(element, 0), lanes); }

}  // namespace turnout::kernels
