// cuDNN's backend interface, which compiles a graph of its own operations into one kernel.
#pragma once

#include <deque>
#include <span>

#include "backends/cuda/driver.h"
#include "base/shape.h"

namespace turnout::cuda {

inline ErrorCode cudnn_error_code(Status status) {
  constexpr Status out_of_host_memory = 4003;
  constexpr Status out_of_device_memory = 4004;
  return status == out_of_host_memory || status == out_of_device_memory ? ErrorCode::out_of_memory
                                                                        : ErrorCode::device_failure;
}

class CudnnGraph {
 public:
  // cuDNN's numbers.
  // NOLINTBEGIN(performance-enum-size)
  enum class Element : int { f32 = 0, f16 = 2, i32 = 4, bf16 = 9, boolean = 11 };
  enum class Pointwise : int {
    add = 0,
    multiply = 1,
    divide = 6,
    subtract = 9,
    exp = 13,
    log = 15,
    at_least = 303,
    position = 501,
    select = 601
  };
  enum class Reduction : int { add = 0, maximum = 3 };
  // NOLINTEND(performance-enum-size)

  struct Tensor {
    Handle descriptor;
    Extents extents;
  };

  /// Each call takes the addresses of its buffers and numbers in the order that they were added.
  Tensor buffer(Element element, const Extents& extents, const Extents& strides);
  Tensor number();

  Tensor apply(Pointwise operation, const std::vector<Tensor>& operands,
               Element result = Element::f32, int64_t axis = -1);
  Tensor reduce_last_axis(Reduction operation, const Tensor& x);
  Tensor matmul(const Tensor& a, const Tensor& b, const std::optional<Tensor>& into = {});

  /// Takes the first kernel of cuDNN's ranking that fits the workspace.
  void compile(Handle library, int64_t most_workspace_bytes);
  int64_t workspace_bytes() const { return workspace_bytes_; }

  void enqueue(Handle library, std::span<void* const> addresses, void* workspace) const;

 private:
  Handle create(int kind);
  Tensor tensor(Element element, const Extents& extents, const Extents& strides, bool is_argument,
                bool is_number);
  Tensor intermediate(Element element, const Extents& extents);

  std::deque<Owned> descriptors_;
  std::vector<Handle> operations_;
  Extents arguments_;  // their identities
  Handle plan_ = nullptr;
  int64_t workspace_bytes_ = 0;
};

}  // namespace turnout::cuda
