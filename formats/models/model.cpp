#include "turnout/model.h"

#include "api/lazy/state.h"
#include "formats/arrays/archive.h"
#include "formats/models/loading.h"
#include "turnout/operations.h"

namespace turnout {
namespace {

/// Together, so that pending tensors share kernels.
NamedArrays arrays_of(const NamedTensors& tensors) {
  Tensors all;
  for (const auto& entry : tensors) all.push_back(entry.second);
  eval(all);
  NamedArrays arrays;
  for (const auto& [name, tensor] : tensors) arrays.emplace(name, tensor.array());
  return arrays;
}

}  // namespace

const std::vector<Port>& Model::inputs() const { return program_->plan().inputs; }

const std::vector<Port>& Model::outputs() const { return program_->plan().outputs; }

std::string Model::device() const { return program_->devices().back()->info().name; }

NamedTensors Model::run(const NamedTensors& arguments) const {
  NamedTensors typed = arguments;
  for (const auto& [name, type] : inputs()) {
    const auto found = typed.find(name);
    if (found == typed.end()) continue;
    const std::optional<lazy::Number> number = found->second.state()->number;
    if (!number || !number->is_weak) continue;
    // As an operand would: a float does not become an integer.
    with_context(fmt::format("input '{}'", name), [&] {
      found->second =
          astype(found->second, result_type({Tensor(Array(type.dtype, {0})), found->second}));
    });
  }
  const std::vector<Array> results = program_->run(order_inputs(inputs(), arrays_of(typed)));
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i) named.emplace(outputs()[i].name, results[i]);
  return named;
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  if (options.threads < 0)
    fail(ErrorCode::invalid_argument, "load: threads is negative: {}", options.threads);
  for (const auto& [name, bounds] : options.dims) {
    if (bounds.low >= 0 && bounds.low <= bounds.high) continue;
    fail(ErrorCode::invalid_argument, "load: no size '{}' lies in {}..{}", name, bounds.low,
         bounds.high);
  }
  return Model(load_model(path, options).program);
}

NamedTensors load_weights(const std::filesystem::path& path) {
  NamedTensors weights;
  for (const auto& [name, array] : read_archive(path)) weights.emplace(name, array);
  return weights;
}

void save_weights(const std::filesystem::path& path, const NamedTensors& weights) {
  write_archive(path, arrays_of(weights));
}

}  // namespace turnout
