// Between DLPack tensors and arrays.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>

#include "base/array.h"

namespace turnout::runtime {

/// Throws if DLPack has no such type.
DLDataType to_dlpack(DType dtype);

bool is_on_host(const DLTensor& tensor);
/// An array without elements. Throws if the tensor is malformed.
Array type_of(const DLTensor& tensor);
bool is_row_major(const DLTensor& tensor);

/// Of one on the host. Borrows the elements where they are row-major, and otherwise copies them.
Array import_tensor(const DLTensor& tensor);

struct FreeTensor {
  void operator()(DLManagedTensor* tensor) const {
    if (tensor != nullptr && tensor->deleter != nullptr) tensor->deleter(tensor);
  }
};
using ManagedTensor = std::unique_ptr<DLManagedTensor, FreeTensor>;

/// Shares the elements.
ManagedTensor export_tensor(const Array& array);

}  // namespace turnout::runtime
