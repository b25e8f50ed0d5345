// Keeps what audits have found, by device, driver and contract.
#pragma once

#include "planner/audit/audit.h"
#include "planner/measure/records.h"

namespace turnout::audit {

/// Changes with any claim of the contract, and with the code that it names.
std::string digest_of(const Contract& contract);

/// `TURNOUT_STATE_DIR`, else `turnout` in `XDG_STATE_HOME` or `~/.local/state`.
std::filesystem::path state_folder();

/// The kernels that are barred on a device. They are kept in the state folder, since a cache may be
/// deleted at any time. Those that version 0.1 has stored in the cache count too.
class Bars {
 public:
  Bars(const Device& device, const std::filesystem::path& cache_folder);

  /// A failure bars the binding, unless only its cost is off: other work on the device does that to
  /// a right kernel too. A pass lifts the bar, unless it is quick and the failure was not.
  void keep(const Contract& contract, const Verdict& verdict, bool quick) const;
  /// Why `contract` is barred, if it is.
  std::optional<std::string> find(const Contract& contract) const;

 private:
  Records cached_, kept_;
};

/// Whether the record of this name is a bar.
bool names_bar(std::string_view name);
/// Copies the bars among `cached` to the state folder. Throws if it cannot.
void rescue_bars(const Records& cached);

}  // namespace turnout::audit
