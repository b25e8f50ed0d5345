#include "backends/inheritance.h"

#include <array>
#include <atomic>

#include "base/error.h"
#include "base/process.h"

namespace turnout {
namespace {

#define ZERO(name) , 0
/// By backend, the generation in which its driver started, or 0.
constinit auto generations = std::to_array<uint32_t>({0 TURNOUT_GPU_BACKENDS(ZERO)});

std::atomic_ref<uint32_t> generation_of(Backend backend) {
  return std::atomic_ref(generations[static_cast<std::size_t>(backend)]);
}

}  // namespace

void note_driver_started(Backend backend) { generation_of(backend) = process_generation(); }

bool is_inherited(Backend backend) {
  const uint32_t started = generation_of(backend).load(std::memory_order_relaxed);
  return started != 0 && started != process_generation();
}

void refuse_if_inherited(Backend backend) {
  if (!is_inherited(backend)) return;
  fail(ErrorCode::device_unavailable,
       "{} was started before this process was forked, and cannot be used in it; fork before its "
       "first use, or start the process with 'spawn'",
       name_of(backend));
}

}  // namespace turnout
