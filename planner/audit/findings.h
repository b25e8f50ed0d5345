// Keeps what audits have found, by device, driver and contract.
#pragma once

#include "planner/audit/audit.h"
#include "planner/measure/records.h"

namespace turnout::audit {

/// Changes with any claim of the contract, and with the code that it names.
std::string digest_of(const Contract& contract);

/// A failure bars the binding. A pass lifts the bar, unless it is quick and the failure was not.
void keep_verdict(const Records& records, const Contract& contract, const Verdict& verdict,
                  bool quick);

/// Why `contract` is barred, if it is.
std::optional<std::string> find_bar(const Records& records, const Contract& contract);

}  // namespace turnout::audit
