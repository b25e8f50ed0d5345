#include "kernels/cpu/cpu_builder.h"

#include "backends/abi.h"
#include "backends/cpu/processor.h"
#include "kernels/arithmetic.h"
#include "kernels/index_range.h"

namespace turnout::kernels {

int CpuBuilder::native_lanes(DType dtype) const {
  return target_.limits.vector_bytes / std::max(byte_width(compute_type(dtype)), 4);
}

int CpuBuilder::choose_lanes(const Formula& formula, const Axis& axis, int most) const {
  int lanes = native_lanes(DType::f32);
  for (const Term& term : formula.terms) {
    if (formula.varies(term.size, axis.variable)) lanes = std::min(lanes, native_lanes(term.dtype));
  }
  // In a chain of lookups each waits for the last, and further registers' lanes fill those waits.
  constexpr int64_t long_chain = 4;
  const auto is_unchecked_lookup = [&](const Term& term) {
    return term.kind == Term::Kind::position && formula.varies(term, axis.variable) &&
           is_in_range(formula, term.operands[0], term.size);
  };
  if (std::ranges::count_if(formula.terms, is_unchecked_lookup) >= long_chain) {
    int wide = std::min(most, 4) * native_lanes(DType::f32);
    while (wide > lanes && wide > typical_value(axis.extent)) wide /= 2;
    return wide;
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
  std::vector<std::string> enabled;
  for (const cpu::Extension& extension : cpu::extensions) {
    for (const std::string_view name : extension.in_llvm) {
      if (!name.empty() && features_.contains(std::string(extension.name)))
        enabled.push_back(fmt::format("\"+{}\"", name));
    }
  }
  // Without this, LLVM takes such an instruction apart to shorten a chain of them.
  if (!enabled.empty() && target_.has("avx2")) enabled.emplace_back("\"+fast-dpwssd\"");
  const std::string attributes =
      enabled.empty() ? ""
                      : fmt::format(" attributes {{target_features = #llvm.target_features<[{}]>}}",
                                    fmt::join(enabled, ", "));
  return {.source = fmt::format("{}llvm.func @{}(%arguments: !llvm.ptr, %first: i64, %last: i64){} "
                                "{{\n{}  llvm.return\n}}\n",
                                tables(), abi::entry_point, attributes, Builder::body()),
          .arguments = arguments(),
          .tasks = tasks,
          .work = work,
          .features = features_};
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

Register CpuBuilder::look_up(const Pointer& table, const Register& codes) {
  constexpr int lanes = 16;
  if (!target_.has("avx512") || codes.lanes() % lanes != 0) return Builder::look_up(table, codes);
  if (codes.lanes() > lanes) {
    const auto [low, high] = halves_of(codes);
    const Register first = look_up(table, low);
    return joined(first, look_up(table, high));
  }
  // The table fills four registers. Each lane picks its word, and then its byte of that.
  const auto from_half = [&](int first) {
    const auto words = [&](int i) {
      return load(offset({table.address, DType::i32}, index(i)), lanes);
    };
    return intrinsic("x86.avx512.vpermi2var.d.512", codes.type,
                     {words(first), codes >> 2, words(first + lanes)});
  };
  const Register low = from_half(0);
  const Register word = select(codes < 128, low, from_half(2 * lanes));
  return convert(word >> ((codes & like(codes, 3)) << 3), table.element);
}

Register CpuBuilder::entry_of(std::span<const uint32_t> table, const Register& numbers) {
  const Pointer start{table_address(table, 0), DType::u32};
  if (numbers.lanes() == 1) return load(offset(start, convert(numbers, DType::i64)));
  return gather(start, bitcast(numbers, DType::i32),
                splat(integer(DType::boolean, 1), numbers.lanes()));
}

Register CpuBuilder::pick_bytes(std::span<const uint8_t, 16> table, const Register& codes) {
  if (!target_.has("avx2") || codes.lanes() != native_lanes(DType::f32))
    return Builder::pick_bytes(table, codes);
  const Type type{DType::u8, 4 * codes.lanes()};
  Registers entries;  // the instruction looks within each 16 bytes
  for (int i = 0; i < type.lanes; ++i) entries.push_back(integer(DType::u8, table[i % 16]));
  const char* name = type.lanes == 64 ? "x86.avx512.pshuf.b.512" : "x86.avx2.pshuf.b";
  return same_bits(intrinsic(name, type, {assemble(entries), same_bits(codes, type)}), codes.type);
}

std::optional<Register> CpuBuilder::native_ldexp(const Register& x, const Register& n) {
  if (!target_.has("avx512") || x.lanes() < native_lanes(x.dtype())) return std::nullopt;
  const Register power = splat(convert(n, DType::i32), x.lanes());
  return pure(x.type,
              fmt::format("llvm.call_intrinsic \"llvm.ldexp\"({0}, {1}) : ({2}, {3}) -> {2}", x,
                          power, x.type, power.type),
              {x, power});
}

std::optional<Register> CpuBuilder::native_saturate(const Register& x, DType to) {
  if (byte_width(to) > 2) return std::nullopt;
  const int count = 1 << (8 * byte_width(to));
  const Register lowest = like(x, is_signed(to) ? -count / 2 : 0);
  const Register highest = like(x, (is_signed(to) ? count / 2 : count) - 1);
  // Each of these choices is one instruction, and the second turns NaN into `lowest`.
  const Register number = is_signed(to) ? select(is_nan(x), like(x, 0), x) : x;
  const Register raised = select(lowest < number, number, lowest);
  return convert(convert(select(raised < highest, raised, highest), DType::i32), to);
}

std::optional<Register> CpuBuilder::native_bf16(const Register& x) {
  // It flushes subnormal numbers, so it serves only beside the products that do so too.
  constexpr int lanes = 16;
  if (!features_.contains("bf16") || x.lanes() % lanes != 0) return std::nullopt;
  const auto convert_all = [&](const auto& self, const Register& part) -> Register {
    const Type type{DType::bf16, part.lanes()};
    const Type bits{DType::u16, part.lanes()};
    if (part.lanes() == lanes)
      return same_bits(intrinsic("x86.avx512bf16.cvtneps2bf16.512", type, {part}), bits);
    const auto [low, high] = halves_of(part);
    if (part.lanes() == 2 * lanes)
      return same_bits(intrinsic("x86.avx512bf16.cvtne2ps2bf16.512", type, {high, low}), bits);
    const Register first = self(self, low);
    return joined(first, self(self, high));
  };
  return convert_all(convert_all, x);
}

Register CpuBuilder::load_masked(const Pointer& pointer, const Register& mask) {
  const Register zero = zeros(pointer.element, mask.lanes());
  return effect(zero.type,
                fmt::format("llvm.intr.masked.load {0}, {1}, {2} {{alignment = 1 : i32}} : "
                            "(!llvm.ptr, {3}, {4}) -> {4}",
                            pointer.address, mask, zero, mask.type, zero.type));
}

void CpuBuilder::store_masked(const Pointer& pointer, const Register& value, const Register& mask) {
  // With AVX-512, LLVM 22 makes one instruction of a narrowing and its store. If it then sees that
  // the mask has a single lane, it stores that lane at its old width. So it must not see the mask.
  Register lanes = mask;
  if (target_.limits.vector_bytes == 64 && is_integer(pointer.element) &&
      byte_width(pointer.element) < 8) {
    const Register one = integer(DType::i32, 1);
    const Register hidden =
        pure(one.type, fmt::format(R"(llvm.inline_asm "", "=r,0" {} : (i32) -> i32)", one), {one});
    lanes = mask & equal(hidden, one);
  }
  statement(fmt::format(
      "llvm.intr.masked.store {}, {}, {} {{alignment = 1 : i32}} : {}, {} into !llvm.ptr", value,
      pointer.address, lanes, value.type, mask.type));
}

Register CpuBuilder::gather(const Pointer& base, const Register& elements, const Register& mask) {
  const Register places = addresses(base, elements);
  const Register zero = zeros(base.element, mask.lanes());
  if (!has_fast_gathers()) return select(mask, load_each(places, mask, base.element), zero);
  return effect(zero.type,
                fmt::format("llvm.intr.masked.gather {0}, {1}, {2} {{alignment = 1 : i32}} : "
                            "(vector<{3}x!llvm.ptr>, {4}, {5}) -> {5}",
                            places, mask, zero, mask.lanes(), mask.type, zero.type));
}

bool CpuBuilder::has_fast_gathers() const {
  // Those are Intel's cores from 2021 on. AMD's run the instruction from microcode, and so do
  // Intel's older ones since the fix for Downfall.
  return target_.has("amx") || (target_.has("avxvnni") && !target_.has("avx512"));
}

Register CpuBuilder::load_each(const Register& places, const Register& mask, DType element) {
  const std::string type = fmt::format("vector<{}x!llvm.ptr>", mask.lanes());
  if (!address_lists_.contains(mask.lanes()))
    address_lists_.emplace(mask.lanes(), allocate_on_stack(DType::i64, mask.lanes()));
  const Pointer& list = address_lists_.at(mask.lanes());
  const Register harmless = addresses(list, zeros(DType::i64, mask.lanes()));
  const Register chosen = effect(
      {}, fmt::format("llvm.select {}, {}, {} : {}, {}", mask, places, harmless, mask.type, type));
  statement(fmt::format("llvm.store {}, {} {{alignment = 64}} : {}, !llvm.ptr", chosen,
                        list.address, type));
  // If LLVM saw that the loads read that store, it would take the vector apart, which is slower.
  const Register hidden = pure(
      {}, fmt::format(R"(llvm.inline_asm "", "=r,0" {} : (!llvm.ptr) -> !llvm.ptr)", list.address),
      {list.address});
  Registers values;
  for (int lane = 0; lane < mask.lanes(); ++lane) {
    const Register place =
        effect({}, fmt::format("llvm.load {} : !llvm.ptr -> !llvm.ptr",
                               offset({hidden, DType::i64}, index(lane)).address));
    values.push_back(load({place, element}));
  }
  return assemble(values);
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

Register CpuBuilder::nearest_integer(const Register& x) {
  if (target_.has("avx2")) return intrinsic("lrint", {DType::i32, x.lanes()}, {x});
  return convert(math("roundeven", {x}), DType::i32);
}

void CpuBuilder::free_vector_registers() {
  const char* prefix = target_.has("neon") ? "v" : "xmm";
  std::vector<std::string> names;
  for (int i = 0; i < vector_registers(); ++i) names.push_back(fmt::format("~{{{}{}}}", prefix, i));
  statement(fmt::format(R"(llvm.inline_asm has_side_effects "", "{}" : () -> ())",
                        fmt::join(names, ",")));
}

Register CpuBuilder::same_bits(const Register& value, Type as) {
  return pure(as, fmt::format("llvm.bitcast {} : {} to {}", value, value.type, as), {value});
}

Register CpuBuilder::intrinsic(std::string_view name, Type result, const Registers& operands,
                               std::string_view feature) {
  if (!feature.empty()) use(feature);
  std::vector<Type> types;
  for (const Register& operand : operands) types.push_back(operand.type);
  return pure(result,
              fmt::format("llvm.call_intrinsic \"llvm.{}\"({}) : ({}) -> {}", name,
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
