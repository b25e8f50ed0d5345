#pragma once

#include "backends/command.h"

namespace turnout::cpu {

/// Starting it runs the commands to their end, on up to `threads` threads.
std::unique_ptr<Recording> record(int threads, std::vector<Command> commands);

}  // namespace turnout::cpu
