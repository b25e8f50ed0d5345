// What `explain` and `profile` begin with on a terminal.
#pragma once

#include "tools/cli/profile.h"

namespace turnout::tools {

/// How much of a report to print.
struct ReportFlags {
  bool summary = false, all = false, json = false;

  /// `details` is the help of `--all`.
  void add_to(CLI::App& command, const std::string& details);
  bool has_summary() const;
};

/// As in `, with batch = 16`. It says so if the sizes were not given.
std::string sizes_clause(const SymbolValues& sizes, bool are_given);

/// The share of the floor, the costliest steps, and the totals by operator.
void print_summary(std::vector<ProfiledStep> steps);

}  // namespace turnout::tools
