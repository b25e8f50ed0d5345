// Signal processing. A signal's last axis holds its real part, or both parts.
#include <array>

#include "formats/onnx/arrays/fourier.h"

namespace turnout::onnx {
namespace {

Signal parts_of(const Term& x) {
  expect(is_float(x.dtype()), "expected floats, found {}", x.dtype());
  expect(x.extent(-1) == 1 || x.extent(-1) == 2, "the last size must be 1 or 2, found {}",
         x.extent(-1));
  const Term wide = x.widened();
  return {wide.at(-1, 0), x.extent(-1) == 2 ? std::optional(wide.at(-1, 1)) : std::nullopt};
}

Term joined_parts(const Signal& x) {
  if (!x.imaginary) return x.real.extended();
  return x.real.like(x.real.builder().concat({x.real.extended(), x.imaginary->extended()}, -1));
}

Size one_side(const Size& length) { return floor_divide(length, 2) + 1; }

Size positive_size(Call& call, const Size& size, std::string_view what) {
  call.require(min(size - 1, 0), fmt::format("{} is {{}}, expected 1 or more", what), {size});
  return max(size, 1);
}

/// The whole spectrum of a real signal, from its first half.
Signal mirrored(const Signal& half, const Size& length) {
  const Term bin = Term::iota(half.real.builder(), length);
  const Term opposite = -bin + length;
  Signal whole = half.map([&](const Term& part) {
    return part.fitted(-1, one_side(length)).gather({bin.at_most(opposite)}, -1);
  });
  if (whole.imaginary)
    whole.imaginary = choose(bin <= opposite, *whole.imaginary, -*whole.imaginary);
  return whole;
}

int64_t read_signal_axis(Call& call, int64_t rank) {
  Extents axes = {call.opset() < 20 ? call.integer("axis", 1) : -2};
  if (call.has_input(2)) axes = call.constants(2);
  expect(axes.size() == 1, "expected one axis, found {}", axes.size());
  const int64_t axis = normalize_axis(axes[0], rank);
  expect(axis != rank - 1, "the last axis holds the parts, and cannot be transformed");
  return axis;
}

Value discrete_transform(GraphBuilder& builder, Call& call) {
  const Term x = input_with_fixed_last_size(builder, call, 0, 2);
  const int64_t axis = read_signal_axis(call, x.rank());
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  Size length = inverse && one_sided ? (x.extent(axis) - 1) * 2 : x.extent(axis);
  length = positive_size(call, call.has_input(1) ? call.size(1) : length, "the length");

  Signal y = parts_of(x.move_axis(axis, -2));
  expect(inverse || !one_sided || !y.imaginary, "a one-sided transform needs a real signal");
  y = inverse && one_sided ? mirrored(y, length)
                           : y.map([&](const Term& part) { return part.fitted(-1, length); });
  if (inverse) {
    y = fourier_transform(y.conjugate(), length).conjugate();
    y = y.map([&](const Term& part) { return part / length; });
    if (one_sided) y.imaginary.reset();
  } else {
    y = fourier_transform(y, one_sided ? one_side(length) : length);
  }
  return joined_parts(y).cast(x.dtype()).move_axis(-2, axis);
}

Value short_time_transform(GraphBuilder& builder, Call& call) {
  Term x(builder, call.input_of_rank(0, 2));
  // PyTorch exports a real signal without the axis of the parts.
  x = x.rank() == 2 ? x.extended() : input_with_fixed_last_size(builder, call, 0);
  expect(x.rank() == 3, "the signal needs rank 3, found {}", to_string(x.shape()));
  const Size step = positive_size(call, call.size(1), "frame_step");
  const bool is_framed = call.has_input(2) || call.has_input(3);
  Size length = call.has_input(2) ? input_term(builder, call, 2, 1).extent(0) : x.extent(1);
  if (call.has_input(3)) {
    const Size given = call.size(3);
    if (call.has_input(2))
      call.require(given - length, "frame_length is {}, but the window has size {}",
                   {given, length});
    if (!call.has_input(2) || given.is_constant()) length = given;
  }
  length = positive_size(call, length, "the frames' length");
  const Size slack = x.extent(1) - length;
  call.require(min(slack, 0), "a frame of {} does not fit in size {}", {length, x.extent(1)});

  const Size count = floor_divide(max(slack, 0), step) + 1;
  const Term places = (Term::iota(builder, count, 1) * step) + Term::iota(builder, length);
  const Signal frames = parts_of(x).map([&](const Term& part) {
    const Term plain = part.gather({places}, 1);
    return call.has_input(2) ? plain * x.like(call.input(2)).reshape({length}).widened() : plain;
  });
  const bool one_sided = call.flag("onesided", true);
  expect(!one_sided || !frames.imaginary, "a one-sided transform needs a real signal");
  const Size bins = one_sided ? one_side(length) : length;
  // Frames are short, and share one matrix.
  const bool is_direct = is_framed && !length.is_constant();
  return joined_parts(is_direct ? direct_transform(frames, bins) : fourier_transform(frames, bins))
      .cast(x.dtype());
}

/// The sum of `coefficients[k] * cos(k * angle)`.
Term cosine_window(GraphBuilder& builder, Call& call, const std::vector<double>& coefficients) {
  const DType dtype = to_dtype(call.integer("output_datatype", 1));
  const DType wide = dtype == DType::f64 ? DType::f64 : DType::f32;
  const Size length = positive_size(call, call.size(0), "the size");
  const Size period = call.flag("periodic", true) ? length : length - 1;
  const Term place = Term::iota(builder, length);
  Term sum = place.like(builder.scalar(wide, coefficients[0]));
  for (int64_t k = 1; k < std::ssize(coefficients); ++k)
    sum = sum + (cosine_of_turn(place * k, period, wide) * coefficients[k]);
  return sum.cast(dtype);
}

Value hann_window(GraphBuilder& builder, Call& call) {
  return cosine_window(builder, call, {0.5, -0.5});
}

Value hamming_window(GraphBuilder& builder, Call& call) {
  if (call.opset() < 29) return cosine_window(builder, call, {25.0 / 46, -21.0 / 46});
  return cosine_window(builder, call, {call.real("alpha", 0.54F), -call.real("beta", 0.46F)});
}

Value blackman_window(GraphBuilder& builder, Call& call) {
  return cosine_window(builder, call, {0.42, -0.5, 0.08});
}

Value mel_weights(GraphBuilder& builder, Call& call) {
  const Size bands = positive_size(call, call.size(0), "num_mel_bins");
  const Size length = positive_size(call, call.size(1), "dft_length");
  const auto number = [&](std::size_t index) {
    return input_term(builder, call, index).reshape({}).widened();
  };
  // The mel scale is log(1 + hertz / 700), times a constant that cancels.
  constexpr double knee = 700;
  const Term low = (number(3) / knee).map(Op::log1p);
  const Term step = ((number(4) / knee).map(Op::log1p) - low) / (bands + 2);
  const Term mels = (Term::iota(builder, bands + 2).cast(low.dtype()) * step) + low;
  const Term edges =
      (mels.map(Op::expm1) * knee * (length + 1) / number(2).cast(low.dtype())).map(Op::floor);
  const Term first = edges.slice(0, 0, bands);
  const Term peak = edges.slice(0, 1, bands);
  const Term last = edges.slice(0, 2, bands);
  const Term bin = Term::iota(builder, one_side(length), 1).cast(low.dtype());
  const Term rise = (bin - first) / (peak - first).at_least(1);
  const Term fall = (last - bin) / (last - peak).at_least(1);
  const Term weights = choose(bin.equals(peak), 1, choose(bin < peak, rise, fall).at_least(0));
  return weights.cast(to_dtype(call.integer("output_datatype", 1)));
}

constexpr auto operators = std::to_array<Operator>({
    {"BlackmanWindow", blackman_window},
    {"DFT", discrete_transform},
    {"HammingWindow", hamming_window},
    {"HannWindow", hann_window},
    {"MelWeightMatrix", mel_weights},
    {"STFT", short_time_transform},
});

}  // namespace

std::span<const Operator> signal_operators() { return operators; }

}  // namespace turnout::onnx
