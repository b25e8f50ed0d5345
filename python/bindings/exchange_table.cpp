#include "python/bindings/exchange_table.h"

#include "base/required.h"

namespace turnout::python {
namespace {

constexpr uint32_t major_version = 1;

/// A loan that ends without the GIL, unlike nanobind's. A training step has hundreds of them, and
/// ends most on another thread.
struct Managed {
  /// DLPack's DLManagedTensorVersioned.
  struct Head {
    Versioned start;
    nb::dlpack::dltensor tensor;
  };

  static void free(Versioned* start) {
    if (nb::is_alive()) delete static_cast<Managed*>(start->manager);  // or the drivers may be gone
  }

  explicit Managed(const DeviceArray& value) : loan(value) {}

  Head head{{major_version, 0, this, free, 0}, {}};
  Loan loan;
  Extents shape_and_strides;
};

}  // namespace

/// DLPack's DLPackExchangeAPI. A function that fails sets Python's error, and does not return 0.
struct ExchangeTable::Functions {
  uint32_t major, minor;
  const Functions* older;
  void *allocate, *export_tensor;
  int (*import_tensor)(Managed::Head*, PyObject**);
  int (*describe)(PyObject*, nb::dlpack::dltensor*);
};

ExchangeTable::ExchangeTable(nb::handle type)
    : functions_(static_cast<const Functions*>(
          nb::cast<nb::capsule>(type.attr("__dlpack_c_exchange_api__"))
              .data("dlpack_exchange_api"))) {
  while (functions_ && functions_->major != major_version) functions_ = functions_->older;
  if (!functions_ || !functions_->describe)
    refuse("expected version {} of DLPack's exchange functions", major_version);
}

nb::dlpack::dltensor ExchangeTable::describe(nb::handle tensor) const {
  nb::dlpack::dltensor described;
  if (functions_->describe(tensor.ptr(), &described) != 0) throw nb::python_error();
  return described;
}

nb::object ExchangeTable::lend(const DeviceArray& value, const Extents& axes,
                               DlpackDevice device) const {
  auto managed = std::make_unique<Managed>(value);
  const Extents& extents = value.array.extents();
  Extents& numbers = managed->shape_and_strides;
  numbers.resize(2 * axes.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    numbers[i] = extents.at(axes[i]);
    for (const int64_t inner : std::span(extents).subspan(axes[i] + 1))
      numbers[axes.size() + i] *= std::max<int64_t>(inner, 1);
  }
  managed->head.tensor = {.data = start_of(value),
                          .device = {device.first, device.second},
                          .ndim = static_cast<int32_t>(axes.size()),
                          .dtype = required(to_dlpack(value.array.dtype())),
                          .shape = numbers.data(),
                          .strides = numbers.data() + axes.size()};
  PyObject* tensor = nullptr;
  if (functions_->import_tensor(&managed.release()->head, &tensor) != 0) throw nb::python_error();
  return nb::steal(tensor);
}

}  // namespace turnout::python
