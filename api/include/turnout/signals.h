// Convolutions and filters. A `mode` is "full", "same" or "valid". A `boundary` is "constant",
// "replicate", "symmetric" or "circular", or SciPy's "fill", "symm" or "wrap".
#pragma once

#include "turnout/operations.h"

namespace turnout {

/// The convolution of two vectors. The mode is "full", "valid", or "same" for the length of the
/// longer one.
Tensor convolve(const Tensor& x, const Tensor& y, std::string_view mode = "full");
/// The cross-correlation of two vectors, with the modes of `convolve`.
Tensor correlate(const Tensor& x, const Tensor& y, std::string_view mode = "valid");

namespace signal {

/// The convolution of operands of one rank. The mode is "full", "valid", or "same" for the shape of
/// the first.
Tensor convolve(const Tensor& x, const Tensor& y, std::string_view mode = "full");
/// The cross-correlation of operands of one rank, with the modes of `convolve`.
Tensor correlate(const Tensor& x, const Tensor& y, std::string_view mode = "full");
/// The convolution of two matrices. The `boundary` is "fill", "symm" or "wrap".
Tensor convolve2d(const Tensor& x, const Tensor& y, std::string_view mode = "full",
                  std::string_view boundary = "fill", const Tensor& fillvalue = 0);
/// The cross-correlation of two matrices, with the options of `convolve2d`.
Tensor correlate2d(const Tensor& x, const Tensor& y, std::string_view mode = "full",
                   std::string_view boundary = "fill", const Tensor& fillvalue = 0);

struct ImageFilterOptions {
  std::string boundary = "constant";
  Tensor fillvalue = 0;
  std::string mode = "same";
  bool convolve = false;  // whether the kernel is turned round
  Axes axes;              // of the image, one for each of the kernel's; by default the last ones
};
/// Sums the neighbours of each element, weighted by `kernel`, whose centre is at half its size.
Tensor imfilter(const Tensor& image, const Tensor& kernel, const ImageFilterOptions& options = {});

struct Filtered {
  Tensor output;
  Tensor state;  // the `zi` that continues the signal
};
/// The recurrence `a[0] y[n] + a[1] y[n - 1] + ... = b[0] x[n] + b[1] x[n - 1] + ...`. The state is
/// that of the transposed direct form II: along `axis`, one element less than the longer of the
/// two.
Filtered lfilter(const Tensor& b, const Tensor& a, const Tensor& x, int64_t axis = -1,
                 const std::optional<Tensor>& zi = {});

/// Equal weights for `imfilter`. A `size` has one entry for both axes, or one for each.
Tensor average_kernel(const Extents& size = {3}, DType dtype = get_default_dtype());
/// Weights for `imfilter` that average over a disk.
Tensor disk_kernel(double radius = 5, DType dtype = get_default_dtype());
/// Gaussian weights for `imfilter`, with a sum of 1.
Tensor gaussian_kernel(const Extents& size = {3}, double sigma = 0.5,
                       DType dtype = get_default_dtype());
/// A Laplacian of 3 by 3 for `imfilter`. `alpha` weighs the corners.
Tensor laplacian_kernel(double alpha = 0.2, DType dtype = get_default_dtype());
/// The Laplacian of a Gaussian, for `imfilter`.
Tensor log_kernel(const Extents& size = {5}, double sigma = 0.5, DType dtype = get_default_dtype());
/// A blur along a line, for `imfilter`. `angle` is in degrees, anticlockwise from the horizontal.
Tensor motion_kernel(double length = 9, double angle = 0, DType dtype = get_default_dtype());
/// Prewitt's filter for horizontal edges.
Tensor prewitt_kernel(DType dtype = get_default_dtype());
/// Sobel's filter for horizontal edges.
Tensor sobel_kernel(DType dtype = get_default_dtype());
/// A sharpening filter: the identity less `laplacian_kernel`.
Tensor unsharp_kernel(double alpha = 0.2, DType dtype = get_default_dtype());

}  // namespace signal
}  // namespace turnout
