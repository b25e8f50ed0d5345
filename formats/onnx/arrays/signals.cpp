// Signal processing. A signal's last axis holds its real part, or both parts.
#include "formats/onnx/operators.h"
#include "ops/signal/matrix_fft.h"
#include "turnout/complex.h"
#include "turnout/fft.h"

namespace turnout::onnx {
namespace {

/// A real or a complex signal, from the parts along the last axis.
Tensor joined_parts(const Tensor& x) {
  expect(is_float(x.dtype()), "expected floats, found {}", x.dtype());
  expect(x.extent(-1) == 1 || x.extent(-1) == 2, "the last size must be 1 or 2, found {}",
         x.extent(-1));
  const Tensor first = picked(widen(x), -1, 0);
  return x.extent(-1) == 2 ? complex(first, picked(widen(x), -1, 1)) : first;
}

Tensor parts_of(const Tensor& z, DType dtype) {
  return astype(is_complex(z.dtype()) ? stack({real(z), imag(z)}, -1) : append_axes(z), dtype);
}

Size one_side(const Size& length) { return floor_divide(length, 2) + 1; }

Size positive_size(Call& call, const Size& size, std::string_view what) {
  call.require(min(size - 1, 0), fmt::format("{} is {{}}, expected 1 or more", what), {size});
  return max(size, 1);
}

/// Along the last axis.
Tensor spectrum_of(const Tensor& signal, const Size& length, bool one_sided,
                   bool is_framed = false) {
  expect(!one_sided || !is_complex(signal.dtype()), "a one-sided transform needs a real signal");
  // Frames are short, and share one matrix.
  if (fft::suits_matrices(length) || (is_framed && !length.is_constant()))
    return fft::transform_by_matrices(fitted(signal, -1, length),
                                      one_sided ? one_side(length) : length);
  return one_sided ? fft::rfft(signal, length) : fft::fft(signal, length);
}

Tensor signal_of(Tensor spectrum, const Integer& length, bool one_sided) {
  if (!fft::suits_matrices(length))
    return one_sided ? fft::irfft(spectrum, length) : fft::ifft(spectrum, length);
  if (one_sided) {
    const Tensor half = fitted(spectrum, -1, one_side(length));
    spectrum =
        concat({half, conj(flip(narrow(half, -1, 1, length - one_side(length)), Extents{-1}))}, -1);
  }
  const Tensor sums = spectrum_of(conj(spectrum), length, false);
  return one_sided ? real(sums) / length : complex(real(sums) / length, -imag(sums) / length);
}

int64_t read_signal_axis(Call& call, int64_t rank) {
  Extents axes = {call.opset() < 20 ? call.integer("axis", 1) : -2};
  if (call.has_input(2)) axes = call.constants(2);
  expect(axes.size() == 1, "expected one axis, found {}", axes.size());
  const int64_t axis = normalize_axis(axes[0], rank);
  expect(axis != rank - 1, "the last axis holds the parts, and cannot be transformed");
  return axis;
}

Tensor discrete_transform(Call& call) {
  const Tensor x = call.tensor_of_fixed_width(0, 2);
  const int64_t axis = read_signal_axis(call, x.ndim());
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  Size length = inverse && one_sided ? (x.extent(axis) - 1) * 2 : x.extent(axis);
  length = positive_size(call, call.has_input(1) ? call.size(1) : length, "the length");
  const Tensor given = moveaxis(joined_parts(x), axis, -1);
  const Tensor y =
      inverse ? signal_of(given, length, one_sided) : spectrum_of(given, length, one_sided);
  return parts_of(moveaxis(y, -1, axis), x.dtype());
}

Tensor short_time_transform(Call& call) {
  Tensor x = call.tensor_of_least_rank(0, 2);
  // PyTorch exports a real signal without the axis of the parts.
  x = x.ndim() == 2 ? append_axes(x) : call.tensor_of_fixed_width(0);
  expect(x.ndim() == 3, "the signal needs rank 3, found {}", x.shape());
  const Size step = positive_size(call, call.size(1), "frame_step");
  Size length = call.has_input(2) ? call.tensor(2, 1).extent(0) : x.extent(1);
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
  const Tensor places = (count_to(count, 1) * step) + count_to(length);
  Tensor frames = take(joined_parts(x), places, 1);
  if (call.has_input(2)) frames = frames * widen(reshape(call.tensor(2), {length}));
  const bool is_framed = call.has_input(2) || call.has_input(3);
  return parts_of(spectrum_of(frames, length, call.flag("onesided", true), is_framed), x.dtype());
}

/// The sum of `coefficients[k] * cos(k * angle)`.
Tensor cosine_window(Call& call, const std::vector<double>& coefficients) {
  const DType dtype = to_dtype(call.integer("output_datatype", 1));
  const DType wide = dtype == DType::f64 ? DType::f64 : DType::f32;
  const Size length = positive_size(call, call.size(0), "the size");
  const Size period = call.flag("periodic", true) ? length : length - 1;
  const Tensor place = count_to(length);
  Tensor sum = astype(coefficients[0], wide);
  for (int64_t k = 1; k < std::ssize(coefficients); ++k)
    sum = sum + (fft::cosine_of_turn(place * k, period, wide) * coefficients[k]);
  return astype(sum, dtype);
}

Tensor hann_window(Call& call) { return cosine_window(call, {0.5, -0.5}); }

Tensor hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, -21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54F), -call.real("beta", 0.46F)});
}

Tensor blackman_window(Call& call) { return cosine_window(call, {0.42, -0.5, 0.08}); }

Tensor mel_weights(Call& call) {
  const Size bands = positive_size(call, call.size(0), "num_mel_bins");
  const Size length = positive_size(call, call.size(1), "dft_length");
  const auto number = [&](std::size_t index) { return widen(reshape(call.tensor(index), {})); };
  // The mel scale is log(1 + hertz / 700), times a constant that cancels.
  constexpr double knee = 700;
  const Tensor low = log1p(number(3) / knee);
  const Tensor step = (log1p(number(4) / knee) - low) / (bands + 2);
  const Tensor mels = (astype(count_to(bands + 2), low.dtype()) * step) + low;
  const Tensor edges = floor(expm1(mels) * knee * (length + 1) / astype(number(2), low.dtype()));
  const Tensor first = narrow(edges, 0, 0, bands);
  const Tensor peak = narrow(edges, 0, 1, bands);
  const Tensor last = narrow(edges, 0, 2, bands);
  const Tensor bin = astype(count_to(one_side(length), 1), low.dtype());
  const Tensor rise = (bin - first) / maximum(peak - first, 1);
  const Tensor fall = (last - bin) / maximum(last - peak, 1);
  const Tensor weights = where(equal(bin, peak), 1, maximum(where(bin < peak, rise, fall), 0));
  return astype(weights, to_dtype(call.integer("output_datatype", 1)));
}

const Family family{
    {"BlackmanWindow", blackman_window}, {"DFT", discrete_transform},
    {"HammingWindow", hamming_window},   {"HannWindow", hann_window},
    {"MelWeightMatrix", mel_weights},    {"STFT", short_time_transform},
};

}  // namespace

}  // namespace turnout::onnx
