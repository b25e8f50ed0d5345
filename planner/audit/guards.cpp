#include "planner/audit/guards.h"

#include <algorithm>
#include <cstring>

namespace turnout::audit {

GuardedProgram::GuardedProgram(const Probe& probe) : probe_(probe) {
  Plan plan = probe.program().plan();
  result_type_ = plan.outputs.at(0).type;
  const auto is_port = [](const Plan::Buffer& buffer) {
    return buffer.storage == Plan::Storage::input || buffer.storage == Plan::Storage::output;
  };
  // As long as the largest array, so that a kernel with the wrong strides still lands in them.
  for (const Plan::Buffer& buffer : plan.buffers) {
    if (is_port(buffer))
      guard_bytes_ = std::max(guard_bytes_, round_up(buffer.bytes + 1, 4096).value());
  }
  for (Plan::Step& step : plan.steps) {
    for (Plan::Argument& argument : step.arguments) {
      if (argument.buffer >= 0 && is_port(plan.buffers[argument.buffer]))
        argument.value += guard_bytes_;
    }
  }
  int device = 0;
  for (Plan::Buffer& buffer : plan.buffers) {
    if (!is_port(buffer)) continue;
    buffer.bytes += 2 * guard_bytes_;
    const bool is_input = buffer.storage == Plan::Storage::input;
    (is_input ? plan.inputs : plan.outputs)[buffer.source].type = {DType::u8, {buffer.bytes}};
    if (!is_input) device = buffer.device;
  }
  // The output takes over the buffer of one more input, through which it gets its guards.
  const int donor = static_cast<int>(plan.inputs.size());
  plan.inputs.push_back({"guarded", plan.outputs[0].type});
  plan.buffers.push_back({Plan::Storage::input, device, plan.outputs[0].type.bytes(), donor});
  plan.donations = {{donor, 0}};
  program_ = std::make_unique<Program>(std::move(plan), probe.program().devices());
}

Array GuardedProgram::guarded(const Bytes& content, std::byte fill) const {
  Array array(DType::u8, {std::ssize(content) + (2 * guard_bytes_)});
  std::fill_n(array.bytes().data(), array.size(), fill);
  std::memcpy(array.bytes().data() + guard_bytes_, content.data(), content.size());
  return array;
}

GuardedProgram::Outcome GuardedProgram::run(std::span<const Array> inputs, std::byte fill) const {
  const Array result(result_type_.dtype, evaluate(result_type_.shape));
  std::ranges::fill_n(result.bytes().data(), std::ssize(result.bytes()), fill);
  std::vector<DeviceArray> placed;
  for (const Array& input : inputs) placed.push_back(probe_.place(guarded(input.bytes(), fill)));
  placed.push_back(probe_.place(guarded(result.bytes(), fill)));
  std::vector<bool> donated(placed.size());
  donated.back() = true;

  const Array output = program_->run(placed, {.donated = donated})[0].download();
  std::memcpy(result.bytes().data(), output.bytes().data() + guard_bytes_, result.bytes().size());
  if (output != guarded(result.bytes(), fill)) return {result, "it writes outside its result"};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (placed[i].download() != guarded(inputs[i].bytes(), fill))
      return {result, fmt::format("it writes to operand {}", i)};
  }
  return {result};
}

}  // namespace turnout::audit
