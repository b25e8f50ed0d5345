#pragma once

#include <functional>

namespace turnout::lazy {

/// Runs `job` on a thread that does one at a time. The exit waits for a job that has begun, since
/// it destroys what LLVM works with, and drops the others. An error is only logged.
void compile_in_background(std::function<void()> job);

}  // namespace turnout::lazy
