#include "backends/device.h"

#include <charconv>

#include "backends/abi.h"
#include "backends/distributed/communicator.h"
#include "backends/inheritance.h"

namespace turnout {

std::unique_ptr<Memory> Device::allocate(int64_t bytes, Access access) {
  const Busy busy;
  refuse_if_inherited(target_.backend);
  bytes = std::max(bytes, abi::buffer_alignment);
  std::unique_ptr<Memory> memory;
  try {
    memory = allocate_block(bytes, access);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || !cache()) throw;
    cache()->release_cached();
    memory = allocate_block(bytes, access);
  }
  memory->size = bytes;
  memory->serial = ++allocations_;
  allocated_bytes_ += bytes;
  return memory;
}

std::unique_ptr<Recording> Device::record(std::vector<Command> commands) {
  refuse_if_inherited(target_.backend);
  int64_t nanoseconds = 0;
  for (const Command& command : commands) nanoseconds += command.nanoseconds;
  std::unique_ptr<Recording> recording = make_recording(std::move(commands));
  recording->nanoseconds = nanoseconds;
  return recording;
}

void Device::run(Recording& recording) {
  std::vector<std::shared_ptr<Memory>> lent;
  const Borrow borrow = [&](int64_t bytes) {
    return lent.emplace_back(allocate(bytes, Access::device_only));
  };
  queue().submit(recording, borrow).wait();
}

std::vector<DeviceInfo> list_devices(Backend backend) {
  const Busy busy;
  return descriptor_of(backend).list();
}

std::shared_ptr<Device> open_device(std::string_view name, int threads) {
  const Busy busy;
  return with_context(fmt::format("device '{}'", name), [&] {
    const std::size_t colon = name.find(':');
    const Backend backend = parse_backend(name.substr(0, colon));
    const BackendDescriptor& descriptor = descriptor_of(backend);
    if (colon != std::string_view::npos) return descriptor.open(name.substr(colon + 1), threads);
    return backend == Backend::cpu ? descriptor.open({}, threads)
                                   : descriptor.open(std::to_string(default_gpu(backend)), threads);
  });
}

int default_gpu(Backend backend) {
  Communicator* const job = Communicator::current();
  return job ? job->own_gpu(backend) : 0;
}

std::string uuid_text(std::string_view uuid) {
  if (uuid.find_first_not_of('\0') == std::string_view::npos) return "";
  std::string text;
  for (std::size_t i = 0; i < uuid.size(); ++i) {
    const bool starts_group = i >= 4 && i <= 10 && i % 2 == 0;
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<unsigned char>(uuid[i]));
  }
  return text;
}

unsigned device_number(std::optional<std::string_view> detail) {
  const std::string_view digits = detail.value_or("0");
  unsigned number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end())
    fail(ErrorCode::invalid_argument, "expected a device number after the colon");
  return number;
}

}  // namespace turnout
