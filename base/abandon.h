#pragma once

#include <atomic>
#include <functional>

namespace turnout {

/// For work that cannot call `stop_if_cancelled` often enough. It runs on a thread of its own, and
/// this one waits for it or throws as that function does. The job is then left to end by itself, so
/// it must own all that it uses, and should look at `is_abandoned` when it can.
void finish_or_abandon(const std::function<void(const std::atomic<bool>& is_abandoned)>& job);

}  // namespace turnout
