#include "executor/kept_state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/required.h"

namespace turnout {

bool is_state_input(const Plan& plan, std::size_t input) {
  return std::ranges::count(plan.donations, static_cast<int>(input), &Plan::Donation::input) != 0;
}

bool is_state_output(const Plan& plan, std::size_t output) {
  return std::ranges::count(plan.donations, static_cast<int>(output), &Plan::Donation::output) != 0;
}

KeptState::KeptState(const Program& program)
    : program_(program), values_(program.plan().inputs.size()) {
  if (program.plan().donations.empty())
    fail(ErrorCode::invalid_argument, "the model was not compiled with a state");
  for (std::size_t input = 0; input < values_.size(); ++input)
    donated_.push_back(is_state_input(program.plan(), input));
}

DeviceArray KeptState::placed(std::size_t input, const Array& value) const {
  const auto buffer = std::ranges::find_if(program_.plan().buffers, [&](const Plan::Buffer& each) {
    return each.storage == Plan::Storage::input && std::cmp_equal(each.source, input);
  });
  const std::shared_ptr<Device>& device = program_.devices()[buffer->device];
  DeviceArray copy = std::make_shared<Allocator>(device)->allocate(value.dtype(), value.extents());
  device->upload(*copy.memory, 0, value.bytes());
  return copy;
}

void KeptState::set(std::size_t input, const Array& value) {
  const Port& port = program_.plan().inputs[input];
  const Array converted = converted_for(port, value);
  bind_inputs({&port, 1}, {&converted, 1});
  const std::scoped_lock lock(mutex_);
  values_[input] = placed(input, converted);
}

const DeviceArray& KeptState::current(std::size_t input) {
  if (is_running_)
    fail(ErrorCode::cancelled,
         "the process forked during a run of this session, so its state is incomplete here");
  std::optional<DeviceArray>& value = values_[input];
  if (value) return *value;
  const auto& [name, type] = program_.plan().inputs[input];
  if (!is_static(type.shape))
    fail(ErrorCode::invalid_argument, "the state '{}' is {}, so it needs a first value", name,
         to_string(type));
  const Array zeros(type.dtype, evaluate(type.shape));
  std::memset(zeros.bytes().data(), 0, zeros.bytes().size());
  return value.emplace(placed(input, zeros));
}

Array KeptState::get(std::size_t input) {
  const std::scoped_lock lock(mutex_);
  const DeviceArray& value = current(input);
  if (value.device) return value.download();
  return {value.array.dtype(), value.array.extents(), Bytes::copy_of(value.array.bytes().text())};
}

std::vector<DeviceArray> KeptState::run(std::vector<DeviceArray> inputs, RunOptions options) {
  options.donated = donated_;
  const std::scoped_lock lock(mutex_);
  const std::vector<Plan::Donation>& pairs = program_.plan().donations;
  for (const Plan::Donation& pair : pairs) inputs[pair.input] = current(pair.input);
  is_running_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> ends(&is_running_,
                                                    [](bool* flag) { *flag = false; });
  std::vector<DeviceArray> outputs = program_.run(inputs, options);
  for (const Plan::Donation& pair : pairs) {
    // The other outputs carry a queued run's failure, which must not spoil the runs after it.
    required(values_[pair.input]).ready = std::exchange(outputs[pair.output], {}).ready;
  }
  return outputs;
}

}  // namespace turnout
