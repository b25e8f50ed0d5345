// Every node goes through `Simplifier::add`, and so does every node that a rule makes. Operands are
// therefore simple already, and one walk over the graph suffices. No rule changes which results
// are NaN or infinite: x * 0 stays, and so does a cast there and back.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/required.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

using Match = std::optional<Value>;

template <typename List>
List reordered(const List& list, const Extents& axes) {
  List result;
  for (const int64_t axis : axes) result.push_back(list[axis]);
  return result;
}

Extents inverse(const Extents& axes) {
  Extents result(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) result[axes[i]] = static_cast<int64_t>(i);
  return result;
}

/// The permutation `axes`, with `length` axes in place of the `count` from `first` on. Those must
/// stay together and in order.
std::optional<Extents> with_run(const Extents& axes, int64_t first, int64_t count, int64_t length) {
  if (count == 0) return std::nullopt;
  const int64_t start = axes[first];
  Extents result;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (i < first || i >= first + count) {
      result.push_back(axes[i] + (axes[i] > start ? length - count : 0));
    } else if (axes[i] != start + i - first) {
      return std::nullopt;
    }
    for (int64_t j = 0; i == first && j < length; ++j) result.push_back(start + j);
  }
  return result;
}

bool all_are(const Shape& sizes, int64_t value) {
  return std::ranges::all_of(sizes, [&](const Size& size) { return size == value; });
}

class Simplifier {
 public:
  Simplifier(Graph& graph, std::string name) : graph_(graph), name_(std::move(name)) {}

  /// What replaces `node`, which has its types.
  Match simplified(const Node& node) {
    if (node.inputs.empty() || info(node.op).op_class >= OpClass::control) return std::nullopt;
    if (does_nothing(node)) return node.inputs[0];
    for (const auto rule : {&Simplifier::empty, &Simplifier::merge_views, &Simplifier::arithmetic,
                            &Simplifier::contraction, &Simplifier::sink_broadcast,
                            &Simplifier::sink_permute, &Simplifier::index_before_permute,
                            &Simplifier::sink_reshape, &Simplifier::join_product}) {
      if (const Match simpler = (this->*rule)(node)) return simpler;
    }
    return std::nullopt;
  }

 private:
  Value add(const Node& node) {
    const Match simpler = simplified(node);
    return simpler ? *simpler : graph_.add(node);
  }

  // Copies, since adding a node invalidates references.
  Node at(Value value) const { return graph_.node(value); }
  Op op_of(Value value) const { return graph_.node(value).op; }
  Value source(Value value) const { return graph_.node(value).inputs[0]; }
  Shape shape(Value value) const { return graph_.type(value).shape; }

  bool repeats_one_number(Value x) const {
    return op_of(x) == Op::broadcast && element_count(shape(source(x))) == 1;
  }

  Value make(Op op, Values inputs, Shape result, Attributes attributes = {}) {
    const DType dtype = graph_.type(inputs[0]).dtype;
    return add({op, std::move(inputs), std::move(attributes), {{dtype, std::move(result)}}, name_});
  }
  Value permute(Value x, const Extents& axes) {
    return make(Op::permute, {x}, reordered(shape(x), axes), op::Permute{axes});
  }
  Value fill(const Array& element, const Shape& result) {
    const Value one = graph_.add(
        {Op::constant,
         {},
         op::Constant{Array(element.dtype(), Extents(result.size(), 1), element.bytes())},
         {},
         name_});
    return shape(one) == result
               ? one
               : graph_.add({Op::broadcast, {one}, {}, {{element.dtype(), result}}, name_});
  }
  /// `node` on other operands, with the result in another shape.
  Value remake(Node node, Values inputs, Shape result) {
    node.inputs = std::move(inputs);
    node.types[0].shape = std::move(result);
    return add(node);
  }

  bool does_nothing(const Node& node) const {
    if (node.inputs.size() != 1 || graph_.type(node.inputs[0]) != node.type()) return false;
    switch (node.op) {
      case Op::reshape:
      case Op::broadcast:
      case Op::cast:
      case Op::concat:
      case Op::pad:
      case Op::reduce: return true;
      case Op::permute: return std::ranges::is_sorted(node.axes());
      case Op::slice:
        return all_are(node.as<op::Slice>().starts, 0) && all_are(node.as<op::Slice>().steps, 1);
      default: return false;
    }
  }

  /// No kernel has to cope with a size that is known to be zero.
  Match empty(const Node& node) {
    const auto& [dtype, result] = node.type();
    if (is_quantized(dtype) || node.op == Op::bind) return {};
    if (element_count(result) == 0) return fill(identity_of(Op::add, dtype), result);
    if (element_count(shape(node.inputs[0])) != 0) return {};
    if (node.op == Op::reduce) return fill(identity_of(required(node.combine()), dtype), result);
    return node.op == Op::matmul ? Match(fill(identity_of(Op::add, dtype), result)) : Match();
  }

  Match merge_views(const Node& node) {
    if (!is_view(node.op)) return {};
    const Value x = node.inputs[0];
    const Shape& result = node.type().shape;
    if (const std::optional<Array> element = splat(graph_, x)) return fill(*element, result);
    if (op_of(x) == node.op && (node.op == Op::reshape || node.op == Op::broadcast)) {
      return make(node.op, {source(x)}, result);
    }
    if (node.op == Op::reshape && repeats_one_number(x)) {
      const Value one = make(Op::reshape, {source(x)}, Shape(result.size(), 1));
      return make(Op::broadcast, {one}, result);
    }
    if (node.op == Op::reshape) return unflattens_pixels(x, result);
    if (node.op == Op::slice) return within_part(node);
    if (node.op != Op::permute) return {};
    const Extents& axes = node.axes();
    if (op_of(x) == Op::permute) return permute(source(x), reordered(at(x).axes(), axes));
    if (op_of(x) == Op::broadcast) return make(Op::broadcast, {permute(source(x), axes)}, result);
    Extents moved = axes;
    std::erase_if(moved, [&](int64_t axis) { return graph_.type(x).shape[axis] == 1; });
    if (std::ranges::is_sorted(moved)) return make(Op::reshape, {x}, result);
    return undoes_permute(x, axes);
  }

  /// A slice of a concat that lies within one of its parts. A part that is computed would have to
  /// be stored twice.
  Match within_part(Node slice) {
    if (op_of(slice.inputs[0]) != Op::concat) return {};
    const Node concat = at(slice.inputs[0]);
    const int64_t axis = concat.axis();
    Size& first = slice.as<op::Slice>().starts[axis];
    const Size span = (slice.type().shape[axis] - 1) * slice.as<op::Slice>().steps[axis];
    for (const Value part : concat.inputs) {
      const Size extent = shape(part)[axis];
      const auto is_inside = [&](const Size& place) {
        return provably_at_most(0, place) && provably_at_most(place + 1, extent);
      };
      if (is_view(op_of(part)) && is_inside(first) && is_inside(first + span))
        return remake(slice, {part}, slice.type().shape);
      first = first - extent;
    }
    return {};
  }

  /// A sequence that becomes an image again takes its transpose along, so that the channels stay
  /// last.
  Match unflattens_pixels(Value x, const Shape& result) {
    if (op_of(x) != Op::permute || at(x).axes() != Extents{0, 2, 1} || result.size() != 4 ||
        result[0] != shape(x)[0] || result[1] != shape(x)[1] || result[2] == 1 || result[3] == 1)
      return {};
    const Value image =
        make(Op::reshape, {source(x)}, {result[0], result[2], result[3], result[1]});
    return permute(image, {0, 3, 1, 2});
  }

  /// Two transposes cancel around a reshape too, as where an image's pixels become a sequence.
  Match undoes_permute(Value x, const Extents& axes) {
    if (op_of(x) != Op::reshape || op_of(source(x)) != Op::permute) return {};
    std::optional<StridedView> view = strided_view(graph_, x);
    if (!view || is_quantized(graph_.type(x).dtype)) return {};
    const Shape result = reordered(shape(x), axes);
    view->strides = reordered(view->strides, axes);
    if (!view->is_dense(result) || element_count(shape(view->base)) != element_count(result))
      return {};
    return make(Op::reshape, {view->base}, result);
  }

  bool is_plus_zero(Value x) const {
    const std::optional<Array> element = splat(graph_, x);
    return element && is_float(element->dtype()) && element->real(0) == 0 &&
           !std::signbit(element->real(0));
  }
  /// Such a sum is never -0.
  bool is_sum_from_zero(Value x) const {
    return op_of(x) == Op::scatter && graph_.node(x).combine() == Op::add &&
           is_plus_zero(source(x));
  }

  Match arithmetic(const Node& node) {
    if (!is_scalar(node.op)) return {};
    const Value a = node.inputs.front();
    const Value b = node.inputs.back();
    const DType dtype = node.type().dtype;
    const auto number = [&](Value value) {
      const std::optional<Array> element = splat(graph_, value);
      return element && is_real(element->dtype()) ? element->real(0) : NAN;
    };
    const auto times = [&](Value x, Value y) { return make(Op::multiply, {x, y}, shape(x)); };
    switch (node.op) {
      case Op::negative:
      case Op::logical_not: return op_of(a) == node.op ? Match(source(a)) : Match();
      case Op::real: return op_of(a) == Op::complex ? Match(source(a)) : Match();
      case Op::imag: return op_of(a) == Op::complex ? Match(at(a).inputs[1]) : Match();
      case Op::select:
        if (op_of(a) == Op::less_equal && number(at(a).inputs[1]) == 0 &&
            number(node.inputs[1]) == 0) {
          if (const Match simpler = rectified(node)) return simpler;
        }
        if (std::isnan(number(a))) return {};
        return number(a) != 0 ? node.inputs[1] : b;
      case Op::add:
        if (is_plus_zero(a) && is_sum_from_zero(b)) return b;
        return is_integer(dtype) && number(b) == 0 ? Match(a) : Match();  // -0 + 0 is +0
      case Op::multiply:
        if (number(a) == 1) return b;
        return number(b) == 1 ? Match(a) : Match();
      case Op::divide: {
        int exponent = 0;
        if (!is_float(dtype) || std::frexp(number(b), &exponent) != 0.5 || std::abs(exponent) > 12)
          return {};
        return times(a, fill(Array::of_reals(dtype, {}, {1 / number(b)}), shape(a)));
      }
      case Op::pow:
        if (number(b) == 1) return a;
        if (number(b) == 2) return times(a, a);
        return number(b) == 3 ? Match(times(times(a, a), a)) : Match();
      default: return {};
    }
  }

  /// ReLU is `select(x <= 0, 0, x)` for its derivative at 0, which has been taken by now. That
  /// derivative can as well look at the result, so that `x` need not be stored.
  Match rectified(const Node& node) {
    const Values compared = at(node.inputs[0]).inputs;
    const Value x = compared[0];
    const bool is_derivative = x != node.inputs[2];
    if (is_derivative && (op_of(x) != Op::add || !is_float(graph_.type(x).dtype))) return {};
    const Value y = make(Op::maximum, compared, shape(x));
    if (!is_derivative) return y;
    Node condition = at(node.inputs[0]);
    return remake(node,
                  {remake(condition, {y, compared[1]}, shape(x)), node.inputs[1], node.inputs[2]},
                  shape(x));
  }

  /// A product with one result is one task. A long sum is split among the threads.
  Match inner_product(const Node& node) {
    constexpr int64_t long_depth = 1 << 16;
    const auto& [dtype, result] = node.type();
    if (node.op != Op::matmul || !all_are(result, 1) ||
        (dtype != DType::f32 && dtype != DType::f64))
      return {};
    const Shape left = shape(node.inputs[0]);
    if (graph_.type(node.inputs[1]).dtype != dtype || typical_value(left.back()) < long_depth ||
        element_count(shape(node.inputs[1])) != left.back())
      return {};
    const Value products =
        make(Op::multiply, {node.inputs[0], make(Op::reshape, {node.inputs[1]}, left)}, left);
    return make(Op::reduce, {products}, result, op::Reduce{Op::add, {node.type().rank() - 1}});
  }

  Match contraction(const Node& node) {
    if (const Match sum = inner_product(node)) return sum;
    if (node.op == Op::matmul && op_of(node.inputs[1]) == Op::broadcast) {
      // One right operand for the whole batch: the batch joins the rows.
      const Value shared = source(node.inputs[1]);
      const Shape full = shape(node.inputs[1]);
      const Shape matrix(full.end() - 2, full.end());
      Shape expected(full.size() - 2, 1);
      expected.insert(expected.end(), matrix.begin(), matrix.end());
      if (shape(shared) != expected) return {};
      return remake(node, {node.inputs[0], make(Op::reshape, {shared}, matrix)}, node.type().shape);
    }
    if (node.op != Op::conv) return {};
    if (op_of(node.inputs[0]) != Op::pad) return trim_window(node);
    const Node pad = at(node.inputs[0]);
    const auto& [before, after, value] = pad.as<op::Pad>();
    if (value.real(0) != 0) return {};
    Node conv = node;
    Sliding& sliding = conv.as<op::Conv>().sliding;
    for (const auto& [own, extra] :
         {std::tie(sliding.before, before), std::tie(sliding.after, after)}) {
      if (extra.front() != 0 || extra.back() != 0) return {};
      for (std::size_t i = 0; i < own.size(); ++i) own[i] += extra[i + 1];
    }
    return remake(conv, {pad.inputs[0], node.inputs[1]}, node.type().shape);
  }

  /// Drops the taps of a window that meet only padding, as those of a wide dilation do on a small
  /// image. Their weights must be finite, since any other would make NaN of the zeros.
  Match trim_window(Node conv) {
    auto& [strides, dilations, before, after] = conv.as<op::Conv>().sliding;
    Shape window = shape(conv.inputs[1]);
    Shape starts(window.size(), 0);
    if (!is_constant(graph_, conv.inputs[1])) return {};
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const Size span = (conv.type().shape[axis + 1] - 1) * strides[axis];
      Size& taps = window[axis + 1];
      for (; taps.value() > 1 && provably_at_most(max(span + 1, dilations[axis]), before[axis]);
           taps = taps - 1) {
        before[axis] = before[axis] - dilations[axis];
        starts[axis + 1] += 1;
      }
      for (; taps.value() > 1 &&
             provably_at_most(max(span + strides[axis], dilations[axis]), after[axis]);
           taps = taps - 1)
        after[axis] = after[axis] - dilations[axis];
    }
    if (window == shape(conv.inputs[1])) return {};
    const Array& weights = graph_.node(view_base(graph_, conv.inputs[1])).as<op::Constant>().value;
    for (int64_t i = 0, count = weights.size(); i < count; ++i) {
      if (!std::isfinite(weights.real(i))) return {};
    }
    const Value kept =
        make(Op::slice, {conv.inputs[1]}, window, op::Slice{starts, Shape(window.size(), 1)});
    return remake(conv, {conv.inputs[0], kept}, conv.type().shape);
  }

  /// Computes before broadcasting, where all operands repeat along an axis.
  Match sink_broadcast(const Node& node) {
    const auto repeats = [&](Value input) { return op_of(input) == Op::broadcast; };
    if (!is_scalar(node.op) || !std::ranges::all_of(node.inputs, repeats)) return {};
    Shape smaller = node.type().shape;
    for (std::size_t axis = 0; axis < smaller.size(); ++axis) {
      const auto is_one = [&](Value input) { return graph_.type(source(input)).shape[axis] == 1; };
      if (std::ranges::all_of(node.inputs, is_one)) smaller[axis] = 1;
    }
    if (smaller == node.type().shape) return {};
    Values inputs;
    for (const Value input : node.inputs)
      inputs.push_back(make(Op::broadcast, {source(input)}, smaller));
    return make(Op::broadcast, {remake(node, inputs, smaller)}, node.type().shape);
  }

  /// The first operand that is a `view` of something computed at run time.
  Match leading_view(const Node& node, Op view) const {
    const auto found = std::ranges::find_if(node.inputs, [&](Value input) {
      return op_of(input) == view && !is_constant(graph_, input);
    });
    return found == node.inputs.end() ? Match() : Match(*found);
  }

  /// `x` with its transposition last, if a reshape after it only splits axes or joins neighbours.
  Value with_permute_last(Value x) {
    if (op_of(x) != Op::reshape || op_of(source(x)) != Op::permute || is_constant(graph_, x) ||
        at(source(x)).axes().back() == graph_.type(source(x)).rank() - 1 ||
        is_quantized(graph_.type(x).dtype))
      return x;
    std::optional<StridedView> view = strided_view(graph_, x);
    const Shape sizes = shape(x);
    if (!view || element_count(shape(view->base)) != element_count(sizes)) return x;
    Extents strides;  // an axis of one element stays behind the one before it
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      strides.push_back(sizes[axis] != 1 ? typical_value(view->strides[axis])
                        : axis == 0      ? INT64_MAX
                                         : strides.back());
    }
    Extents order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(-strides[axis], axis); });
    view->strides = reordered(view->strides, order);
    if (!view->is_dense(reordered(sizes, order))) return x;
    return permute(make(Op::reshape, {view->base}, reordered(sizes, order)), inverse(order));
  }

  Match sink_permute(const Node& given) {
    Node node = given;
    // A norm over the batch has no rows that a kernel or a later pass would want last.
    const bool is_batch_norm =
        node.op == Op::layer_norm && node.axes().size() > 1 && node.axes()[0] == 0;
    const bool commutes = is_scalar(node.op) || node.op == Op::reduce || is_batch_norm ||
                          node.op == Op::pad || node.op == Op::concat || node.op == Op::slice;
    if (!commutes) return {};
    if (node.op == Op::reduce || is_scalar(node.op)) {
      for (Value& input : node.inputs) input = with_permute_last(input);
    }
    const Match leader = leading_view(node, Op::permute);
    // Windows overlap, so their order says nothing of how memory is laid out.
    if (!leader || op_of(source(*leader)) == Op::window) return {};
    const Extents axes = at(*leader).axes();
    if (!std::ranges::all_of(node.inputs, [&](Value input) {
          return op_of(input) == Op::broadcast || is_constant(graph_, input) ||
                 (op_of(input) == Op::permute && at(input).axes() == axes);
        })) {
      return {};
    }
    const Extents back = inverse(axes);
    Node inner = node;
    inner.attributes.change_axes([&](int64_t& axis) { axis = axes[axis]; });
    if (node.op == Op::reduce) std::ranges::sort(inner.as<op::Reduce>().axes);
    if (is_batch_norm) std::ranges::sort(inner.as<op::LayerNorm>().axes);
    if (node.op == Op::slice) {
      const auto& [starts, steps] = node.as<op::Slice>();
      inner.attributes = op::Slice{reordered(starts, back), reordered(steps, back)};
    } else if (node.op == Op::pad) {
      const auto& [before, after, value] = node.as<op::Pad>();
      inner.attributes = op::Pad{reordered(before, back), reordered(after, back), value};
    }
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(permute(input, back));
    return permute(remake(inner, inputs, reordered(node.type().shape, back)), axes);
  }

  /// A gather or a scatter among the pixels of an image leaves its channels last in memory, and so
  /// moves whole vectors.
  Match index_before_permute(const Node& node) {
    constexpr int64_t least_channels = 8;
    if (node.op != Op::gather && node.op != Op::scatter) return {};
    const bool gathers = node.op == Op::gather;
    const Value moved = node.inputs[gathers ? 0 : 1];
    if (op_of(moved) != Op::permute || is_constant(graph_, moved) ||
        op_of(source(moved)) == Op::window || is_quantized(graph_.type(moved).dtype) ||
        typical_value(shape(source(moved)).back()) < least_channels)
      return {};
    const int64_t indices = std::ssize(node.inputs) - (gathers ? 1 : 2);
    const int64_t picks = graph_.type(node.inputs.back()).rank();
    const int64_t first = node.axis();
    const Extents axes = at(moved).axes();
    const std::optional<Extents> outer =
        gathers ? with_run(axes, first, indices, picks) : with_run(axes, first, picks, indices);
    if (!outer || std::ranges::max_element(axes) - axes.begin() >= first) return {};
    const Extents& of_result = *outer;
    Values inputs = node.inputs;
    inputs[gathers ? 0 : 1] = source(moved);
    if (!gathers) {
      const Value target = inputs[0];
      if (op_of(target) != Op::broadcast &&
          (op_of(target) != Op::permute || at(target).axes() != of_result))
        return {};
      inputs[0] = permute(target, inverse(of_result));
    }
    Node inner = node;
    inner.as<op::Indexing>().axis = axes[first];
    return permute(remake(inner, inputs, reordered(node.type().shape, inverse(of_result))),
                   of_result);
  }

  /// Brings a scalar operation next to the one before the reshape, so that they can fuse.
  Match sink_reshape(const Node& node) {
    const Match leader = is_scalar(node.op) ? leading_view(node, Op::reshape) : Match();
    if (!leader) return {};
    const Shape before = shape(source(*leader));
    if (!std::ranges::all_of(node.inputs, [&](Value input) {
          return splat(graph_, input) || repeats_one_number(input) ||
                 (op_of(input) == Op::reshape && shape(source(input)) == before);
        })) {
      return {};
    }
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(make(Op::reshape, {input}, before));
    return make(Op::reshape, {remake(node, inputs, before)}, node.type().shape);
  }

  /// The operand that is computed last, broadcasts aside.
  Value newest(const Values& operands) const {
    return std::ranges::max(operands, {}, [&](Value x) {
      const Value base = view_base(graph_, x);
      return op_of(x) == Op::broadcast || graph_.node(base).inputs.empty() ? -1 : base.node;
    });
  }

  /// Moves a scalar operation before a reshape that regroups the rows of a product, so that it
  /// becomes the product's epilogue.
  Match join_product(const Node& node) {
    constexpr int longest_epilogue = 16;
    if (!is_scalar(node.op) || op_of(newest(node.inputs)) != Op::reshape) return {};
    Value x = source(newest(node.inputs));
    const Shape rows = shape(x);
    for (int i = 0; i < longest_epilogue && is_scalar(op_of(x)); ++i)
      x = newest(graph_.node(x).inputs);
    const Shape& result = node.type().shape;
    if (!is_contraction(op_of(x)) || result.empty() || rows.empty() || rows.back() != result.back())
      return {};
    const auto is_row = [&](Value y) {
      return op_of(y) == Op::broadcast &&
             element_count(shape(source(y))) == shape(source(y)).back();
    };
    const auto is_dense = [&](Value y) {
      return !is_view(op_of(op_of(y) == Op::reshape ? source(y) : y));
    };
    if (!std::ranges::all_of(node.inputs, [&](Value y) { return is_row(y) || is_dense(y); }))
      return {};
    Values inputs;
    for (const Value y : node.inputs) {
      Shape row(rows.size(), 1);
      if (is_row(y)) row.back() = shape(source(y)).back();
      inputs.push_back(is_row(y) ? make(Op::broadcast, {make(Op::reshape, {source(y)}, row)}, rows)
                                 : make(Op::reshape, {y}, rows));
    }
    return make(Op::reshape, {remake(node, inputs, rows)}, result);
  }

  Graph& graph_;
  std::string name_;
};

}  // namespace

Graph simplify(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (node.types.size() != 1) return std::nullopt;
    const Match simpler = Simplifier(builder.graph(), node.name).simplified(node);
    return simpler ? std::optional(Values{*simpler}) : std::nullopt;
  });
}

}  // namespace turnout
