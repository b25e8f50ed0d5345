#include "formats/onnx/arrays/ordering.h"

#include <cstdint>

#include "ir/control.h"
#include "passes/sorting.h"

namespace turnout::onnx {
namespace {

constexpr int64_t position_bits = 32;
constexpr int64_t positions_end = int64_t{1} << position_bits;

Term sort_keys(const Term& x, bool descending) {
  return descending ? ordinals(x).map(Op::bitwise_not) : ordinals(x);
}

/// The `count` least tags, by one reduction each.
Term select_tags(const Term& tags, int64_t count) {
  GraphBuilder& builder = tags.builder();
  const auto least_from = [](const Term& all, const Term& bound) {
    const Term rest = choose(all >= bound, all, INT64_MAX);
    return all.like(all.builder().reduce(Op::minimum, rest, {-1}));
  };
  const Term least = tags.like(builder.reduce(Op::minimum, tags, {-1}));
  constexpr int64_t most_unrolled = 8;  // these fuse into one kernel
  if (count <= most_unrolled) {
    Values found = {least};
    while (std::ssize(found) < count)
      found.push_back(least_from(tags, tags.like(found.back()) + 1));
    return tags.like(builder.concat(found, -1));
  }
  const Values results = add_for(builder, {count, {least}, {}, {tags}},
                                 [&](GraphBuilder& b, const Values& in) -> Values {
                                   b.set_name(builder.name());
                                   const Term last(b, in[0]);
                                   return {least_from({b, in[1]}, last + 1), last.at(-1, 0)};
                                 });
  return tags.like(results[1]).move_axis(0, -1);
}

}  // namespace

Term partition_order(const Term& mask) {
  const Term ones = mask.cast(DType::i64);
  const Term so_far = ones.scan(Op::add, -1);
  const Term total = ones.reduce_away(Op::add, {-1}).extended();
  const Term position = Term::iota(mask.builder(), mask.extent(-1));
  const Term destination = choose(mask, so_far - 1, total + position - so_far);
  return scatter_unique(position.like(0).broadcast_to(mask.shape()), position,
                        indices_along(destination, -1));
}

Term true_positions(const Term& mask) {
  const Term order = partition_order(mask);
  return order.slice(0, 0, largest_size(mask.cast(DType::i64).reduce_away(Op::add, {0})));
}

Term ordinals(const Term& x) {
  if (x.dtype() == DType::u64) return x.cast(DType::i64).map(Op::bitwise_xor, INT64_MIN);
  if (x.dtype() == DType::u32) return x.cast(DType::i64) + INT32_MIN;
  if (!is_float(x.dtype())) return x.cast(DType::i64);
  const Term wide = x.widened();
  const bool is_long = x.dtype() == DType::f64;
  const int64_t largest = is_long ? INT64_MAX : INT32_MAX;
  const Term bits = x.like(
      x.builder().add(Op::bitcast, {wide}, {}, {{is_long ? DType::i64 : DType::i32, x.shape()}}));
  const Term number = choose(bits >= 0, bits, -bits.map(Op::bitwise_and, largest));
  return choose(wide.equals(wide), number, largest).cast(DType::i64);
}

Term tagged(const Term& narrow_ordinals) {
  GraphBuilder& builder = narrow_ordinals.builder();
  const Size length = narrow_ordinals.extent(-1);
  builder.graph().require({max(length - (positions_end - 1), 0),
                           fmt::format("'{}': cannot sort {{}} elements", builder.name()),
                           {length}});
  return narrow_ordinals.map(Op::shift_left, position_bits) + Term::iota(builder, length);
}

Term position_of_tag(const Term& tag) { return tag.map(Op::bitwise_and, positions_end - 1); }

Term sorted_order(const Term& x, bool descending) {
  return x.like(turnout::sorted_order(x.builder(), x, descending));
}

Term leading_order(const Term& x, const Size& count, bool descending) {
  constexpr int64_t most_selected =
      16;  // beyond that, a reduction for each costs more than sorting
  if (byte_width(x.dtype()) < 8 && count.is_constant() && count.value() > 0 &&
      count.value() <= most_selected)
    return position_of_tag(select_tags(tagged(sort_keys(x, descending)), count.value()));
  return sorted_order(x, descending).slice(-1, 0, count);
}

Term take_along(const Term& x, const Term& positions) {
  return x.gather(indices_along(positions, -1));
}

}  // namespace turnout::onnx
