// Small tables, worked out on the host in f64. docs/reference/scientific.md has the formulas.
#include <cmath>
#include <numbers>

#include "turnout/signals.h"

namespace turnout::signal {
namespace {

constexpr double widest = 1 << 15;

void require(bool holds, std::string_view name, std::string_view what, double found) {
  if (!holds) fail(ErrorCode::invalid_argument, "{}: {}, found {}", name, what, found);
}

struct Table {
  Extents size;
  std::vector<double> values;

  /// `weight` takes the offset from the centre, to the right and upwards.
  template <typename Weight>
  static Table of(std::string_view name, Extents size, const Weight& weight) {
    if (size.size() == 1) size.push_back(size[0]);
    if (size.size() != 2 || std::ranges::min(size) < 1 ||
        static_cast<double>(std::ranges::max(size)) > widest) {
      fail(ErrorCode::invalid_argument, "{}: expected one or two sizes from 1 to {}, found {}",
           name, widest, to_string(to_shape(size)));
    }
    const auto offset = [&](int axis, int64_t i) {
      return static_cast<double>(2 * i + 1 - size[axis]) / 2;
    };
    std::vector<double> values;
    for (int64_t row = 0; row < size[0]; ++row) {
      for (int64_t column = 0; column < size[1]; ++column)
        values.push_back(weight(offset(1, column), -offset(0, row)));
    }
    return {size, values};
  }

  double total() const { return std::accumulate(values.begin(), values.end(), 0.0); }

  Table normalized() && {
    const double sum = total();
    for (double& value : values) value /= sum;
    return std::move(*this);
  }

  Tensor as(std::string_view name, DType dtype) const {
    if (!is_float(dtype))
      fail(ErrorCode::invalid_argument, "{}: expected a float type, found {}", name, dtype);
    return Tensor(Array::of_reals(dtype, size, values));
  }
};

/// The odd size that reaches `reach` elements from the centre.
int64_t size_for(double reach) { return (2 * static_cast<int64_t>(reach)) + 1; }

/// The area of the disk within the rectangle from its centre to (x, y), with the sign of x y.
double corner_area(double radius, double x, double y) {
  const double width = std::min(std::abs(x), radius);
  const double height = std::min(std::abs(y), radius);
  const auto rim = [&](double at) { return std::sqrt((radius - at) * (radius + at)); };
  const auto under_rim = [&](double at) {
    return ((at * rim(at)) + (radius * radius * std::atan2(at, rim(at)))) / 2;
  };
  const double straight = std::min(width, rim(height));  // up to here the rectangle is inside
  return std::copysign((straight * height) + under_rim(width) - under_rim(straight), x * y);
}

Table gaussian(std::string_view name, const Extents& size, double sigma) {
  require(sigma > 0 && std::isfinite(sigma), name, "sigma must be positive", sigma);
  Table table = Table::of(name, size, [](double x, double y) { return (x * x) + (y * y); });
  const double nearest = std::ranges::min(table.values);  // so that not all of them underflow
  for (double& value : table.values) value = std::exp((nearest - value) / sigma / sigma / 2);
  return std::move(table).normalized();
}

Table laplacian(std::string_view name, double alpha) {
  require(alpha >= 0 && alpha <= 1, name, "alpha must be from 0 to 1", alpha);
  const double corner = alpha / (1 + alpha);
  const double side = (1 - alpha) / (1 + alpha);
  return {{3, 3}, {corner, side, corner, side, -4 / (1 + alpha), side, corner, side, corner}};
}

}  // namespace

Tensor average_kernel(const Extents& size, DType dtype) {
  constexpr std::string_view name = "average_kernel";
  return Table::of(name, size, [](double, double) { return 1.0; }).normalized().as(name, dtype);
}

Tensor disk_kernel(double radius, DType dtype) {
  constexpr std::string_view name = "disk_kernel";
  require(radius > 0 && radius < widest, name, "the radius must be positive and below 32768",
          radius);
  if (radius <= 0.5) return Table{{1, 1}, {1}}.as(name, dtype);
  const auto covered = [&](double x, double y) {
    const auto gap = [](double at) { return std::max(std::abs(at) - 0.5, 0.0); };
    if (std::hypot(gap(x), gap(y)) >= radius) return 0.0;
    return corner_area(radius, x + 0.5, y + 0.5) - corner_area(radius, x - 0.5, y + 0.5) -
           corner_area(radius, x + 0.5, y - 0.5) + corner_area(radius, x - 0.5, y - 0.5);
  };
  return Table::of(name, {size_for(std::ceil(radius - 0.5))}, covered).normalized().as(name, dtype);
}

Tensor gaussian_kernel(const Extents& size, double sigma, DType dtype) {
  return gaussian("gaussian_kernel", size, sigma).as("gaussian_kernel", dtype);
}

Tensor laplacian_kernel(double alpha, DType dtype) {
  return laplacian("laplacian_kernel", alpha).as("laplacian_kernel", dtype);
}

Tensor log_kernel(const Extents& size, double sigma, DType dtype) {
  constexpr std::string_view name = "log_kernel";
  const Table bell = gaussian(name, size, sigma);
  Table table = Table::of(name, size, [&](double x, double y) {
    return ((x * x) + (y * y) - (2 * sigma * sigma)) / std::pow(sigma, 4);
  });
  std::ranges::transform(table.values, bell.values, table.values.begin(), std::multiplies());
  const double mean = table.total() / static_cast<double>(table.values.size());
  for (double& value : table.values) value -= mean;
  return table.as(name, dtype);
}

Tensor motion_kernel(double length, double angle, DType dtype) {
  constexpr std::string_view name = "motion_kernel";
  require(length >= 1 && length < widest, name, "the length must be from 1 to 32767", length);
  require(std::isfinite(angle), name, "the angle must be finite", angle);
  const double radians = std::fmod(angle, 180) * std::numbers::pi / 180;
  const double right = std::cos(radians);
  const double up = std::sin(radians);
  const double half = (length - 1) / 2;
  const auto nearness = [&](double x, double y) {
    const double along = std::clamp((x * right) + (y * up), -half, half);
    return std::max(1 - std::hypot(x - (along * right), y - (along * up)), 0.0);
  };
  // The cosine of a right angle is not quite 0, and must not add a border of zeros.
  const auto size = [&](double slope) {
    return size_for(std::ceil((half * std::abs(slope)) - 1e-9));
  };
  return Table::of(name, {size(up), size(right)}, nearness).normalized().as(name, dtype);
}

Tensor prewitt_kernel(DType dtype) {
  return Table{{3, 3}, {1, 1, 1, 0, 0, 0, -1, -1, -1}}.as("prewitt_kernel", dtype);
}

Tensor sobel_kernel(DType dtype) {
  return Table{{3, 3}, {1, 2, 1, 0, 0, 0, -1, -2, -1}}.as("sobel_kernel", dtype);
}

Tensor unsharp_kernel(double alpha, DType dtype) {
  Table table = laplacian("unsharp_kernel", alpha);
  for (double& value : table.values) value = -value;
  table.values[4] += 1;
  return table.as("unsharp_kernel", dtype);
}

}  // namespace turnout::signal
