#pragma once

// Predicted times, in nanoseconds. They are Sizes, so that a plan can weigh its routes at the sizes
// of each run.

#include "planner/destination.h"

namespace turnout {

/// One node through the kernel of `contract`.
Size price_kernel(const Contract& contract, const Facts& facts, const Destination& destination);

/// Reading and writing so many bytes on a device, where a cache may hold them.
Size price_memory(const Size& bytes, const Rates& rates);

enum class Direction : std::uint8_t { to_device, to_host, either };

/// A copy between the host and `destination`. For `either` direction, the mean of the two.
Size price_transfer(const Size& bytes, const Destination& destination,
                    Direction direction = Direction::either);

/// Handing a stretch of steps to `destination` and waiting for them, apart from the steps
/// themselves.
Size price_submission(const Destination& destination);

}  // namespace turnout
