#include "executor/checks.h"

#include <cstring>

#include "backends/abi.h"
#include "base/complaint.h"

namespace turnout {

void throw_failed_check(std::span<const Plan::Check> checks, const Memory& slots,
                        const SymbolValues& symbols, const CheckOrigins& origin_of) {
  for (std::size_t i = 0; i < checks.size(); ++i) {
    abi::CheckSlot slot{};
    std::memcpy(&slot, slots.host + (i * sizeof slot), sizeof slot);
    if (slot.failed == 0) continue;
    const std::string origin = origin_of ? origin_of(i) : "";
    // A check without an extent brings its own message.
    if (checks[i].extent == -1) complain(checks[i].node + origin, slot.index);
    const Size extent = checks[i].extent.substitute([&](const Symbol& symbol) {
      return symbols.contains(symbol.name) ? symbols.at(symbol.name) : Size(symbol);
    });
    fail(ErrorCode::out_of_range, "{}: index {} is out of range for size {}{}", checks[i].node,
         slot.index, extent, origin);
  }
}

}  // namespace turnout
