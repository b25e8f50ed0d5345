#include "planner/audit/findings.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "base/settings.h"

namespace turnout::audit {
namespace {

constexpr std::string_view after_quick_audit = "it failed a quick audit";

constexpr std::string_view prefix = "finding-";

std::string record_name(const Contract& contract) {
  return std::string(prefix) + digest_of(contract);
}

std::optional<std::string> bar_in(const Records& records, const std::string& name) {
  if (!records.has(name)) return std::nullopt;
  std::string reason =
      records.find(name).value_or("it failed an audit whose record is damaged; audit it again");
  if (reason.starts_with("it failed the audit (cost)")) return std::nullopt;
  return reason;
}

void store_bar(const Records& kept, const std::string& name, std::string_view reason) {
  if (state_folder().empty()) fail(ErrorCode::io, "there is no home folder; set TURNOUT_STATE_DIR");
  kept.store(name, reason);
}

}  // namespace

std::string digest_of(const Contract& contract) {
  std::string lists;
  for (const std::vector<DType>& tuple : contract.types) {
    for (const DType dtype : tuple) lists += info(dtype).name;
    lists += ';';
  }
  for (const Condition& condition : contract.conditions) lists += condition.text + ';';
  for (const Layout layout : contract.layouts) lists += name_of(layout);
  std::string_view code;
  if (const std::optional<UserKernel>& kernel = contract.user_kernel) {
    for (const auto& [kind, value] : kernel->arguments)
      lists += fmt::format("{} {};", static_cast<int>(kind), value);
    lists += fmt::format("{} {} {}", kernel->tasks, kernel->group_size, kernel->scratch_bytes);
    code = kernel->content.text();
  }
  return digest({code, contract.name, contract.operation, contract.entry, lists,
                 contract.operations.text(), contract.bytes.text(),
                 fmt::format("{} {} {} {} {} {}", contract.fuses_epilogue, contract.in_place,
                             contract.efficiency, contract.launches, contract.error_ulps,
                             contract.repeatable)});
}

std::filesystem::path state_folder() {
  return user_folder("TURNOUT_STATE_DIR", "XDG_STATE_HOME", ".local/state");
}

bool names_bar(std::string_view name) { return name.starts_with(prefix); }

void rescue_bars(const Records& cached) {
  const Records kept = cached.below(state_folder());
  for (const std::string& name : cached.names()) {
    if (!names_bar(name) || kept.has(name)) continue;
    if (const std::optional<std::string> reason = bar_in(cached, name))
      store_bar(kept, name, *reason);
  }
}

Bars::Bars(const Device& device, const std::filesystem::path& cache_folder)
    : cached_(device, cache_folder), kept_(cached_.below(state_folder())) {
  try {
    rescue_bars(cached_);
  } catch (const Error& error) {
    log(LogLevel::warning, "an audit's findings are only in the cache, so do not delete it: {}",
        error.what());
  }
}

void Bars::keep(const Contract& contract, const Verdict& verdict, bool quick) const {
  const std::optional<std::string> earlier = find(contract);
  if (quick && earlier && !earlier->starts_with(after_quick_audit)) return;
  const auto fault = std::ranges::find_if(
      verdict.findings, [](const Finding& finding) { return finding.check != "cost"; });
  const std::string name = record_name(contract);
  if (fault != verdict.findings.end()) {
    store_bar(kept_, name,
              fmt::format("{} ({}): {}", quick ? after_quick_audit : "it failed the audit",
                          fault->check, fault->detail));
  } else if (verdict.cases != 0) {
    cached_.erase(name);
    kept_.erase(name);
  }
}

std::optional<std::string> Bars::find(const Contract& contract) const {
  const std::string name = record_name(contract);
  const std::optional<std::string> reason = bar_in(kept_, name);
  return reason ? reason : bar_in(cached_, name);
}

}  // namespace turnout::audit
