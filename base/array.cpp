#include "base/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/blocks.h"
#include "base/error.h"

namespace turnout {
namespace {

template <typename T>
T read(const Bytes& bytes, int64_t position) {
  T value;
  std::memcpy(&value, bytes.data() + (position * sizeof(T)), sizeof(T));
  return value;
}

template <typename T>
void write(const Bytes& bytes, int64_t position, T value) {
  std::memcpy(bytes.data() + (position * sizeof(T)), &value, sizeof(T));
}

/// An IEEE-style float of 8 or 16 bits.
struct SmallFloat {
  int mantissa_bits;
  int bias;
  int sign_bit;
  int overflow;  // the code after the largest finite one
  int nan;       // the same code, in a format without infinities

  double decode(int bits) const {
    const int magnitude = bits & (sign_bit - 1);
    const int exponent = std::max(magnitude >> mantissa_bits, 1);
    double value =
        std::ldexp(magnitude - ((exponent - 1) << mantissa_bits), exponent - bias - mantissa_bits);
    if (magnitude >= overflow) value = magnitude == overflow && overflow != nan ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
  }

  int encode(double value) const {
    const int sign = std::signbit(value) ? sign_bit : 0;
    if (std::isnan(value)) return sign | nan;
    const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias + 1);
    const double steps = std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent));
    const double magnitude = steps + ((exponent + bias - 1) << mantissa_bits);
    return sign | static_cast<int>(std::min<double>(magnitude, overflow));
  }
};

SmallFloat format_of(DType dtype) {
  switch (dtype) {
    case DType::f8e4m3: return {3, 7, 0x80, 0x7f, 0x7f};
    case DType::f8e5m2: return {2, 15, 0x80, 0x7c, 0x7e};
    case DType::f16: return {10, 15, 0x8000, 0x7c00, 0x7e00};
    default: return {7, 127, 0x8000, 0x7f80, 0x7fc0};
  }
}

int64_t saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  const int bits = (8 * byte_width(dtype)) - (is_signed(dtype) ? 1 : 0);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - bits));
  if (value >= std::ldexp(1.0, bits)) return highest;
  if (is_unsigned(dtype)) return static_cast<int64_t>(static_cast<uint64_t>(std::max(value, 0.0)));
  return value <= -std::ldexp(1.0, bits) ? ~highest : static_cast<int64_t>(value);
}

std::size_t storage_size(DType dtype, const Extents& extents) {
  const auto text = [&] { return to_string(TensorType{dtype, to_shape(extents)}); };
  if (std::ranges::any_of(extents, [](int64_t extent) { return extent < 0; })) {
    fail(ErrorCode::invalid_argument, "{} has a negative size", text());
  }
  if (const int block = info(dtype).block_elements;
      block > 1 && (extents.empty() || extents.back() % block != 0)) {
    fail(ErrorCode::invalid_argument, "the rows of {} are not whole blocks of {}", text(), block);
  }
  return byte_count(dtype, extents);
}

template <std::size_t width>
void copy_row(std::byte* destination, const std::byte* source, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(destination + (i * width), source + (i * stride * int64_t{width}), width);
  }
}

}  // namespace

Array::Array(DType dtype, Extents extents)
    : dtype_(dtype),
      extents_(std::move(extents)),
      bytes_(Bytes::allocate(storage_size(dtype, extents_))) {}

Array::Array(DType dtype, Extents extents, Bytes bytes)
    : dtype_(dtype), extents_(std::move(extents)), bytes_(std::move(bytes)) {
  if (const std::size_t needed = storage_size(dtype, extents_); bytes_.size() != needed) {
    fail(ErrorCode::invalid_file, "{} needs {} bytes, found {}", to_string(type()), needed,
         bytes_.size());
  }
}

Array Array::absent(DType dtype, Extents extents) { return {dtype, std::move(extents), nullptr}; }

Array Array::of_reals(DType dtype, Extents extents, const std::vector<double>& values) {
  Array array(dtype, std::move(extents), Bytes::allocate(values.size() * byte_width(dtype)));
  for (int64_t i = 0; i < std::ssize(values); ++i) array.set_real(i, values[i]);
  return array;
}

Array Array::of_integers(DType dtype, Extents extents, const std::vector<int64_t>& values) {
  Array array(dtype, std::move(extents), Bytes::allocate(values.size() * byte_width(dtype)));
  for (int64_t i = 0; i < std::ssize(values); ++i) array.set_integer(i, values[i]);
  return array;
}

Array Array::parts() const {
  Array result = *this;
  result.dtype_ = part_type(dtype_);
  if (is_pair(dtype_)) result.extents_.push_back(2);
  return result;
}

double Array::real(int64_t position) const {
  switch (dtype_) {
    case DType::f32: return read<float>(bytes_, position);
    case DType::f64: return read<double>(bytes_, position);
    case DType::f16:
    case DType::bf16: return format_of(dtype_).decode(read<uint16_t>(bytes_, position));
    case DType::f8e4m3:
    case DType::f8e5m2: return format_of(dtype_).decode(read<uint8_t>(bytes_, position));
    case DType::u64: return static_cast<double>(read<uint64_t>(bytes_, position));
    default:
      if (is_quantized(dtype_)) return decode_element(dtype_, bytes_.data(), position);
      return is_pair(dtype_) ? parts().real(2 * position) : static_cast<double>(integer(position));
  }
}

int64_t Array::integer(int64_t position) const {
  switch (dtype_) {
    case DType::boolean: return read<uint8_t>(bytes_, position) != 0 ? 1 : 0;
    case DType::i8: return read<int8_t>(bytes_, position);
    case DType::i16: return read<int16_t>(bytes_, position);
    case DType::i32: return read<int32_t>(bytes_, position);
    case DType::u8: return read<uint8_t>(bytes_, position);
    case DType::u16: return read<uint16_t>(bytes_, position);
    case DType::u32: return read<uint32_t>(bytes_, position);
    case DType::i64:
    case DType::u64: return read<int64_t>(bytes_, position);
    default: fail(ErrorCode::unsupported, "cannot read {} elements as numbers", dtype_);
  }
}

void Array::set_real(int64_t position, double value) {
  switch (dtype_) {
    case DType::f32: write(bytes_, position, static_cast<float>(value)); break;
    case DType::f64: write(bytes_, position, value); break;
    case DType::f16:
    case DType::bf16: write<uint16_t>(bytes_, position, format_of(dtype_).encode(value)); break;
    case DType::f8e4m3:
    case DType::f8e5m2: write<uint8_t>(bytes_, position, format_of(dtype_).encode(value)); break;
    case DType::boolean: set_integer(position, value != 0 ? 1 : 0); break;
    default:
      set_integer(position, is_integer(dtype_) ? saturate(value, dtype_) : 0);
      if (is_pair(dtype_)) parts().set_real(2 * position, value);
  }
}

void Array::set_integer(int64_t position, int64_t value) {
  static_assert(std::endian::native == std::endian::little);
  if (is_quantized(dtype_)) fail(ErrorCode::unsupported, "cannot write numbers as {}", dtype_);
  if (is_pair(dtype_)) {
    Array both = parts();
    both.set_integer(2 * position, value);
    both.set_integer((2 * position) + 1, 0);
  } else if (dtype_ == DType::f32) {
    write(bytes_, position, static_cast<float>(value));  // through double would round twice
  } else if (is_float(dtype_) || is_float8(dtype_)) {
    set_real(position, static_cast<double>(value));
  } else {
    if (dtype_ == DType::boolean) value = value != 0 ? 1 : 0;
    std::memcpy(bytes_.data() + (position * byte_width(dtype_)), &value, byte_width(dtype_));
  }
}

bool Array::operator==(const Array& other) const {
  return dtype_ == other.dtype_ && extents_ == other.extents_ &&
         (bytes_.data() == other.bytes_.data() || bytes_.text() == other.bytes_.text());
}

void copy_strided(std::byte* destination, const Array& source, const Extents& extents,
                  const Extents& strides, int64_t offset) {
  if (element_count(extents) == 0) return;
  const int64_t width = byte_width(source.dtype());
  const int64_t count = extents.empty() ? 1 : extents.back();
  const int64_t stride = extents.empty() ? 1 : strides.back();
  const Extents rows(extents.begin(), extents.end() - (extents.empty() ? 0 : 1));
  const auto copy = [&](std::byte* to, const std::byte* from, int64_t elements) {
    if (width == 4) return copy_row<4>(to, from, elements, stride);
    if (width == 2) return copy_row<2>(to, from, elements, stride);
    for (int64_t i = 0; i < elements; ++i)
      std::memcpy(to + (i * width), from + (i * stride * width), width);
  };
  // Neighbouring rows of a transpose share their cache lines, so they take turns in short
  // stretches.
  constexpr std::size_t together = 32;
  const int64_t stretch = stride == 1 ? count : 8;
  std::vector<const std::byte*> starts;
  Extents index(rows.size());
  for (bool more = true; more; starts.clear()) {
    for (; more && starts.size() < together; more = advance(index, rows)) {
      int64_t start = offset;
      for (std::size_t axis = 0; axis < rows.size(); ++axis) start += index[axis] * strides[axis];
      starts.push_back(source.bytes().data() + (start * width));
    }
    for (int64_t first = 0; first < count; first += stretch) {
      std::byte* to = destination + (first * width);
      for (const std::byte* start : starts) {
        if (stride == 1) {
          std::memcpy(to, start, count * width);
        } else {
          copy(to, start + (first * stride * width), std::min(stretch, count - first));
        }
        to += count * width;
      }
    }
    destination += std::ssize(starts) * count * width;
  }
}

bool advance(Extents& index, const Extents& extents) {
  for (std::size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < extents[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace turnout
