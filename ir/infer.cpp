#include "ir/infer.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/required.h"
#include "ir/attention.h"
#include "ir/matrices.h"
#include "ir/opaque.h"

namespace turnout {
namespace {

template <typename... Args>
void expect(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(ErrorCode::invalid_graph, format, std::forward<Args>(args)...);
}

std::string_view unmet(const OpInfo& op, DType dtype) {
  if (is_complex(dtype) && op.operands != Operands::any) return op.takes_complex ? "" : "real";
  switch (op.operands) {
    case Operands::any: return {};
    case Operands::real: return is_real(dtype) ? "" : "real";
    case Operands::numbers: return is_real(dtype) && dtype != DType::boolean ? "" : "numeric";
    case Operands::integers: return is_integer(dtype) ? "" : "integer";
    case Operands::floats: return is_float(dtype) ? "" : "floating-point";
    case Operands::booleans: return dtype == DType::boolean ? "" : "boolean";
    case Operands::pairs: return is_pair(dtype) ? "" : "complex";
  }
  return {};
}

class Inference {
 public:
  Inference(const Graph& graph, const Node& node, std::vector<Requirement>& needs)
      : graph_(graph), node_(node), needs_(needs) {}

  std::vector<TensorType> run() {
    const OpInfo& op = info(node_.op);
    expect(op.arity == OpInfo::variadic || op.arity == count(), "expected {} operands, found {}",
           op.arity, count());
    for (int64_t i = 0; i < count(); ++i) {
      if (is_quantized(in(i).dtype) && op.op_class < OpClass::control && !is_view(op.op)) {
        expect(node_.op == Op::cast || (node_.op == Op::matmul && i == 1),
               "{} blocks can only be cast, or be the right operand of a matmul", in(i).dtype);
        continue;
      }
      if (is_float8(in(i).dtype) && node_.op == Op::matmul && node_.as<op::Matmul>().sum_bits == 32)
        continue;
      const std::string_view kind = unmet(op, in(i).dtype);
      expect(kind.empty(), "expected a {} operand, found {}", kind, in(i).dtype);
    }
    if (is_opaque(node_.op) || is_matrix_operation(node_.op)) {
      std::vector<TensorType> operands;
      for (int64_t i = 0; i < count(); ++i) operands.push_back(in(i));
      return infer_opaque(node_, operands, needs_);
    }
    if (node_.op == Op::fused) return fused();
    if (node_.op == Op::if_else) return if_else();
    if (node_.op == Op::while_loop) return while_loop();
    if (node_.op == Op::for_loop) return for_loop();
    if (node_.op == Op::derivative) return derivative();
    TensorType type = is_scalar(node_.op) ? scalar() : single_result();
    expect(type.rank() <= limits::rank, "rank {} is above the limit of {}", type.rank(),
           limits::rank);
    for (Size& size : type.shape) size = size.at_least(0);
    if (is_static(type.shape)) type.bytes();  // throws if it overflows
    return {std::move(type)};
  }

 private:
  int64_t count() const { return std::ssize(node_.inputs); }

  const TensorType& in(int64_t i) const {
    expect(i < count(), "expected at least {} operands, found {}", i + 1, count());
    return graph_.type(node_.inputs[i]);
  }

  void need(const Size& zero, std::string message, Shape shown) {
    if (zero != 0) needs_.push_back({zero, std::move(message), std::move(shown)});
  }

  void need_equal(const Size& a, const Size& b, std::string_view what) {
    need(a - b, fmt::format("{} differ: {{}} and {{}}", what), {a, b});
  }

  void need_natural(const Size& size, std::string_view what) {
    need(min(size, 0), fmt::format("{} is negative: {{}}", what), {size});
  }

  void expect_same_dtype(const TensorType& a, const TensorType& b) const {
    expect(a.dtype == b.dtype, "the operands' types differ: {} and {}", a.dtype, b.dtype);
  }

  const TensorType& declared() {
    expect(node_.types.size() == 1, "the type of the result must be given");
    for (const Size& size : node_.type().shape) need_natural(size, "a size");
    return node_.type();
  }

  template <typename Entry>
  static std::span<const Entry> per_axis(std::string_view name, const std::vector<Entry>& list,
                                         int64_t axes) {
    expect(std::ssize(list) == axes, "'{}' needs {} entries, found {}", name, axes, list.size());
    return list;
  }

  /// They must be distinct axes of the first operand.
  Extents checked(Extents axes) const {
    const int64_t rank = in(0).rank();
    for (const int64_t axis : axes) {
      expect(axis >= 0 && axis < rank, "axis {} is out of range for rank {}", axis, rank);
      expect(std::ranges::count(axes, axis) == 1, "axis {} is repeated", axis);
    }
    return axes;
  }

  int64_t axis() const { return checked({node_.axis()})[0]; }

  TensorType single_result() {
    switch (node_.op) {
      case Op::input: return declared();
      case Op::constant: return node_.as<op::Constant>().value.type();
      case Op::sizes:
        expect(element_count(declared().shape) == std::ssize(node_.as<op::Sizes>().values) &&
                   is_integer(declared().dtype),
               "the values do not fill an integer array of type {}", to_string(declared()));
        return declared();
      case Op::iota:
        expect(declared().rank() == 1 && declared().dtype == DType::i64, "expected an i64 vector");
        return declared();
      case Op::bind: return bind();
      case Op::reshape:
        need_equal(element_count(in(0).shape), element_count(declared().shape), "element counts");
        return {in(0).dtype, declared().shape};
      case Op::permute: return permute();
      case Op::broadcast: return broadcast();
      case Op::slice: return slice();
      case Op::window: return window();
      case Op::pad: return pad();
      case Op::concat: return concat();
      case Op::gather: return gathered(1);
      case Op::scatter: return scatter();
      case Op::scan:
        check_combine();
        axis();
        expect(count() == 1 || (count() == 2 && in(1) == in(0) && is_inexact(in(0).dtype) &&
                                node_.combine() == Op::add),
               "only a running sum of floats takes factors, which have its type");
        return in(0);
      case Op::reduce: return reduce();
      case Op::matmul: return matmul();
      case Op::conv: return conv();
      case Op::pool: return pool();
      case Op::attention:
      case Op::attention_gradient: return attention();
      case Op::layer_norm:
      case Op::softmax: checked(node_.axes()); return in(0);
      default: return in(0);
    }
  }

  TensorType scalar() {
    const bool selects = node_.op == Op::select;
    expect(!selects || in(0).dtype == DType::boolean, "the condition is {}, not bool", in(0).dtype);
    TensorType result = in(count() - 1);
    for (int64_t i = 0; i < count(); ++i) {
      if (i > 0 || !selects) expect_same_dtype(in(i), result);
      if (in(i).shape != result.shape) {
        fail(ErrorCode::invalid_graph, "the operands' shapes differ: {} and {}",
             to_string(in(i).shape), to_string(result.shape));
      }
    }
    if (info(node_.op).compares) result.dtype = DType::boolean;
    if (node_.op == Op::cast || node_.op == Op::bitcast) result.dtype = declared().dtype;
    expect(node_.op != Op::bitcast || ((is_float(result.dtype) || is_integer(result.dtype)) &&
                                       byte_width(result.dtype) == byte_width(in(0).dtype)),
           "the bits of {} cannot be read as {}", in(0).dtype, result.dtype);
    expect(node_.op != Op::cast || (!is_quantized(result.dtype) &&
                                    (!is_quantized(in(0).dtype) || result.dtype == DType::f32)),
           "{} cannot be cast to {}: quantized blocks are only read, as f32", in(0).dtype,
           result.dtype);
    expect(!defers_rounding(node_) || (in(0).dtype == DType::f32 && is_half(result.dtype)),
           "the rounding can only be 'deferred', from f32 to a half type");
    if (node_.op == Op::complex) result.dtype = pair_type(result.dtype);
    if (node_.op == Op::real || node_.op == Op::imag || node_.op == Op::abs)
      result.dtype = part_type(result.dtype);
    return result;
  }

  TensorType bind() {
    const Shape& symbols = node_.as<op::Bind>().symbols;
    expect(element_count(in(0).shape) == std::ssize(symbols) &&
               std::ranges::all_of(symbols, [](const Size& s) { return s.as_symbol() != nullptr; }),
           "expected one symbol for each element of {}", to_string(in(0)));
    return in(0);
  }

  TensorType permute() {
    per_axis("axes", node_.axes(), in(0).rank());
    TensorType result{in(0).dtype, {}};
    for (const int64_t axis : checked(node_.axes())) {
      result.shape.push_back(in(0).shape[axis]);
    }
    return result;
  }

  TensorType broadcast() {
    const Shape& from = in(0).shape;
    const Shape& to = declared().shape;
    expect(from.size() == to.size(), "the ranks differ: {} and {}", from.size(), to.size());
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      if (from[axis] == 1 || from[axis] == to[axis]) continue;
      const Size stretched = is_positive(from[axis] - 1) + is_positive(1 - from[axis]);
      need(stretched * (from[axis] - to[axis]),
           fmt::format("cannot broadcast size {{}} to {{}} on axis {}", axis),
           {from[axis], to[axis]});
    }
    return {in(0).dtype, to};
  }

  TensorType slice() {
    const std::span starts = per_axis("starts", node_.as<op::Slice>().starts, in(0).rank());
    const std::span steps = per_axis("steps", node_.as<op::Slice>().steps, in(0).rank());
    const Shape& counts = declared().shape;
    expect(counts.size() == starts.size(), "the result's rank differs from the operand's");
    for (std::size_t axis = 0; axis < counts.size(); ++axis) {
      const Size& extent = in(0).shape[axis];
      if (starts[axis] == 0 && steps[axis] == 1 && provably_at_most(counts[axis], extent)) continue;
      for (const Size& end : {starts[axis], starts[axis] + (counts[axis] - 1) * steps[axis]}) {
        if (provably_at_most(0, end) && provably_at_most(end + 1, extent)) continue;
        need(is_positive(counts[axis]) * (min(end, 0) + min(extent - 1 - end, 0)),
             "index {} is out of range for size {}", {end, extent});
      }
    }
    return {in(0).dtype, counts};
  }

  /// How many windows of `size` fit on the `i`th of `axes` windowed axes.
  Size window_count(const auto& moves, const Size& extent, const Size& size, int64_t i,
                    int64_t axes) {
    const Size& stride = per_axis("strides", moves.strides, axes)[i];
    const Size& dilation = per_axis("dilations", moves.dilations, axes)[i];
    expect(stride.value() > 0 && dilation.value() > 0, "strides and dilations must be positive");
    need(min(size - 1, 0), "a window has size {}", {size});
    const Size reach = (size - 1) * dilation + 1;
    need(min(extent - reach, 0), "a window of {} does not fit in size {}", {reach, extent});
    return (floor_divide(extent - reach, stride) + 1).at_least(1);
  }

  Size padded(const auto& padding, const Size& extent, int64_t i, int64_t axes) {
    const Size& before = per_axis("before", padding.before, axes)[i];
    const Size& after = per_axis("after", padding.after, axes)[i];
    need_natural(before, "a padding");
    need_natural(after, "a padding");
    return before + extent + after;
  }

  TensorType window() {
    const Extents axes = checked(node_.axes());
    const auto& own = node_.as<op::Window>();
    const std::span sizes = per_axis("window", own.window, std::ssize(axes));
    TensorType result = in(0);
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      result.shape[axes[i]] =
          window_count(own, in(0).shape[axes[i]], sizes[i], i, std::ssize(axes));
      result.shape.push_back(sizes[i]);
    }
    return result;
  }

  TensorType pad() {
    TensorType result = in(0);
    expect(node_.as<op::Pad>().value.type() == TensorType{result.dtype, {}},
           "the padding value must be one {}", result.dtype);
    for (int64_t i = 0; i < result.rank(); ++i) {
      result.shape[i] = padded(node_.as<op::Pad>(), result.shape[i], i, result.rank());
    }
    return result;
  }

  TensorType concat() {
    TensorType result = in(0);
    const int64_t joined = axis();
    for (int64_t i = 1; i < count(); ++i) {
      expect_same_dtype(in(i), result);
      expect(in(i).rank() == result.rank(), "the ranks differ: {} and {}", result.rank(),
             in(i).rank());
      for (int64_t other = 0; other < result.rank(); ++other) {
        if (other != joined) need_equal(result.shape[other], in(i).shape[other], "the sizes");
      }
    }
    // In pairs, since a running sum of thousands of symbols takes quadratic time.
    Shape sums;
    for (int64_t i = 0; i < count(); ++i) sums.push_back(in(i).shape[joined]);
    for (std::size_t i = 0; i + 1 < sums.size(); i += 2) sums.push_back(sums[i] + sums[i + 1]);
    result.shape[joined] = sums.back();
    return result;
  }

  /// What the operands from `first_index` on pick from the first.
  TensorType gathered(int64_t first_index) {
    const Shape& source = in(0).shape;
    const Shape& picks = in(first_index).shape;
    const int64_t first = axis();
    const int64_t rest = first + count() - first_index;
    expect(rest <= in(0).rank(), "too many indices for rank {}", in(0).rank());
    for (int64_t i = first_index; i < count(); ++i) {
      expect(is_signed(in(i).dtype) && in(i).shape == picks,
             "expected signed integer indices of one shape, found {}", to_string(in(i)));
    }
    Shape shape(source.begin(), source.begin() + first);
    shape.insert(shape.end(), picks.begin(), picks.end());
    shape.insert(shape.end(), source.begin() + rest, source.end());
    return {in(0).dtype, shape};
  }

  TensorType scatter() {
    if (node_.combine()) check_combine();
    const TensorType updates = gathered(2);
    expect(in(1) == updates, "expected updates of {}, found {}", to_string(updates),
           to_string(in(1)));
    return in(0);
  }

  void check_combine() const {
    const Op combine = required(node_.combine());
    const bool orders = combine == Op::minimum || combine == Op::maximum;
    expect((orders || combine == Op::add || combine == Op::multiply) &&
               unmet(info(combine), in(0).dtype).empty(),
           "cannot combine {} with {}", in(0).dtype, info(combine).name);
  }

  TensorType reduce() {
    check_combine();
    TensorType result = in(0);
    for (const int64_t axis : checked(node_.axes())) result.shape[axis] = 1;
    return result;
  }

  /// The integers of quantized layers give 32-bit sums. The weights of a matmul may be stored more
  /// narrowly than the values that they meet.
  DType product_type() const {
    if ((in(0).dtype == DType::i16 || in(0).dtype == DType::u8) && in(1).dtype == DType::i8)
      return DType::i32;
    if (node_.op == Op::matmul && node_.as<op::Matmul>().sum_bits == 32) {
      if (in(0).dtype == DType::i8 && in(1).dtype == DType::i8) return DType::i32;
      if (is_float8(in(0).dtype) && is_float8(in(1).dtype)) return DType::f32;
    }
    const bool is_narrower = is_quantized(in(1).dtype)
                                 ? compute_type(in(0).dtype) == DType::f32
                                 : in(0).dtype == DType::f32 && is_half(in(1).dtype);
    if (node_.op != Op::matmul || !is_narrower) expect_same_dtype(in(0), in(1));
    expect(node_.op == Op::matmul || is_float(in(0).dtype),
           "expected a floating-point operand, found {}", in(0).dtype);
    return in(0).dtype;
  }

  TensorType matmul() {
    const TensorType& a = in(0);
    const TensorType& b = in(1);
    const DType dtype = product_type();
    expect(a.rank() >= 2 &&
               (b.rank() == 2 || (b.rank() == a.rank() &&
                                  std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin()))),
           "cannot multiply {} by {}", to_string(a), to_string(b));
    need_equal(a.shape.back(), b.shape[b.rank() - 2], "the contracted sizes");
    TensorType result{dtype, a.shape};
    result.shape.back() = b.shape.back();
    return result;
  }

  /// Slides `window` over the middle axes of the first operand.
  TensorType slide(std::span<const Size> window) {
    TensorType result = in(0);
    const int64_t axes = std::ssize(window);
    expect(axes >= 1 && result.rank() == axes + 2, "a window of rank {} does not suit {}", axes,
           to_string(result));
    for (int64_t i = 0; i < axes; ++i) {
      result.shape[i + 1] =
          window_count(node_.sliding(), padded(node_.sliding(), result.shape[i + 1], i, axes),
                       window[i], i, axes);
    }
    return result;
  }

  TensorType conv() {
    const Shape& weights = in(1).shape;
    const DType dtype = product_type();
    expect(weights.size() >= 4, "expected weights [groups, window..., inputs, outputs], found {}",
           to_string(weights));
    TensorType result = slide(std::span(weights).subspan(1, weights.size() - 3));
    need_equal(result.shape.back(), weights.front() * weights[weights.size() - 2],
               "the channels of the input and the weights");
    result.shape.back() = weights.front() * weights.back();
    result.dtype = dtype;
    return result;
  }

  TensorType pool() {
    const Op combine = required(node_.combine());
    expect(combine == Op::add || combine == Op::maximum, "cannot pool with {}", info(combine).name);
    return slide(node_.as<op::Pool>().window);
  }

  TensorType attention() {
    const Attention parts(graph_, node_);
    const std::vector<Shape> shapes = parts.operand_shapes();
    for (int64_t i = 0; i < count(); ++i) {
      TensorType wanted{i <= Attention::value || i == Attention::cotangent
                            ? parts.dtype
                            : compute_type(parts.dtype),
                        shapes[i]};
      if (i == Attention::offsets || i == Attention::lengths) wanted.dtype = DType::i64;
      if (i == Attention::bias && (in(i).dtype == DType::boolean || in(i).dtype == parts.dtype))
        wanted.dtype = in(i).dtype;
      const std::string mismatch =
          fmt::format("operand {} must be {}, found {}", i, to_string(wanted), to_string(in(i)));
      expect(in(i).dtype == wanted.dtype && in(i).rank() == wanted.rank(), "{}", mismatch);
      for (int64_t axis = 0; axis < wanted.rank(); ++axis)
        need(in(i).shape[axis] - wanted.shape[axis], mismatch, {});
    }
    return parts.result_type();
  }

  static std::vector<TensorType> types_of(const std::vector<Port>& ports) {
    std::vector<TensorType> types;
    for (const Port& port : ports) types.push_back(port.type);
    return types;
  }

  static const Graph& given(std::string_view name, const Subgraph& graph) {
    expect(graph != nullptr, "expected an attribute '{}' that is a graph", name);
    return *graph;
  }

  /// The result types of the subgraph `name`, called on the operands from `first` on.
  std::vector<TensorType> call(std::string_view name, const Subgraph& graph, int64_t first) {
    const Graph& callee = given(name, graph);
    std::vector<TensorType> arguments;
    for (int64_t i = first; i < count(); ++i) arguments.push_back(in(i));
    expect(types_of(callee.input_ports()) == arguments,
           "the inputs of '{}' differ from the operands", name);
    expect(!callee.outputs().empty(), "'{}' has no outputs", name);
    return types_of(callee.output_ports());
  }

  std::vector<TensorType> fused() {
    const Subgraph& body = node_.as<op::Fused>().body;
    std::ranges::copy(given("body", body).requirements(), std::back_inserter(needs_));
    return call("body", body, 0);
  }

  std::vector<TensorType> if_else() {
    expect(in(0) == TensorType{DType::boolean, {}}, "the condition must be one bool");
    const auto& [otherwise, then] = node_.as<op::If>();
    expect(call("then", then, 1) == call("else", otherwise, 1),
           "the branches' results differ in type");
    return call("then", then, 1);
  }

  std::vector<TensorType> derivative() {
    const auto& [rule, gives, results, arguments, saved] = node_.as<op::Derivative>();
    const auto is_count = [&](int64_t n) { return n >= 0 && n <= count(); };
    expect(results > 0 && is_count(results) && is_count(arguments) && is_count(saved) &&
               is_count(results + arguments + saved),
           "its counts do not suit {} operands", count());
    const auto types_from = [&](int64_t first, int64_t length) {
      std::vector<TensorType> types;
      for (int64_t i = first; i < first + length; ++i) types.push_back(in(i));
      return types;
    };
    std::vector<TensorType> own = types_from(0, results);
    const std::vector<TensorType> varied = types_from(results, arguments);
    expect(std::ranges::all_of(types_from(0, results + arguments), is_inexact, &TensorType::dtype),
           "its results and arguments must be floats");
    const bool is_backward = gives == op::Gives::cotangents;
    std::vector<TensorType> taken = types_from(count() - saved, saved);
    if (gives != op::Gives::results)
      std::ranges::copy(is_backward ? own : varied, std::back_inserter(taken));
    const Graph& callee = given("rule", rule);
    expect(types_of(callee.input_ports()) == taken &&
               types_of(callee.output_ports()) == (is_backward ? varied : own),
           "the inputs or outputs of 'rule' differ from the operands");
    return own;
  }

  void expect_kept(std::span<const TensorType> state) const {
    for (int64_t i = 0; i < std::ssize(state); ++i) {
      expect(state[i] == in(i), "the body must keep the types of the state");
    }
  }

  std::vector<TensorType> while_loop() {
    const auto& [body, condition, passes] = node_.as<op::While>();
    expect(passes || call("condition", condition, 0) == std::vector{TensorType{DType::boolean, {}}},
           "the condition must give one bool");
    expect_kept(call("body", body, 0));
    return call("body", body, 0);
  }

  std::vector<TensorType> for_loop() {
    const auto& [subgraph, passes, carried, sliced, reverse] = node_.as<op::For>();
    const Graph& body = given("body", subgraph);
    std::vector<TensorType> results = types_of(body.output_ports());
    expect(!results.empty() && carried >= 0 && carried <= std::ssize(results) && sliced >= 0 &&
               sliced <= count() - carried,
           "'carried' and 'sliced' do not suit the operands and the body");
    std::vector<TensorType> arguments;
    for (int64_t i = 0; i < count(); ++i) {
      Shape& shape = arguments.emplace_back(in(i)).shape;
      if (i < carried || i >= carried + sliced) continue;
      expect(!shape.empty(), "a sequence needs an axis to step along");
      need_equal(shape.front(), passes, "the lengths of the sequences");
      shape.erase(shape.begin());
    }
    expect(types_of(body.input_ports()) == arguments,
           "the inputs of 'body' differ from the operands");
    expect_kept(std::span(results).first(carried));
    need_natural(passes, "the count");
    for (TensorType& stacked : std::span(results).subspan(carried))
      stacked.shape.insert(stacked.shape.begin(), passes);
    return results;
  }

  const Graph& graph_;
  const Node& node_;
  std::vector<Requirement>& needs_;
};

}  // namespace

std::vector<TensorType> infer(const Graph& graph, const Node& node,
                              std::vector<Requirement>& needs) {
  return Inference(graph, node, needs).run();
}

}  // namespace turnout
