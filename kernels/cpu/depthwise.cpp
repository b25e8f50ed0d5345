// Vectors run across the channels. A task takes a patch of the image through a stretch of them. For
// each vector it first stages the patch's inputs, widened and with their padding, so that the sums
// need no guards and each input is converted once.
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/dot_products.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

constexpr int64_t staged_bytes = 24 << 10;

/// One axis of the image. A convolution of a single axis has one row.
struct Side {
  Size inputs = 1, outputs = 1, stride_in_memory, before;
  int64_t window = 1, stride = 1, dilation = 1;
  int64_t patch = 1;  // the outputs of a task

  int64_t staged() const { return ((patch - 1) * stride) + ((window - 1) * dilation) + 1; }
  Size patches() const { return ceil_divide(outputs, patch); }

  /// Patches of at most `most` outputs, as even as they can be.
  void divide(int64_t most) {
    patch = std::max<int64_t>(most, 1);
    if (outputs.is_constant() && outputs != 0) patch = ceil_divide(outputs, patches()).value();
  }
};

Side side_of(const Request& request, int64_t axis) {
  if (axis < 0) return {};
  const Node& node = *find_contraction(request.body);
  const Sliding& sliding = node.sliding();
  return {request.body.type(node.inputs[0]).shape[axis + 1],
          node.type().shape[axis + 1],
          request.layouts[0].strides[axis + 1],
          sliding.before[axis],
          request.body.type(node.inputs[1]).shape[axis + 1].value(),
          sliding.strides[axis].value(),
          sliding.dilations[axis].value()};
}

class Depthwise {
 public:
  explicit Depthwise(const Request& request)
      : c_(request),
        left_(request.layouts[0]),
        builder_(request.target),
        sum_type_(compute_type(c_.dtype)),
        lanes_(builder_.native_lanes(sum_type_)),
        dot_(is_float(c_.dtype) ? nullptr
                                : find_dot_product(request.target, c_.left_dtype, c_.right_dtype)) {
    if (!provably_at_most(lanes_, c_.batches)) {
      lanes_ /= 2;
      dot_ = nullptr;  // which takes whole registers
    }
    const Shape& result = find_contraction(request.body)->type().shape;
    if (left_.strides.back() != 1 || c_.right_address.stride(name_of(c_.batch)) != Size(1) ||
        c_.depth != 1 || c_.columns != 1 || !provably_at_most(lanes_, c_.batches)) {
      fail(ErrorCode::invalid_file, "cpu_depthwise takes a vector of channels that lie together");
    }
    images_ = result.front();
    y_ = side_of(request, std::ssize(result) - 4);
    x_ = side_of(request, std::ssize(result) - 3);
    if (dot_ && x_.dilation == 1) together_ = dot_->steps();

    const Limits& limits = request.target.limits;
    x_.divide(std::min<int64_t>(limits.vector_registers / 2, 48 / x_.stride));
    const int64_t rows = staged_bytes / (x_.staged() * limits.vector_bytes);
    y_.divide(((rows - y_.staged()) / y_.stride) + 1);
    const Size patches = max(images_ * y_.patches() * x_.patches(), 1);
    const Size vectors = ceil_divide(c_.batches, lanes_);
    // Threads do not share a cache line of the result, unless the channels are few.
    stretch_ = lanes_ * round_up(ceil_divide(vectors, ceil_divide(4 * limits.units, patches)),
                                 std::max(4 / byte_width(c_.epilogue.stores[0].dtype), 1));
  }

  Routine generate() {
    const std::vector<Axis> axes = {{"image", images_},
                                    {"down", y_.patches()},
                                    {"across", x_.patches()},
                                    {"stretch", ceil_divide(c_.batches, stretch_)}};
    const Launch launch = builder_.finish(
        element_count(extents_of(axes)), (4 * c_.operations()) + c_.epilogue.operations,
        [&](const Register& task) { emit_task(Point{}.at(axes, task).variables); });
    return {.launches = {launch}, .checks = c_.epilogue.checks};
  }

 private:
  Register number(const Size& size) { return builder_.size(size); }
  Pointer vector_at(const Pointer& block, const Register& position) {
    return builder_.offset(block, position * lanes_);
  }
  /// The words of weights for each row of the window.
  int64_t words() const { return ceil_divide(x_.window, together_).value(); }

  void emit_task(const Variables& task) {
    image_ = task.at("image");
    top_ = task.at("down") * number(y_.patch);
    left_edge_ = task.at("across") * number(x_.patch);
    staged_ = builder_.allocate_on_stack(sum_type_, y_.staged() * x_.staged() * lanes_);
    weights_ = builder_.allocate_on_stack(sum_type_, y_.window * words() * lanes_);
    sums_ = builder_.allocate_on_stack(sum_type_, x_.patch * lanes_);
    zeros_ = builder_.allocate_on_stack(storage_type(c_.left_dtype), lanes_);
    builder_.store(zeros_, splat(builder_.real(zeros_.element, 0), lanes_));

    const Register rows = minimum(number(y_.outputs) - top_, number(y_.patch));
    const Register first = task.at("stretch") * number(stretch_);
    const Register end = minimum(first + number(stretch_), number(c_.batches));
    builder_.for_each(first, end, lanes_, [&](const Register& channel) {
      // The last vector overlaps the one before, which is cheaper than a mask.
      channel_ = minimum(channel, number(c_.batches - lanes_));
      stage_weights();
      stage_inputs(number(y_.staged()) - (number(y_.patch) - rows) * number(y_.stride));
      builder_.for_each(number(0), rows, 1, [&](const Register& row) {
        sum_row(row);
        finish_row(top_ + row);
      });
    });
  }

  /// `word` with `next` as its last step, and the others moved down by one.
  Register shifted_in(const Register& word, const Register& next) {
    if (!dot_) return convert(next, sum_type_);
    const int bits = 32 / dot_->steps();
    const Register last = convert(next, DType::i32) << (32 - bits);
    return together_ == 1 ? last : bitcast(bitcast(word, DType::u32) >> bits, DType::i32) | last;
  }

  Register zero() { return splat(builder_.real(sum_type_, 0), lanes_); }

  /// The first word of a row is filled up with zeros.
  void stage_weights() {
    const Element weight = Element::loaded(1, c_.right_dtype, c_.right_address);
    builder_.for_each(number(0), number(y_.window), 1, [&](const Register& row) {
      Register word = zero();
      for (int64_t tap = 0; tap < x_.window; ++tap) {
        const Point point = c_.point(channel_, row, row)
                                .with(name_of(c_.tap), row * number(x_.window) + number(tap));
        word = shifted_in(word, value_at(builder_, weight, along(point, c_.batch, lanes_, {})));
        if (const int64_t left = x_.window - 1 - tap; left % together_ == 0)
          builder_.store(
              vector_at(weights_, row * number(words()) + number(words() - 1 - (left / together_))),
              word);
      }
    });
  }

  /// For a dot product, each place holds the word that ends there.
  void stage_inputs(const Register& rows) {
    const auto is_inside = [&](const Register& place, const Side& side) {
      return bitcast(place, DType::u64) < bitcast(number(side.inputs), DType::u64);
    };
    const Pointer image = builder_.offset(builder_.buffer(0, zeros_.element),
                                          image_ * number(left_.strides[0]) + number(left_.offset));
    builder_.for_each(number(0), rows, 1, [&](const Register& row) {
      const Register y = top_ * number(y_.stride) - number(y_.before) + row;
      const Pointer line = builder_.offset(image, y * number(y_.stride_in_memory) + channel_);
      const auto stage = [&](const Register& column, const Registers& word) {
        const Register x = left_edge_ * number(x_.stride) - number(x_.before) + column;
        const Pointer source =
            builder_.choose(is_inside(y, y_) & is_inside(x, x_),
                            builder_.offset(line, x * number(x_.stride_in_memory)), zeros_);
        const Register next =
            shifted_in(word[0], from_storage(builder_.load(source, lanes_), c_.left_dtype));
        builder_.store(vector_at(staged_, row * number(x_.staged()) + column), next);
        return Registers{next};
      };
      builder_.loop(number(0), number(x_.staged()), 1, {zero()}, stage);
    });
  }

  void sum_row(const Register& row) {
    const auto add_line = [&](const Register& tap, Registers sums) {
      const Pointer line = vector_at(
          staged_, (row * number(y_.stride) + tap * number(y_.dilation)) * number(x_.staged()));
      const Pointer weights = vector_at(weights_, tap * number(words()));
      std::map<int64_t, Register> inputs;  // neighbouring outputs share them
      std::map<int64_t, Register> factors;
      const auto load_once = [&](auto& loaded, const Pointer& block, int64_t position) {
        if (!loaded.contains(position))
          loaded[position] = builder_.load(vector_at(block, number(position)), lanes_);
        return loaded[position];
      };
      for (int64_t output = 0; output < x_.patch; ++output) {
        for (int64_t word = 0; word < words(); ++word) {
          const int64_t last_tap = x_.window - 1 - ((words() - 1 - word) * together_);
          const Register input =
              load_once(inputs, line, (output * x_.stride) + (last_tap * x_.dilation));
          const Register factor = load_once(factors, weights, word);
          Register& sum = sums[output];
          sum = dot_ ? dot_->add(builder_, sum, input, factor) : fma(input, factor, sum);
        }
      }
      return sums;
    };
    const Registers sums =
        builder_.loop(number(0), number(y_.window), 1, Registers(x_.patch, zero()), add_line);
    for (int64_t output = 0; output < x_.patch; ++output)
      builder_.store(vector_at(sums_, number(output)), sums[output]);
  }

  void finish_row(const Register& y) {
    const Register first = (image_ * number(y_.outputs) + y) * number(x_.outputs) + left_edge_;
    const Register count = minimum(number(x_.outputs) - left_edge_, number(x_.patch));
    builder_.for_each(number(0), count, 1, [&](const Register& output) {
      const Point point = c_.point(channel_, first + output, number(0));
      Evaluator evaluator = c_.epilogue_at(along(point, c_.batch, lanes_, {}),
                                           builder_.load(vector_at(sums_, output), lanes_));
      emit_stores({&evaluator, 1}, c_.epilogue.stores);
    });
  }

  Contraction c_;
  OperandLayout left_;
  CpuBuilder builder_;
  DType sum_type_;
  int lanes_;
  const DotProduct* dot_;
  int64_t together_ = 1;  // the taps of a row that one instruction takes
  Size images_, stretch_;
  Side y_, x_;

  // Of the task that is being written.
  Register image_, top_, left_edge_, channel_;
  Pointer staged_{}, weights_{}, sums_{}, zeros_{};
};

}  // namespace

Routine cpu_depthwise(const Request& request) { return Depthwise(request).generate(); }

}  // namespace turnout::kernels
