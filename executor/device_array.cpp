#include "executor/device_array.h"

#include "backends/device.h"
#include "executor/verdict.h"

namespace turnout {

DeviceArray DeviceArray::foreign(Device& device, int64_t address, DType dtype, Extents extents,
                                 std::shared_ptr<void> owner) {
  struct Foreign : Memory {
    std::shared_ptr<void> owner;
  };
  const auto memory = std::make_shared<Foreign>();
  memory->address = address;
  memory->size = byte_count(dtype, extents);
  memory->owner = std::move(owner);
  Queue& queue = device.queue();
  return {Array::absent(dtype, std::move(extents)), memory, &device, queue.follow(queue.stream())};
}

bool DeviceArray::is_foreign() const { return device && memory->serial == 0; }

void DeviceArray::wait() const {
  ready.wait();
  if (verdict) verdict->raise();
  raise_unread_failures();
}

Array DeviceArray::download() const {
  wait();
  if (!device) return array;
  Array copy(array.dtype(), array.extents());
  if (copy.bytes().size() != 0) device->download(*memory, copy.bytes());
  return copy;
}

DeviceArray DeviceArray::viewed_as(DType dtype, Extents extents) const {
  return {device ? Array::absent(dtype, std::move(extents))
                 : Array(dtype, std::move(extents), array.bytes()),
          memory, device, ready, verdict};
}

}  // namespace turnout
