// How SPIR-V spells the cooperative matrices of a subgroup, and their ways to shared memory.
#pragma once

#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels::cooperative {

/// `use` is "A", "B" or "Acc".
std::string matrix_type(int rows, int columns, DType dtype, std::string_view use);

/// The matrix's rows, or its columns, are `pitch` elements of the array apart.
Register load(GpuBuilder& builder, const SharedArray& array, const Register& position, int pitch,
              bool by_rows, const std::string& type);
/// By rows, at an address in `array`.
void store(GpuBuilder& builder, const SharedArray& array, const Register& address, int pitch,
           const Register& matrix, const std::string& type);

/// Sums that start from zero. They are a variable, since a loop cannot carry a cooperative matrix
/// through MLIR's `scf`.
class Sums {
 public:
  Sums(GpuBuilder& builder, std::string type);

  Register value() const;
  void add(const Register& left, const std::string& left_type, const Register& right,
           const std::string& right_type) const;

 private:
  void set(const Register& matrix) const;

  GpuBuilder& builder_;
  std::string type_;
  Register variable_;
};

}  // namespace turnout::kernels::cooperative
