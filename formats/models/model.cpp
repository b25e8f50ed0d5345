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

/// In the order of the plan's inputs, each where it is.
std::vector<DeviceArray> values_for(const Plan& plan, const NamedTensors& arguments) {
  NamedTensors typed = arguments;
  for (const auto& [name, type] : plan.inputs) {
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
  Tensors all;
  for (const auto& entry : typed) all.push_back(entry.second);
  eval(all);
  NamedArrays types;
  for (const auto& [name, tensor] : typed) types.emplace(name, lazy::value_of(tensor).array);
  bind_inputs(plan.inputs, order_inputs(plan.inputs, types));
  std::vector<DeviceArray> values;
  for (const Port& port : plan.inputs) values.push_back(lazy::value_of(typed.at(port.name)));
  return values;
}

NamedTensors run_on(const Program& program, const std::vector<DeviceArray>& values) {
  NamedTensors named;
  for (const DeviceArray& result : program.run(values, {}))
    named.emplace(program.plan().outputs[named.size()].name, result.array);
  return named;
}

}  // namespace

const std::vector<Port>& Model::inputs() const { return program_->plan().inputs; }

const std::vector<Port>& Model::outputs() const { return program_->plan().outputs; }

std::string Model::device() const { return program_->main_route().name; }

NamedTensors Model::run(const NamedTensors& arguments) const {
  return run_on(*program_, values_for(program_->plan(), arguments));
}

std::future<NamedTensors> Model::submit(const NamedTensors& arguments) const {
  return program_->submit(
      [program = program_.get(), values = values_for(program_->plan(), arguments)]() mutable {
        return run_on(*program, std::exchange(values, {}));
      });
}

void Model::warm_up(const NamedTensors& arguments) const {
  program_->warm_up(values_for(program_->plan(), arguments));
}

Telemetry Model::telemetry() const { return program_->recorder().read(); }
void Model::reset_telemetry() const { program_->recorder().reset(); }
void Model::time_kernels(bool on) const { program_->recorder().times_kernels = on; }

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  if (options.threads < 0)
    fail(ErrorCode::invalid_argument, "load: threads is negative: {}", options.threads);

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
