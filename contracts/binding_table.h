#pragma once

#include <filesystem>
#include <span>

#include "contracts/contract.h"

namespace turnout {

/// Every kernel that the planner may choose. Contract files are its only source.
class BindingTable {
 public:
  /// The contracts that were embedded when Turnout was built.
  static const BindingTable& built_in();

  /// Each replaces an earlier contract of the same name.
  void add(std::vector<Contract> contracts);
  /// Adds every `.toml` file of `folder`, in the order of their names.
  void add_folder(const std::filesystem::path& folder);

  const std::vector<Contract>& contracts() const { return contracts_; }
  const Contract& named(std::string_view name) const;
  std::vector<const Contract*> alternatives(std::string_view operation,
                                            std::span<const DType> types, Backend backend) const;

 private:
  std::vector<Contract> contracts_;
};

}  // namespace turnout
