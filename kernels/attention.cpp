#include "kernels/attention.h"

#include <numbers>

#include "ir/builder.h"
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"

namespace turnout::kernels {
namespace {

using enum Attention::Operand;
using Result = Attention::Result;
using Kind = Term::Kind;

Element number(const Size& size) {
  return {{.terms = {{.kind = Kind::size, .dtype = DType::i64, .size = size}}}};
}

Register clamp(const Register& x, const Register& highest) {
  return maximum(minimum(x, highest), like(x, 0));
}

/// An i64 as an index, or the nearest one. What follows is then cheap on a GPU.
Register narrow(const Register& x) {
  if (x.builder->index_type() == DType::i64) return x;
  const Register low = convert(x, DType::i32);
  const Register high = convert(x >> 32, DType::i32);
  return select(equal(high, low >> 31), low, (high >> 31) ^ like(low, INT32_MAX));
}

Register times(const Register& x, double factor) { return factor == 1 ? x : x * factor; }

/// What to subtract from logits, such that a row that sees nothing gets no NaN.
Register as_shift(const Register& top) { return select(equal(top, -INFINITY), like(top, 0), top); }

Register exp_in_units(const Register& x, double unit) {
  if (x.builder->has_rough_exp2()) return x.builder->native_exp2(x * (unit * std::numbers::log2e));
  // A CPU multiplies a subnormal weight many times as slowly, and masks of -100 make many.
  constexpr double least_normal = -87.3;
  const Register power = times(x, unit);
  return exp(select(power < least_normal, like(power, -INFINITY), power));
}

/// e^(logit - top - rest). The comparison keeps a driver from fusing the logit's last product into
/// the subtraction: a large logit cancels only if it is rounded as the top was.
Register weight_of(const Register& logit, const Register& top, const Register& rest) {
  Builder& builder = *logit.builder;
  const Register gap = top + builder.larger(-logit, -top);
  if (!builder.has_rough_exp2()) return exp(-gap - rest);
  return builder.native_exp2(
      fma(gap, like(gap, -std::numbers::log2e), rest * -std::numbers::log2e));
}

void write(const Store& store, const Point& point, const Register& value) {
  const Formula formula{.terms = {{Kind::product, DType::f32}}};
  Evaluator(*value.builder, formula, point, {{0, value}}).store(store);
}

}  // namespace

namespace running {

Register larger(const Register& a, const Register& b) { return a.builder->larger(a, b); }

Register power(const Register& logit, const Register& top, double unit) {
  return exp_in_units(logit - as_shift(top), unit);
}

Register add_weighted(const Register& sum, const Register& weight, const Register& x) {
  return select(equal(weight, 0), sum, fma(weight, x, sum));
}

Register faded(const Register& sum, const Register& fade) {
  return select(equal(fade, 0), like(sum, 0), sum * fade);
}

}  // namespace running

Register has_nan(Registers values) {
  for (std::size_t i = 0; i + 1 < values.size(); i += 2)
    values.push_back(values[i] + values[i + 1]);
  return is_nan(values.back());
}

Size attention_operations(const Attention& a, std::size_t results) {
  Size seen = a.keys;
  if (a.left >= 0 && a.right >= 0) seen = min(seen, a.left + a.right + 1);
  Size pairs = a.queries * seen;
  if (a.left < 0 && a.right >= 0)
    pairs = pairs - floor_divide(min(a.queries, a.keys) * min(a.queries, a.keys), 2);
  int64_t width = a.width + (a.gives == Result::logsumexp ? 0 : a.value_width);
  if (a.gives == Result::query_gradient || a.gives == Result::key_gradient) width += a.width;
  if (results > 1 && a.is_gradient()) width += a.value_width;
  if (results > 2) width += (2 * a.width) + a.value_width;
  return 2 * a.samples * a.heads() * pairs * width;
}

AttentionForm::AttentionForm(const Request& request, std::optional<int> only)
    : sizes(request.body, request.body.node(request.body.outputs()[only.value_or(0)].value)),
      batches(sizes.samples * sizes.shared_heads),
      rows(rows_are_queries() ? sizes.queries * sizes.group : sizes.keys),
      columns(rows_are_queries() ? sizes.keys : sizes.queries * sizes.group),
      batch(index_variable("batch", batches)),
      row(index_variable("row", rows)),
      column(index_variable("column", columns)),
      feature(index_variable("feature", std::max({sizes.width, sizes.value_width, int64_t{2}}))) {
  if (!sizes.is_tiled()) fail(ErrorCode::unsupported, "no kernel tiles this attention");
  const Shape outer = unravel(batch, Shape{sizes.samples, sizes.shared_heads});
  const Shape inner = unravel(rows_are_queries() ? row : column, Shape{sizes.queries, sizes.group});
  const Size& sample = outer[0];
  const Size head = outer[1] * sizes.group + inner[1];
  const Size& key_index = rows_are_queries() ? column : row;
  const Shape of_query = {sample, inner[0], head, feature};
  const Shape of_key = {sample, key_index, outer[1], feature};
  const Shape of_sums = {sample, inner[0], head};
  const std::vector<Shape> indices = {
      of_query, of_key,   of_key,   {sample, head, inner[0], key_index},      {sample, head},
      {sample}, {sample}, of_query, sizes.has_two_terms ? of_query : of_sums, of_sums};
  const Node& node = *find_attention(request.body);
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    operands_[static_cast<Attention::Operand>(i)] =
        lower_element(request.body, node.inputs[i], indices[i]);
  for (const Attention::Operand operand : {key, value}) name_pages(operands_.at(operand).formula);
  query_number_ = number(inner[0]);
  key_number_ = number(key_index);

  const auto vectors = [&](Attention::Operand operand) {
    return Vectors{operands_.at(operand), operand <= key ? sizes.width : sizes.value_width};
  };
  const auto add_product = [&](Attention::Operand own, Attention::Operand other) {
    if (!rows_are_queries()) std::swap(own, other);
    products.push_back({vectors(own), vectors(other)});
  };
  add_product(query, key);
  if (sizes.gives == Result::query_gradient || sizes.gives == Result::key_gradient) {
    add_product(cotangent, value);
    mixed = products[0].of_column;
  } else {
    mixed = vectors(sizes.is_gradient() ? cotangent : value);
  }
  for (int i = 0; i < std::ssize(request.body.outputs()); ++i) {
    if (only ? i != *only : i == query_output) continue;
    const auto& [dtype, shape] = request.body.type(request.body.outputs()[i].value);
    stores_two_terms_ = shape.size() != of_sums.size();
    const Shape& index =
        shape.size() == of_sums.size() ? of_sums : (rows_are_queries() ? of_query : of_key);
    results_.push_back({static_cast<int>(request.body.inputs().size()) + i, 0,
                        dot(index, dense_strides(shape)), dtype});
  }
}

/// The indices have been checked (passes/picks.h). As variables of the point they leave plain
/// loads, for which every schedule has its fast way.
void AttentionForm::name_pages(Formula& formula) {
  for (const auto& [position, number] : std::exchange(formula.positions, {})) {
    const Term picking = formula.terms[number];
    const Term& load = formula.terms[picking.operands[0]];
    const Size page = index_variable(fmt::format("page{}", pages_.size()), picking.size);
    if (page != 0) pages_[name_of(page)] = load;
    for (Term& term : formula.terms) {
      std::erase_if(term.guards, [&](const Size& guard) { return guard.depends_on(position); });
      term.size = term.size.substitute(position, page);
    }
  }
}

Point AttentionForm::at_column(const Point& point, const Register& at) const {
  Point moved = point.with(name_of(column), at);
  if (pages_.empty()) return moved;
  Builder& builder = *at.builder;
  const Point inside = point.with(name_of(column), clamp(at, builder.size(columns - 1)));
  for (const auto& [variable, load] : pages_) {
    const Pointer entry = builder.offset(builder.buffer(load.slot, DType::i64),
                                         builder.size(load.size, inside.variables));
    moved.variables[variable] = convert(builder.load_invariant(entry), builder.index_type());
  }
  return moved;
}

bool AttentionForm::rows_are_queries() const {
  return sizes.gives != Result::key_gradient && sizes.gives != Result::value_gradient;
}

std::vector<const AttentionForm::Vectors*> AttentionForm::by_column() const {
  std::vector<const Vectors*> all;
  for (const Product& product : products) all.push_back(&product.of_column);
  if (all.size() == 1 && mixes()) all.push_back(&mixed);
  return all;
}

Register AttentionForm::Range::holds(const Register& column) const {
  return (begin <= column) & (column < end);
}

Point AttentionForm::at_row(const Register& at_batch, const Register& at_row) const {
  return Point{}.with(name_of(batch), at_batch).with(name_of(row), at_row);
}

AttentionForm::Range AttentionForm::visible(Builder& builder, const Point& point) const {
  const auto wide = [&](const Size& size) { return builder.size(size, {}, DType::i64); };
  const Register offset = value_at(builder, operands_.at(offsets), point);
  const Register length = existing_keys(builder, point);
  const Register zero = builder.index(0);
  if (rows_are_queries()) {
    const Register position = offset + value_at(builder, query_number_, point);
    return {sizes.left < 0 ? zero : clamp(narrow(position - wide(sizes.left)), length),
            sizes.right < 0 ? length : clamp(narrow(position + wide(sizes.right + 1)), length)};
  }
  const Register number = value_at(builder, key_number_, point);
  const Register count = builder.size(sizes.queries);
  const Register first =
      sizes.right < 0 ? zero : clamp(narrow(number - offset - wide(sizes.right)), count);
  const Register end =
      sizes.left < 0 ? count : clamp(narrow(number - offset + wide(sizes.left + 1)), count);
  const Register exists = clamp(length - convert(number, length.dtype()), builder.index(1));
  return {first * builder.index(sizes.group), end * exists * builder.index(sizes.group)};
}

Register AttentionForm::existing_keys(Builder& builder, const Point& point) const {
  return clamp(narrow(value_at(builder, operands_.at(lengths), point)), builder.size(sizes.keys));
}

// Both ends of the range grow with the row, except that a key beyond the length sees nothing.
AttentionForm::Range AttentionForm::seen_by_any(const Register& at_batch, const Register& first,
                                                const Register& last) const {
  Builder& builder = *first.builder;
  const Range of_first = visible(builder, at_row(at_batch, first));
  if (rows_are_queries()) return {of_first.begin, visible(builder, at_row(at_batch, last)).end};
  const Register existing = clamp(existing_keys(builder, at_row(at_batch, first)) - 1, last);
  return {of_first.begin, visible(builder, at_row(at_batch, maximum(existing, first))).end};
}

AttentionForm::Range AttentionForm::seen_by_all(const Register& at_batch, const Register& first,
                                                const Register& last) const {
  const Range of_first = visible(*first.builder, at_row(at_batch, first));
  const Range of_last = visible(*first.builder, at_row(at_batch, last));
  return {of_last.begin, minimum(of_first.end, of_last.end)};
}

AttentionForm::Range AttentionForm::share(const Range& range, const Register& part,
                                          const Register& parts, int step) {
  const Register length = maximum(range.end - range.begin, like(part, 0));
  const Register each = divide_natural(length + parts * step - 1, parts * step) * step;
  const Register begin = range.begin + part * each;
  return {begin, minimum(begin + each, range.end)};
}

Registers AttentionForm::statistics(Builder& builder, const Point& point) const {
  if (!sizes.is_gradient()) return {};
  const auto term = [&](int which) {
    return as_shift(
        value_at(builder, operands_.at(logsumexp), at_feature(point, builder.index(which))));
  };
  Registers found = {term(0), sizes.has_two_terms ? term(1) : builder.real(DType::f32, 0)};
  if (products.size() > 1)
    found.push_back(value_at(builder, operands_.at(agreement), point) * -sizes.scale);
  return found;
}

AttentionForm::Query AttentionForm::query_at(Builder& builder, const Point& point,
                                             const Registers& given) const {
  const auto read = [&](Attention::Operand operand) {
    return value_at(builder, operands_.at(operand), point);
  };
  Query found;
  if (!operands_.at(slopes).is_always(0)) {
    found.position = read(offsets) + value_at(builder, query_number_, point);
    found.slope = read(slopes);
  }
  found.statistics = given.empty() ? statistics(builder, point) : given;
  return found;
}

AttentionForm::Row AttentionForm::describe(Builder& builder, const Point& point) const {
  return {point, visible(builder, point), rows_are_queries() ? query_at(builder, point) : Query{}};
}

bool AttentionForm::has_bias() const {
  const Element& added = operands_.at(bias);
  return added.formula.terms[added.term].dtype != DType::boolean || !added.is_always(1);
}

double AttentionForm::natural_unit() const {
  const Element& added = operands_.at(bias);
  const bool is_only_scaled = sizes.softcap == 0 && operands_.at(slopes).is_always(0) &&
                              added.formula.terms[added.term].dtype == DType::boolean;
  // Beyond these, the difference of two products could overflow where that of the logits does not.
  const bool is_ordinary = sizes.scale >= 0x1p-16 && sizes.scale <= 1;
  return is_only_scaled && is_ordinary && !sizes.is_gradient() ? sizes.scale : 1;
}

Registers AttentionForm::scores(const Row& own, const Point& point, const Registers& sums,
                                const std::optional<Register>& is_visible, double unit,
                                const Registers& given) const {
  Builder& builder = *sums[0].builder;
  const Query asking = rows_are_queries() ? own.query : query_at(builder, point, given);
  const Register hidden = like(sums[0], -INFINITY);
  Register logit = times(sums[0], sizes.scale / unit);
  std::optional<Register> steepness;
  if (sizes.softcap > 0) {
    const Register share = tanh(logit * (1 / sizes.softcap));
    logit = share * sizes.softcap;
    steepness = 1 - share * share;
  }
  if (!operands_.at(slopes).is_always(0)) {
    const Register ahead = value_at(builder, key_number_, point) - asking.position;
    logit = logit - asking.slope * abs(convert(ahead, DType::f32));
  }
  const Element& added = operands_.at(bias);
  const auto read_bias = [&] { return own.bias ? *own.bias : value_at(builder, added, point); };
  if (added.formula.terms[added.term].dtype == DType::boolean) {
    if (!added.is_always(1)) logit = select(convert(read_bias(), DType::boolean), logit, hidden);
  } else {
    const Register term = read_bias();
    logit = sizes.strict ? logit + term : select(equal(term, -INFINITY), hidden, logit + term);
  }
  if (is_visible) logit = select(*is_visible, logit, hidden);
  if (!sizes.is_gradient()) return {logit};
  const bool may_be_hidden = is_visible || has_bias();
  Register weight = weight_of(logit, asking.statistics[0], asking.statistics[1]);
  if (may_be_hidden) weight = select(equal(logit, hidden), like(weight, 0), weight);
  if (products.size() == 1) return {weight};
  Register change = weight * fma(sums[1], like(sums[1], sizes.scale), asking.statistics[2]);
  if (steepness) change = change * *steepness;
  // A hidden key's value may be anything.
  if (may_be_hidden) change = select(equal(weight, 0), weight, change);
  return has_companion() ? Registers{change, weight} : Registers{change};
}

Register AttentionForm::blind_result(Builder& builder) const {
  Register zero = builder.real(DType::f32, 0);
  if (!sizes.strict) return zero;
  return select(equal(builder.size(sizes.keys), 0), zero, like(zero, NAN));
}

Register AttentionForm::normalizer(const Register& total) const {
  return select(equal(total, 0), blind_result(*total.builder), like(total, 1) / total);
}

void AttentionForm::store(const Point& point, const Register& value, int result) const {
  write(results_[result], point, value);
}

void AttentionForm::store_logsumexp(const Point& point, const Register& top,
                                    const Register& total) const {
  if (sizes.is_gradient() || (mixes() && !has_companion())) return;
  const Registers terms = {top, log(total)};
  if (!stores_two_terms_) return write(results_.back(), point, terms[0] + terms[1]);
  for (const int i : {0, 1})
    write(results_.back(), at_feature(point, top.builder->index(i)), terms[i]);
}

Element AttentionForm::stored() const {
  return Element::loaded(results_[0].buffer, results_[0].dtype, results_[0].address);
}

Size AttentionForm::part_address(const Size& part, const Size& parts, PartHolds what) const {
  const Size line = (part * batches + batch) * rows + row;
  if (what == PartHolds::sums) return line * mixed.width + feature;
  return parts * batches * rows * (mixed.width + (what == PartHolds::total ? 1 : 0)) + line;
}

void AttentionForm::store_by_parts(const Point& point, const Register& at_part, const Size& parts,
                                   const Register& top, const Register& total,
                                   const std::function<void(const Write&)>& sums) const {
  const Size part = index_variable("part", parts);
  const auto store_part = [&](const Point& at, const Register& value, PartHolds what) {
    write({Argument::scratch, 0, part_address(part, parts, what), DType::f32},
          at.with(name_of(part), at_part), value);
  };
  const auto whole = [&] {
    sums([&](const Point& at, const Register& sum) { store(at, sum * normalizer(total)); });
    return Registers{};
  };
  const auto split = [&] {
    store_part(point, top, PartHolds::top);
    store_part(point, total, PartHolds::total);
    sums([&](const Point& at, const Register& sum) { store_part(at, sum, PartHolds::sums); });
    return Registers{};
  };
  if (parts.is_constant()) {
    parts == 1 ? whole() : split();
  } else {
    top.builder->if_else(equal(top.builder->size(parts), 1), whole, split);
  }
}

Formula AttentionForm::sum_parts(const Axis& part, const Size& address) const {
  Formula formula{.axes = {{name_of(batch), batches},
                           {name_of(row), rows},
                           {name_of(feature), mixed.width},
                           part},
                  .terms = {{.kind = Kind::load,
                             .dtype = DType::f32,
                             .size = address,
                             .slot = Argument::scratch}},
                  .stores = {results_[0]},
                  .operations = part.extent * batches * rows * mixed.width};
  std::erase_if(formula.axes, [](const Axis& axis) { return axis.variable.empty(); });
  if (!part.variable.empty()) formula.terms.push_back({Kind::reduce, DType::f32, Op::add, {0}});
  formula.stores[0].term = static_cast<int>(formula.terms.size()) - 1;
  return formula;
}

Formula AttentionForm::join_parts(const Size& parts) const {
  const Size part = index_variable("part", parts);
  Formula formula{.axes = {{name_of(batch), batches},
                           {name_of(row), rows},
                           {name_of(feature), mixed.width},
                           {name_of(part), parts, true}},
                  .operations = 20 * parts * batches * rows * mixed.width};
  std::erase_if(formula.axes, [](const Axis& axis) { return axis.variable.empty(); });
  const auto add = [&](Term term) {
    formula.terms.push_back(std::move(term));
    return static_cast<int>(formula.terms.size()) - 1;
  };
  const auto load = [&](PartHolds what) {
    return add({.kind = Kind::load,
                .dtype = DType::f32,
                .size = part_address(part, parts, what),
                .slot = Argument::scratch});
  };
  const auto number = [&](double value) {
    return add({.kind = Kind::literal,
                .dtype = DType::f32,
                .literal = Array::of_reals(DType::f32, {}, {value})});
  };
  const auto scalar = [&](Op op, std::vector<int> operands) {
    return add({Kind::scalar, DType::f32, op, std::move(operands)});
  };
  const auto over_parts = [&](Op op, int term) {
    return add({Kind::reduce, DType::f32, op, {term}});
  };
  // The two bounds only matter where no part has seen anything, and give the blind result.
  const int tops = load(PartHolds::top);
  const int top = scalar(
      Op::maximum, {over_parts(Op::maximum, tops), number(std::numeric_limits<float>::lowest())});
  const int fade = scalar(Op::exp, {scalar(Op::subtract, {tops, top})});
  const int least_total = add({.kind = Kind::size,
                               .dtype = DType::i64,
                               .size = sizes.strict ? 1 - is_positive(sizes.keys) : 1});
  const int total = scalar(
      Op::maximum, {over_parts(Op::add, scalar(Op::multiply, {fade, load(PartHolds::total)})),
                    scalar(Op::cast, {least_total})});
  const int is_hidden = add({Kind::scalar, DType::boolean, Op::equal, {fade, number(0)}});
  const int weighted = over_parts(
      Op::add,
      scalar(Op::select, {is_hidden, fade, scalar(Op::multiply, {fade, load(PartHolds::sums)})}));
  formula.stores = {results_[0]};
  formula.stores[0].term = scalar(Op::divide, {weighted, total});
  return formula;
}

}  // namespace turnout::kernels
