#include "planner/audit/findings.h"

#include "base/hash.h"

namespace turnout::audit {
namespace {

constexpr std::string_view after_quick_audit = "it failed a quick audit";

std::string record_name(const Contract& contract) { return "finding-" + digest_of(contract); }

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

void keep_verdict(const Records& records, const Contract& contract, const Verdict& verdict,
                  bool quick) {
  const std::optional<std::string> earlier = find_bar(records, contract);
  if (quick && earlier && !earlier->starts_with(after_quick_audit)) return;
  if (!verdict.findings.empty()) {
    const auto& [check, detail] = verdict.findings.front();
    records.store(record_name(contract),
                  fmt::format("{} ({}): {}", quick ? after_quick_audit : "it failed the audit",
                              check, detail));
  } else if (verdict.cases != 0) {
    records.erase(record_name(contract));
  }
}

std::optional<std::string> find_bar(const Records& records, const Contract& contract) {
  return records.find(record_name(contract));
}

}  // namespace turnout::audit
