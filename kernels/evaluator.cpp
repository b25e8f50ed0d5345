#include "kernels/evaluator.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/blocks.h"
#include "kernels/codes.h"
#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/strided.h"
#include "kernels/index_range.h"
#include "kernels/math/functions.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

using Kind = Term::Kind;

/// A value that was only moved keeps its bits, those of a NaN included. One that was computed is
/// rounded in the cheapest way.
Register to_storage_of(const Formula& formula, const Store& store, const Register& value) {
  const Term& term = formula.terms[store.term];
  const bool is_scalar = term.kind == Kind::scalar;
  if (term.dtype == store.dtype && (term.kind == Kind::load || (is_scalar && term.op == Op::cast)))
    return move_to_storage(value, store.dtype);
  const bool may_be_moved = term.kind == Kind::carried || term.kind == Kind::literal ||
                            (is_scalar && (term.op == Op::select || term.op == Op::bitcast));
  return may_be_moved ? to_storage(value, store.dtype) : round_to_storage(value, store.dtype);
}

/// Whether all that becomes of `term` is to be rounded to a half type, perhaps as a factor in so
/// many products.
bool is_only_rounded(const Formula& formula, const Term& term, int products = 0) {
  const auto number = static_cast<int>(&term - formula.terms.data());
  return term.dtype != DType::f64 &&
         std::ranges::all_of(
             formula.stores,
             [&](const Store& store) { return store.term != number || is_half(store.dtype); }) &&
         std::ranges::all_of(
             formula.terms,
             [&](const Term& user) {
               return std::ranges::count(user.operands, number) == 0 ||
                      (user.kind == Kind::scalar && user.op == Op::cast && is_half(user.dtype)) ||
                      (user.kind == Kind::scalar && user.op == Op::multiply && products > 0 &&
                       is_only_rounded(formula, user, products - 1));
             }) &&
         !formula.stores.empty();
}

std::optional<Register> both(const std::optional<Register>& a, const std::optional<Register>& b) {
  if (a && b) return *a & *b;
  return a ? a : b;
}

/// Booleans and narrow integers accumulate in 32 bits, which is how a GPU shares them best.
Register widen(const Register& value) {
  return byte_width(value.dtype()) < 4 ? convert(value, DType::i32) : value;
}

/// The reductions, grouped so that each group needs only the results of earlier ones.
std::vector<std::vector<int>> reductions_by_sweep(const Formula& formula) {
  std::vector<std::vector<int>> sweeps;
  std::vector<std::size_t> needed(formula.terms.size());
  for (int i = 0; i < std::ssize(formula.terms); ++i) {
    for (const int operand : formula.terms[i].operands)
      needed[i] = std::max(needed[i], needed[operand]);
    if (formula.terms[i].kind != Kind::reduce) continue;
    sweeps.resize(std::max(sweeps.size(), needed[i] + 1));
    sweeps[needed[i]++].push_back(i);
  }
  return sweeps;
}

/// Adds to `known` what `root` needs that is the same all along the row, so that no sweep repeats
/// it.
void hoist(Builder& builder, const Formula& formula, const Point& row, int root,
           Evaluator::Known& known) {
  const auto moves = [&](const Size& size) { return formula.is_reduced(size); };
  std::vector<bool> along;
  for (const Term& term : formula.terms) {
    along.push_back(
        term.kind != Kind::reduce &&
        (moves(term.size) || std::ranges::any_of(term.guards, moves) ||
         std::ranges::any_of(term.operands, [&](int operand) { return along[operand]; })));
  }
  std::vector<bool> needed(along.size());
  needed[root] = true;
  Evaluator evaluator(builder, formula, row, known);
  for (int i = static_cast<int>(along.size()); i-- > 0;) {
    if (!needed[i]) continue;
    if (!along[i]) known[i] = evaluator.value(i);
    for (const int operand : formula.terms[i].operands)
      needed[operand] = needed[operand] || along[i];
  }
}

/// One step of a scan. Two registers are the parts of a complex number.
Registers advance_scan(Op op, const Registers& a, const Registers& b) {
  if (a.size() == 1) return {apply_scalar(op, {a[0], b[0]})};
  if (op == Op::add) return {a[0] + b[0], a[1] + b[1]};
  return {(a[0] * b[0]) - (a[1] * b[1]), (a[0] * b[1]) + (a[1] * b[0])};
}

/// One sweep that carries the state of a loop, which is stored at the end.
void emit_passes(Builder& builder, const Formula& formula, const Point& row,
                 const RowSchedule& schedule) {
  Evaluator::Known known;
  Fold fold;
  Evaluator before(builder, formula, row);
  for (const auto& [state, next] : formula.next_values) {
    hoist(builder, formula, row, next, known);
    fold.identity.push_back(before.value(formula.terms[state].operands[0]));
  }
  const auto with_state = [&](const Registers& state) {
    Evaluator::Known all = known;
    for (std::size_t i = 0; i < state.size(); ++i) all[formula.next_values[i].first] = state[i];
    return all;
  };
  fold.step = [&](const Point& point, Registers state) {
    Evaluator evaluator(builder, formula, point, with_state(state));
    for (std::size_t i = 0; i < state.size(); ++i)
      state[i] = splat(evaluator.value(formula.next_values[i].second), state[i].lanes());
    return state;
  };
  Evaluator after(builder, formula, row, with_state(schedule.sweep(fold)));
  emit_stores({&after, 1}, formula.stores);
}

/// One sweep that stores at every point, carrying the running result of a scan if there is one.
void emit_in_order(Builder& builder, const Formula& formula, const RowSchedule& schedule) {
  std::vector<int> parts;
  Fold fold;
  for (int i = 0; i < std::ssize(formula.terms); ++i) {
    const Term& term = formula.terms[i];
    if (term.kind != Kind::scan) continue;
    const Array identity = identity_of(parts.empty() ? term.op : Op::add, term.dtype);
    fold.identity.push_back(splat(literal(builder, identity), schedule.lanes));
    parts.push_back(i);
  }
  fold.step = [&](const Point& point, Registers so_far) {
    Evaluator::Known known;
    if (!parts.empty()) {
      Evaluator operands(builder, formula, point);
      const auto operand = [&](int which) {
        Registers found;
        for (const int i : parts) found.push_back(operands.value(formula.terms[i].operands[which]));
        return found;
      };
      const Term& scan = formula.terms[parts[0]];
      if (scan.operands.size() == 2) so_far = advance_scan(Op::multiply, so_far, operand(1));
      so_far = advance_scan(scan.op, so_far, operand(0));
      for (std::size_t i = 0; i < parts.size(); ++i) known[parts[i]] = so_far[i];
    }
    Evaluator evaluator(builder, formula, point, known);
    emit_stores({&evaluator, 1}, formula.stores);
    return so_far;
  };
  schedule.sweep(fold);
}

}  // namespace

Register literal(Builder& builder, const Array& value) {
  if (is_float8(value.dtype())) return literal(builder, Array(DType::u8, {}, value.bytes()));
  const DType dtype = compute_type(value.dtype());
  return is_float(dtype) ? builder.real(dtype, value.real(0))
                         : builder.integer(dtype, value.integer(0));
}

Point Point::with(const std::string& variable, const Register& value) const {
  Point moved = *this;
  moved.variables[variable] = value;
  return moved;
}

Point Point::at(const std::vector<Axis>& axes, const Register& flat) const {
  const Shape extents = extents_of(axes);
  const Size position = index_variable("flat", element_count(extents));
  const Shape index = unravel(position, extents);
  Point moved = *this;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    moved.variables[axes[i].variable] = flat.builder->size(index[i], {{name_of(position), flat}});
  }
  return moved;
}

Evaluator::Evaluator(Builder& builder, const Formula& formula, Point point, Known known)
    : builder_(builder), formula_(formula), point_(std::move(point)), known_(std::move(known)) {}

Register Evaluator::value(int term) {
  if (const auto found = known_.find(term); found != known_.end()) return found->second;
  const Register computed = compute(formula_.terms[term]);
  return known_[term] = computed;
}

Register Evaluator::compute(const Term& term) {
  switch (term.kind) {
    case Kind::literal: return literal(builder_, term.literal);
    case Kind::size: return convert(every_lane(term.size, DType::i64), term.dtype);
    case Kind::inside: return holds(term.guards).value_or(builder_.integer(DType::boolean, 1));
    case Kind::load:
      if (!term.operands.empty())
        return builder_.look_up(builder_.buffer(term.slot, term.dtype),
                                convert(value(term.operands[0]), DType::i32));
      return term.invariant ? invariant(term) : load(term.slot, term.dtype, term.size, term.guards);
    case Kind::position: return position(term);
    case Kind::narrowed: return value(term.operands[0]);
    case Kind::scalar: {
      if (const std::optional<Register> quick = code_shortcut(*this, formula_, term)) return *quick;
      Registers operands;
      for (const int operand : term.operands) {
        const Term& source = formula_.terms[operand];
        const bool absorbs = (term.op == Op::multiply || term.op == Op::divide) &&
                             source.kind == Kind::literal && is_float(source.dtype) &&
                             source.literal.real(0) == 0;
        const bool compares =
            info(term.op).compares || term.op == Op::minimum || term.op == Op::maximum;
        const bool is_wide_limit = compares && source.kind == Kind::literal &&
                                   is_integer(source.dtype) && byte_width(source.dtype) == 8;
        // Some drivers fold x * 0 to 0 whatever they are told, which loses a NaN. Mesa 22 wrongly
        // narrows the comparison of a widened integer with a number.
        operands.push_back(absorbs || is_wide_limit ? builder_.conceal(value(operand))
                                                    : value(operand));
      }
      if (term.op == Op::bitcast) {
        const Register stored = to_storage(operands[0], formula_.terms[term.operands[0]].dtype);
        return from_storage(stored.dtype() == storage_type(term.dtype)
                                ? stored
                                : bitcast(stored, storage_type(term.dtype)),
                            term.dtype);
      }
      if (term.op == Op::gelu && is_only_rounded(formula_, term))
        return gelu_for_halves(operands[0]);
      if (term.op == Op::sigmoid && is_only_rounded(formula_, term, 2))
        return sigmoid_for_halves(operands[0]);
      if (term.op != Op::cast) return apply_scalar(term.op, operands);
      return cast(operands[0], formula_.terms[term.operands[0]].dtype, term.dtype);
    }
    default: fail(ErrorCode::internal, "a schedule left out a reduction or a product");
  }
}

Register Evaluator::invariant(const Term& term) {
  // The numbers of a trace lie in one array, and like kernels read like stretches of it.
  int64_t first = term.size.is_constant() ? term.size.value() : 0;
  for (const Term& other : formula_.terms) {
    if (other.invariant && other.slot == term.slot && other.size.is_constant())
      first = std::min(first, other.size.value());
  }
  Pointer pointer = builder_.buffer(term.slot, storage_type(term.dtype));
  if (first != 0) pointer = builder_.offset(pointer, builder_.passed(first));
  return from_storage(
      builder_.load_invariant(builder_.offset(pointer, builder_.size(term.size - first))),
      term.dtype);
}

Register Evaluator::position(const Term& term) {
  const Register given = value(term.operands[0]);
  if (is_in_range(formula_, term.operands[0], term.size))
    return convert(given, builder_.index_type());
  const Register index = convert(given, DType::i64);
  const Register extent = builder_.size(term.size, {}, DType::i64);
  const Register wrapped = index + select(given < 0, extent, like(extent, 0));
  const Register valid = bitcast(wrapped, DType::u64) < bitcast(extent, DType::u64);
  Register failed = ~valid;
  if (const auto used = both(holds(term.guards), index.lanes() > 1 ? point_.mask : std::nullopt)) {
    failed = failed & *used;
  }
  builder_.if_then(fold_lanes(failed, maximum), [&] {
    const Pointer slots = builder_.buffer(Argument::checks, DType::i64);
    const Register lowest = builder_.integer(DType::i64, INT64_MIN);
    builder_.store(builder_.offset(slots, builder_.index(2 * term.slot)), like(index, 1));
    builder_.store(builder_.offset(slots, builder_.index((2 * term.slot) + 1)),
                   fold_lanes(select(failed, index, lowest), maximum));
  });
  return convert(select(valid, wrapped, like(index, -1)), builder_.index_type());
}

bool Evaluator::varies(const Size& size) const {
  return point_.lanes > 1 && formula_.varies(size, point_.lane);
}

Register Evaluator::first_lane(const Size& size, std::optional<DType> as) {
  for (const auto& [variable, term] : formula_.positions) {
    if (size.depends_on(variable)) point_.variables[variable] = value(term);
  }
  return builder_.size(size, point_.variables, as);
}

Register Evaluator::every_lane(const Size& size, std::optional<DType> as) {
  Variables variables = point_.variables;
  for (const auto& [variable, term] : formula_.positions) {
    if (size.depends_on(variable)) variables[variable] = value(term);
  }
  if (point_.lanes > 1 && size.depends_on(point_.lane)) {
    Register& lane = variables.at(point_.lane);
    lane = lane + lane_numbers(builder_, lane.dtype(), point_.lanes);
  }
  return builder_.size(size, variables, as);
}

std::optional<Register> Evaluator::holds(const Shape& guards) {
  std::optional<Register> all;
  // On a GPU a vector starts at a multiple of its length.
  const bool is_aligned = point_.lanes > 1 && dynamic_cast<CpuBuilder*>(&builder_) == nullptr;
  for (const Size& guard : guards) {
    const bool is_shared = (is_aligned && formula_.is_uniform(guard, point_.lane, point_.lanes)) ||
                           (point_.is_interior && formula_.is_linear(guard, point_.lane));
    all = both(all, -1 < (is_shared ? first_lane(guard) : every_lane(guard)));
  }
  return all;
}

Register Evaluator::load(int buffer, DType dtype, const Size& address, const Shape& guards) {
  if (is_quantized(dtype)) return decode(buffer, dtype, address, guards);
  const Pointer base = builder_.buffer(buffer, storage_type(dtype));
  const Register zero = builder_.real(is_float8(dtype) ? DType::u8 : compute_type(dtype), 0);
  std::optional<Register> valid = holds(guards);
  if (valid && valid->lanes() > 1 && !varies(address)) {
    const Register wanted = point_.mask ? *valid & *point_.mask : *valid;
    const auto read = [&] { return Registers{load(buffer, dtype, address, {})}; };
    return select(
        wanted,
        builder_.if_else(fold_lanes(wanted, maximum), read, [&] { return Registers{zero}; })[0],
        zero);
  }
  const int lanes = varies(address) ? point_.lanes : 1;
  const bool contiguous = lanes == 1 || formula_.is_contiguous(address, point_.lane);
  if (lanes > 1) valid = both(valid, point_.mask);

  auto* cpu = dynamic_cast<CpuBuilder*>(&builder_);
  if (!contiguous || (valid && valid->lanes() > 1)) {
    const Register mask = splat(valid.value_or(builder_.integer(DType::boolean, 1)), lanes);
    if (const std::optional<int> stride = short_stride(formula_, address, point_.lane))
      return from_storage(load_strided(*cpu, cpu->offset(base, first_lane(address)), *stride, mask),
                          dtype);
    return from_storage(contiguous ? cpu->load_masked(cpu->offset(base, first_lane(address)), mask)
                                   : cpu->gather(base, splat(every_lane(address), lanes), mask),
                        dtype);
  }
  const Register start = first_lane(address, builder_.address_type());
  const auto read = [&](const Register& at) {
    return from_storage(builder_.load(builder_.offset(base, at), lanes), dtype);
  };
  if (!valid) return read(start);
  // Without a branch a GPU keeps many loads in flight, and its buffers are never empty.
  if (!cpu) return select(*valid, read(select(*valid, start, like(start, 0))), zero);
  return builder_.if_else(
      *valid, [&] { return Registers{read(start)}; },
      [&] { return Registers{splat(zero, lanes)}; })[0];
}

Register Evaluator::decode(int buffer, DType dtype, const Size& address, const Shape& guards) {
  std::optional<Register> valid = holds(guards);
  const int lanes = varies(address) || (valid && valid->lanes() > 1) ? point_.lanes : 1;
  if (lanes > 1) valid = both(valid, point_.mask);
  const bool together = lanes >= 4 && (!valid || valid->lanes() == 1) &&
                        formula_.is_contiguous(address, point_.lane) &&
                        address.substitute(point_.lane, 0).divisible_by(4);
  const Register start = together ? first_lane(address) : every_lane(address);
  Registers values;
  for (int lane = 0; lane < lanes; lane += together ? 4 : 1) {
    const Register at = together ? start + lane : extract(start, lane);
    const auto read = [&] { return load_elements(buffer, dtype, at, together ? 4 : 1); };
    const auto zeros = [&] { return Registers(together ? 4 : 1, builder_.real(DType::f32, 0)); };
    std::ranges::copy(valid ? builder_.if_else(extract(*valid, lane), read, zeros) : read(),
                      std::back_inserter(values));
  }
  return assemble(values);
}

Register Evaluator::stored_value(const Store& store) {
  return to_storage_of(formula_, store, value(store.term));
}

void Evaluator::store(const Store& store) {
  if (const std::optional<Register> valid = holds(store.guards)) {
    Evaluator guarded = *this;
    const auto write = [&] {
      guarded.store({store.buffer, store.term, store.address, store.dtype});
    };
    if (valid->lanes() == 1) return builder_.if_then(*valid, write);
    guarded.point_.mask = both(valid, point_.mask);
    return write();
  }
  const Pointer base = builder_.buffer(store.buffer, storage_type(store.dtype));
  const int lanes = varies(store.address) ? point_.lanes : 1;
  const Register stored = splat(stored_value(store), lanes);
  auto* cpu = dynamic_cast<CpuBuilder*>(&builder_);
  if (lanes > 1 && !formula_.is_contiguous(store.address, point_.lane)) {
    const Register mask = point_.mask.value_or(splat(builder_.integer(DType::boolean, 1), lanes));
    if (const std::optional<int> stride = short_stride(formula_, store.address, point_.lane))
      return store_strided(*cpu, cpu->offset(base, first_lane(store.address)), *stride, stored,
                           mask);
    cpu->scatter(base, every_lane(store.address), stored, mask);
  } else if (lanes > 1 && point_.mask) {
    cpu->store_masked(cpu->offset(base, first_lane(store.address)), stored, *point_.mask);
  } else {
    builder_.store(builder_.offset(base, first_lane(store.address, builder_.address_type())),
                   stored);
  }
}

Registers Fold::loop(const Register& begin, const Register& end, int64_t stride, const Size& passes,
                     const Builder::LoopBody& body) const {
  constexpr int64_t block = 256;
  Builder& builder = *begin.builder;
  if (identity.empty() || !merge || provably_at_most(passes, block)) {
    return builder.loop(begin, end, stride, identity, body);
  }
  return builder.loop(begin, end, stride * block, identity,
                      [&](const Register& first, const Registers& so_far) {
                        const Register last = minimum(first + builder.index(stride * block), end);
                        return merge(so_far, builder.loop(first, last, stride, identity, body));
                      });
}

int count_reducing_sweeps(const Formula& formula) {
  return static_cast<int>(reductions_by_sweep(formula).size());
}

int emit_row(Builder& builder, const Formula& formula, const Point& row,
             const RowSchedule& schedule) {
  if (formula.sequential) {
    formula.next_values.empty() ? emit_in_order(builder, formula, schedule)
                                : emit_passes(builder, formula, row, schedule);
    return 1;
  }
  Evaluator::Known results;
  const std::vector<std::vector<int>> sweeps = reductions_by_sweep(formula);
  std::vector<Store> once;
  std::vector<Store> throughout;
  for (const Store& store : formula.stores) {
    (formula.is_reduced(store.address) ? throughout : once).push_back(store);
  }
  // What is only stored on its way into the reductions needs no sweep of its own.
  std::vector<Store> meanwhile;
  if (sweeps.size() == 1 && std::ranges::all_of(throughout, [&](const Store& store) {
        return store.term < sweeps[0].front();
      })) {
    meanwhile.swap(throughout);
  }
  for (const std::vector<int>& reductions : sweeps) {
    Fold fold;
    for (const int i : reductions) {
      const Term& term = formula.terms[i];
      hoist(builder, formula, row, term.operands[0], results);
      fold.identity.push_back(
          splat(widen(literal(builder, identity_of(term.op, term.dtype))), schedule.lanes));
    }
    fold.merge = [&](Registers a, const Registers& b) {
      for (std::size_t i = 0; i < a.size(); ++i)
        a[i] = apply_scalar(formula.terms[reductions[i]].op, {a[i], b[i]});
      return a;
    };
    fold.step = [&](const Point& point, const Registers& so_far) {
      Evaluator evaluator(builder, formula, point, results);
      Registers next;
      for (std::size_t i = 0; i < reductions.size(); ++i) {
        const Register element = widen(evaluator.value(formula.terms[reductions[i]].operands[0]));
        next.push_back(point.mask ? select(*point.mask, element, fold.identity[i]) : element);
      }
      emit_stores({&evaluator, 1}, meanwhile);
      return fold.merge(so_far, next);
    };
    const Registers partial = schedule.sweep(fold);
    for (std::size_t i = 0; i < reductions.size(); ++i) {
      const Term& term = formula.terms[reductions[i]];
      results[reductions[i]] =
          convert(schedule.finish(term.op, partial[i]), compute_type(term.dtype));
    }
  }

  const auto write = [&](std::span<const Point> points, const std::vector<Store>& stores) {
    std::vector<Evaluator> evaluators;
    for (const Point& point : points) evaluators.emplace_back(builder, formula, point, results);
    emit_stores(evaluators, stores);
    return Registers{};
  };
  write({&row, 1}, once);
  if (!throughout.empty()) {
    for (const Store& store : throughout) hoist(builder, formula, row, store.term, results);
    schedule.sweep(
        {.step = [&](const Point& point,
                     const Registers&) { return write({&point, 1}, throughout); },
         .steps_together = [&](std::span<const Point> points) { write(points, throughout); }});
  }
  return static_cast<int>(sweeps.size()) + 1;
}

void emit_stores(std::span<Evaluator> points, std::span<const Store> stores) {
  for (Evaluator& point : points) {
    for (const Store& store : stores) point.value(store.term);
  }
  for (Evaluator& point : points) {
    for (const Store& store : stores) point.store(store);
  }
}

bool is_worth_unrolling(const std::vector<Axis>& axes) {
  const Size count = element_count(extents_of(axes));
  return is_static(extents_of(axes)) && count.value() > 0 && count.value() <= 16;
}

Registers unroll(Builder& builder, const Point& row, const std::vector<Axis>& axes,
                 const Fold& fold) {
  const Extents extents = evaluate(extents_of(axes));
  Extents index(axes.size());
  Registers so_far = fold.identity;
  do {
    Point point = row;
    for (std::size_t i = 0; i < axes.size(); ++i)
      point.variables[axes[i].variable] = builder.index(index[i]);
    so_far = fold.step(point, so_far);
  } while (advance(index, extents));
  return so_far;
}

}  // namespace turnout::kernels
