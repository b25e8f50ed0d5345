#pragma once

#include <functional>

#include "backends/command.h"
#include "executor/plan.h"

namespace turnout {

/// By position among a plan's checks, what to add to the message. It may be empty.
using CheckOrigins = std::function<std::string(std::size_t check)>;

/// Throws if a kernel has noted in `slots` that one of `checks` has failed.
void throw_failed_check(std::span<const Plan::Check> checks, const Memory& slots,
                        const SymbolValues& symbols, const CheckOrigins& origin_of);

}  // namespace turnout
