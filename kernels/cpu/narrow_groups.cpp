// A convolution whose groups are narrower than a vector, so that vectors run across the groups. A
// task takes a patch of the image through a stretch of the channels. For each vector it first
// stages the patch's inputs with their padding, so that the sums need no guards and each input is
// widened once.
//
// A dot product takes neighbouring channels of a group, or in a depthwise convolution neighbouring
// taps of a row.
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/dot_products.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/prefetch.h"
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

class NarrowGroups {
 public:
  explicit NarrowGroups(const Request& request)
      : c_(request),
        left_(request.layouts[0]),
        builder_(request.target),
        sum_type_(compute_type(c_.dtype)),
        lanes_(builder_.native_lanes(sum_type_)),
        dot_(find_dot_product(request.target, c_.left_dtype, c_.right_dtype)),
        channels_(c_.batches * c_.columns),
        channel_variable_(index_variable("channel", channels_)) {
    const auto by_channel = [&](const Symbol& symbol) {
      if (symbol.name == name_of(c_.batch)) return floor_divide(channel_variable_, c_.columns);
      return symbol.name == name_of(c_.column) ? modulo(channel_variable_, c_.columns)
                                               : Size(symbol);
    };
    c_.epilogue.substitute(by_channel);
    c_.right_address = c_.right_address.substitute(by_channel);
    const bool is_short = !provably_at_most(lanes_, channels_);
    if (is_short) lanes_ /= 2;
    if (left_.strides.back() != 1 ||
        c_.right_address.stride(name_of(channel_variable_)) != Size(1) ||
        (c_.depth != c_.columns && c_.depth != 1) || !c_.columns.is_constant() || c_.columns == 0 ||
        lanes_ % c_.columns.value() != 0 || !provably_at_most(lanes_, channels_)) {
      fail(ErrorCode::invalid_file,
           "cpu_narrow_groups takes a vector of channels that lie together");
    }
    width_ = static_cast<int>(c_.depth.value());
    multiplier_ = static_cast<int>(c_.columns.value()) / width_;
    // The zeros that fill up a word of taps would make NaN of an infinite neighbour.
    if (dot_ && (is_short || (width_ == 1 ? is_float(c_.dtype) : width_ % dot_->steps() != 0)))
      dot_ = nullptr;
    const Shape& result = find_contraction(request.body)->type().shape;
    images_ = result.front();
    y_ = side_of(request, std::ssize(result) - 4);
    x_ = side_of(request, std::ssize(result) - 3);
    if (dot_ && width_ > 1) word_channels_ = dot_->steps();
    if (dot_ && width_ == 1 && x_.dilation == 1) word_taps_ = dot_->steps();

    const Limits& limits = request.target.limits;
    x_.divide(std::min<int64_t>(limits.vector_registers / 2, 48 / x_.stride));
    const int64_t rows = staged_bytes / (x_.staged() * limits.vector_bytes);
    y_.divide(((rows - y_.staged()) / y_.stride) + 1);
    const Size patches = max(images_ * y_.patches() * x_.patches(), 1);
    const Size vectors = ceil_divide(channels_, lanes_);
    // Threads do not share a cache line of the result, unless the channels are few.
    stretch_ = lanes_ * round_up(ceil_divide(vectors, ceil_divide(4 * limits.units, patches)),
                                 std::max(4 / byte_width(c_.epilogue.stores[0].dtype), 1));
  }

  Routine generate() {
    const std::vector<Axis> axes = {{"image", images_},
                                    {"down", y_.patches()},
                                    {"across", x_.patches()},
                                    {"stretch", ceil_divide(channels_, stretch_)}};
    const Launch launch =
        builder_.finish(element_count(extents_of(axes)), c_.operations() + c_.epilogue.operations,
                        [&](const Register& task) { emit_task(Point{}.at(axes, task).variables); });
    return {.launches = {launch}, .checks = c_.epilogue.checks};
  }

 private:
  Register number(const Size& size) { return builder_.size(size); }
  Pointer vector_at(const Pointer& block, const Register& position) {
    return builder_.offset(block, position * lanes_);
  }
  /// The words of weights along a row of the window, and along the channels of a group.
  int64_t words() const { return ceil_divide(x_.window, word_taps_).value(); }
  int steps() const { return width_ / word_channels_; }
  Point at_channels(const Register& row) const {
    const Point point =
        Point{}.with(name_of(c_.row), row).with(name_of(channel_variable_), channel_);
    return along(point, channel_variable_, lanes_, {});
  }

  void emit_task(const Variables& task) {
    image_ = task.at("image");
    top_ = task.at("down") * number(y_.patch);
    left_edge_ = task.at("across") * number(x_.patch);
    staged_ = builder_.allocate_on_stack(sum_type_, y_.staged() * x_.staged() * lanes_);
    weights_ = builder_.allocate_on_stack(sum_type_, y_.window * steps() * words() * lanes_);
    sums_ = builder_.allocate_on_stack(sum_type_, x_.patch * lanes_);
    zeros_ = builder_.allocate_on_stack(storage_type(c_.left_dtype), lanes_);
    builder_.store(zeros_, splat(builder_.real(zeros_.element, 0), lanes_));

    const Register rows = minimum(number(y_.outputs) - top_, number(y_.patch));
    const Register first = task.at("stretch") * number(stretch_);
    const Register end = minimum(first + number(stretch_), number(channels_));
    builder_.for_each(first, end, lanes_, [&](const Register& channel) {
      // The last vector overlaps the one before, which is cheaper than a mask.
      channel_ = minimum(channel, number(channels_ - lanes_));
      stage_weights();
      stage_inputs(number(y_.staged()) - (number(y_.patch) - rows) * number(y_.stride));
      builder_.for_each(number(0), rows, 1, [&](const Register& row) {
        if (is_large()) {
          prefetch_inputs(row, rows);
          prefetch_results(top_ + row);
        }
        sum_row(row);
        finish_row(top_ + row);
      });
    });
  }

  /// On a smaller image, prefetching takes more time than it saves.
  bool is_large() const {
    constexpr int64_t most_cached_bytes = 4 << 20;
    return typical_value(images_ * y_.inputs * x_.inputs * channels_) >
           most_cached_bytes / byte_width(c_.left_dtype);
  }

  /// A vector's lines lie too far apart for the processor to foresee them. So each of the patch's
  /// `rows` asks for its share of those that the next vector will need.
  void prefetch_inputs(const Register& row, const Register& rows) {
    const Size y = index_variable("y", y_.inputs);
    const Size x = index_variable("x", x_.inputs);
    const Size image = index_variable("image", images_);
    const Size address = left_.offset + image * left_.strides[0] + y * y_.stride_in_memory +
                         x * x_.stride_in_memory + channel_variable_;
    const auto within = [&](const Size& variable, const Side& side, const Register& first) {
      const Register begin = first * number(side.stride) - number(side.before);
      const Register end = minimum(begin + number(side.staged()), number(side.inputs));
      return Span{variable, maximum(begin, number(0)), end - maximum(begin, number(0))};
    };
    const Span lines = within(y, y_, top_).share(row, rows);
    const Span channels = {channel_variable_, first_input() + number(lanes_ / multiplier_),
                           number(lanes_ / multiplier_)};
    builder_.for_each(lines.first, lines.first + lines.count, 1, [&](const Register& line) {
      prefetch_patch(builder_, 0, zeros_.element, address,
                     Point{}.with(name_of(image), image_).with(name_of(y), line),
                     within(x, x_, left_edge_), channels);
    });
  }

  void prefetch_results(const Register& y) {
    const Span pixels = pixels_of(y);
    prefetch_patches(builder_, c_.epilogue, at_channels(pixels.first), pixels, next_vector());
  }

  Span next_vector() { return {channel_variable_, channel_ + number(lanes_), number(lanes_)}; }

  /// Those of the patch in row `y` of the result.
  Span pixels_of(const Register& y) {
    return {c_.row, (image_ * number(y_.outputs) + y) * number(x_.outputs) + left_edge_,
            minimum(number(x_.outputs) - left_edge_, number(x_.patch))};
  }

  /// `word` with `next` as its last step, and the others moved down by one.
  Register shifted_in(const Register& word, const Register& next) {
    if (!dot_) return convert(next, sum_type_);
    const int bits = 32 / dot_->steps();
    const Register last = convert(next, DType::i32) << (32 - bits);
    return word_taps_ * word_channels_ == 1
               ? last
               : bitcast(bitcast(word, DType::u32) >> bits, DType::i32) | last;
  }

  Register zero(DType dtype) { return splat(builder_.real(dtype, 0), lanes_); }
  DType word_type() const { return dot_ ? DType::i32 : sum_type_; }

  /// The first word of a row is filled up with zeros.
  void stage_weights() {
    const DType dtype = dot_ ? storage_type(c_.right_dtype) : c_.right_dtype;
    const Element weight = Element::loaded(1, dtype, c_.right_address);
    builder_.for_each(number(0), number(y_.window * steps()), 1, [&](const Register& line) {
      const Register row = divide_natural(line, number(steps()));
      const Register first_step = (line - row * steps()) * word_channels_;
      Register word = zero(word_type());
      for (int64_t tap = 0; tap < x_.window; ++tap) {
        const Point point =
            at_channels(row).with(name_of(c_.tap), row * number(x_.window) + number(tap));
        for (int i = 0; i < word_channels_; ++i)
          word = shifted_in(
              word, value_at(builder_, weight, point.with(name_of(c_.step), first_step + i)));
        if (const int64_t left = x_.window - 1 - tap; left % word_taps_ == 0)
          builder_.store(vector_at(weights_, line * number(words()) +
                                                 number(words() - 1 - (left / word_taps_))),
                         word);
      }
    });
  }

  Register first_input() { return divide_natural(channel_, number(multiplier_)); }

  /// Each input in the lanes of all its outputs.
  Register load_inputs(const Pointer& source) {
    Register inputs = builder_.load(source, lanes_ / multiplier_);
    if (multiplier_ == 1) return inputs;
    std::vector<int> picked(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) picked[lane] = lane / multiplier_;
    return pick_lanes(inputs, inputs, picked);
  }

  /// Where a word has several taps, each place holds the one that ends there.
  void stage_inputs(const Register& rows) {
    const auto is_inside = [&](const Register& place, const Side& side) {
      return bitcast(place, DType::u64) < bitcast(number(side.inputs), DType::u64);
    };
    const Pointer image = builder_.offset(builder_.buffer(0, zeros_.element),
                                          image_ * number(left_.strides[0]) + number(left_.offset));
    builder_.for_each(number(0), rows, 1, [&](const Register& row) {
      const Register y = top_ * number(y_.stride) - number(y_.before) + row;
      const Pointer line = builder_.offset(image, y * number(y_.stride_in_memory) + first_input());
      const auto stage = [&](const Register& column, const Registers& word) {
        const Register x = left_edge_ * number(x_.stride) - number(x_.before) + column;
        const Pointer source =
            builder_.choose(is_inside(y, y_) & is_inside(x, x_),
                            builder_.offset(line, x * number(x_.stride_in_memory)), zeros_);
        const Pointer place = vector_at(staged_, row * number(x_.staged()) + column);
        const Register stored = load_inputs(source);
        if (word_channels_ > 1) {
          builder_.store(place, stored);
          return word;
        }
        const Register next = shifted_in(word[0], from_storage(stored, c_.left_dtype));
        builder_.store(place, next);
        return Registers{next};
      };
      builder_.loop(number(0), number(x_.staged()), 1, {zero(word_type())}, stage);
    });
  }

  /// Each lane gets that word of its own group.
  Register read_input(const Pointer& place, int step) {
    Register all = builder_.load({place.address, word_type()}, lanes_ / word_channels_);
    if (width_ == 1) return all;
    std::vector<int> picked(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) picked[lane] = (lane / width_ * steps()) + step;
    return pick_lanes(all, all, picked);
  }

  Registers add_line(const Pointer& line, const Pointer& weights, int step, Registers sums) {
    std::map<int64_t, Register> inputs;  // neighbouring outputs share them
    std::map<int64_t, Register> factors;
    for (int64_t output = 0; output < x_.patch; ++output) {
      for (int64_t word = 0; word < words(); ++word) {
        const int64_t last_tap = x_.window - 1 - ((words() - 1 - word) * word_taps_);
        const int64_t place = (output * x_.stride) + (last_tap * x_.dilation);
        if (!inputs.contains(place))
          inputs[place] = read_input(vector_at(line, number(place)), step);
        if (!factors.contains(word))
          factors[word] =
              builder_.load({vector_at(weights, number(word)).address, word_type()}, lanes_);
        Register& sum = sums[output];
        sum = dot_ ? dot_->add(builder_, sum, inputs[place], factors[word])
                   : fma(inputs[place], factors[word], sum);
      }
    }
    return sums;
  }

  void sum_row(const Register& row) {
    if (width_ > 1) builder_.free_vector_registers();
    const auto add_tap = [&](const Register& tap, Registers sums) {
      const Pointer line = vector_at(
          staged_, (row * number(y_.stride) + tap * number(y_.dilation)) * number(x_.staged()));
      for (int step = 0; step < steps(); ++step)
        sums = add_line(line, vector_at(weights_, (tap * steps() + step) * number(words())), step,
                        std::move(sums));
      return sums;
    };
    const Registers sums = builder_.loop(number(0), number(y_.window), 1,
                                         Registers(x_.patch, zero(sum_type_)), add_tap);
    for (int64_t output = 0; output < x_.patch; ++output)
      builder_.store(vector_at(sums_, number(output)), sums[output]);
  }

  void finish_row(const Register& y) {
    const Span pixels = pixels_of(y);
    builder_.for_each(number(0), pixels.count, 1, [&](const Register& output) {
      Evaluator evaluator = c_.epilogue_at(at_channels(pixels.first + output),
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
  Size channels_, channel_variable_;
  int width_ = 1;                          // the inputs of a group
  int multiplier_ = 1;                     // the outputs for each input
  int word_taps_ = 1, word_channels_ = 1;  // that one instruction takes
  Size images_, stretch_;
  Side y_, x_;

  // Of the task that is being written.
  Register image_, top_, left_edge_, channel_;
  Pointer staged_{}, weights_{}, sums_{}, zeros_{};
};

}  // namespace

Routine cpu_narrow_groups(const Request& request) { return NarrowGroups(request).generate(); }

}  // namespace turnout::kernels
