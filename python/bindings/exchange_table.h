// DLPack's table of C functions, which passes a tensor with no capsule and no call into Python.
#pragma once

#include "python/bindings/dlpack.h"

namespace turnout::python {

/// None of it orders streams.
class ExchangeTable {
 public:
  /// That of a library's class of tensors.
  explicit ExchangeTable(nb::handle type);

  /// It holds while the tensor lives and is not changed.
  nb::dlpack::dltensor describe(nb::handle tensor) const;
  /// The library's tensor for `value` on `device`, with these of its axes.
  nb::object lend(const DeviceArray& value, const Extents& axes, DlpackDevice device) const;

 private:
  struct Functions;
  const Functions* functions_;
};

}  // namespace turnout::python
