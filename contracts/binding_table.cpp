#include "contracts/binding_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/suggest.h"

namespace turnout {

const BindingTable& BindingTable::built_in() {
  static const BindingTable table = [] {
    const std::vector<std::pair<std::string, std::string_view>> files = {
#include "embedded_contracts.inc"
    };
    BindingTable made;
    for (const auto& [name, text] : files) made.add(parse_contracts(text, name));
    return made;
  }();
  return table;
}

void BindingTable::add(std::vector<Contract> contracts) {
  for (Contract& contract : contracts) {
    std::erase_if(contracts_, [&](const Contract& old) { return old.name == contract.name; });
    contracts_.push_back(std::move(contract));
  }
}

void BindingTable::add_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (has_extension(entry.path(), ".toml")) files.push_back(entry.path());
  }
  if (files.empty()) {
    fail(ErrorCode::io, "cannot read contracts from '{}': {}", folder.string(),
         error ? error.message() : "it has no .toml file");
  }
  std::ranges::sort(files);
  for (const auto& file : files)
    add(parse_contracts(read_file(file, FileKind::contracts).text(), file.string()));
}

const Contract& BindingTable::named(std::string_view name) const {
  const auto found = std::ranges::find(contracts_, name, &Contract::name);
  if (found == contracts_.end()) {
    std::vector<std::string> names;
    for (const Contract& contract : contracts_) names.push_back(contract.name);
    fail(ErrorCode::invalid_argument, "no contract is called '{}'{}", name,
         did_you_mean(name, names));
  }
  return *found;
}

std::vector<const Contract*> BindingTable::alternatives(std::string_view operation,
                                                        std::span<const DType> types,
                                                        Backend backend) const {
  std::vector<const Contract*> found;
  for (const Contract& contract : contracts_) {
    if (contract.operation == operation && contract.backend == backend &&
        std::ranges::any_of(contract.types,
                            [&](const auto& tuple) { return std::ranges::equal(tuple, types); })) {
      found.push_back(&contract);
    }
  }
  return found;
}

}  // namespace turnout
