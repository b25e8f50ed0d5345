#include "tools/cli/summary.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <algorithm>

#include "base/scanner.h"
#include "tools/cli/table.h"
#include "tools/inspect/inspection.h"

namespace turnout::tools {
namespace {

constexpr std::size_t most_steps = 10;

struct Cost {
  double microseconds = 0, floor_us = 0;
  std::size_t steps = 0;

  void add(const ProfiledStep& step) {
    microseconds += step.microseconds;
    floor_us += step.floor_us;
    ++steps;
  }
};

std::string percent(double part, double whole) {
  return part > 0 && whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "-";
}

Row row_for(double microseconds, double floor_us, const Cost& total, const Row& rest) {
  Row row = {fmt::format("{:.1f}", microseconds), percent(microseconds, total.microseconds),
             percent(floor_us, microseconds)};
  row.insert(row.end(), rest.begin(), rest.end());
  return row;
}

}  // namespace

void ReportFlags::add_to(CLI::App& command, const std::string& details) {
  command.add_flag("--summary", summary, "Print the summary, as on a terminal");
  command.add_flag("--all", all, details)->excludes("--summary");
  command.add_flag("--json", json, "Print JSON")->excludes("--summary", "--all");
}

bool ReportFlags::has_summary() const {
  return !json && (summary || all || isatty(STDOUT_FILENO) != 0);
}

std::string sizes_clause(const SymbolValues& sizes, bool are_given) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : named_sizes(sizes))
    parts.push_back(fmt::format("{} = {}", quote_name(name), value));
  if (parts.empty()) return "";
  return fmt::format(", with {}{}", fmt::join(parts, ", "),
                     are_given ? "" : " (assumed; --inputs or --dim sets sizes)");
}

void print_summary(std::vector<ProfiledStep> steps) {
  Cost total;
  std::map<std::string, Cost> by_operator;
  for (const ProfiledStep& step : steps) {
    total.add(step);
    by_operator[step.label].add(step);
  }
  fmt::print("It has {}, of {:.1f} us in all.", counted(steps.size(), "step"), total.microseconds);
  if (total.floor_us > 0) {
    fmt::print(" The floor, at peak arithmetic and bandwidth, is {} of that.",
               percent(total.floor_us, total.microseconds));
  }
  fmt::print("\n");
  if (steps.empty()) return;

  std::ranges::sort(steps, std::greater(), &ProfiledStep::microseconds);
  steps.resize(std::min(steps.size(), most_steps));
  std::vector<Row> rows = {{"us", "share", "of roof", "operator", "kernel", "node"}};
  for (const ProfiledStep& step : steps)
    rows.push_back(
        row_for(step.microseconds, step.floor_us, total, {step.label, step.kernel, step.node}));
  fmt::print("\nCostliest steps\n");
  print_rows("rrrlll", rows);

  std::vector<std::pair<std::string, Cost>> operators(by_operator.begin(), by_operator.end());
  std::ranges::sort(operators, std::greater(),
                    [](const auto& entry) { return entry.second.microseconds; });
  rows = {{"us", "share", "of roof", "operator", "steps"}};
  for (const auto& [label, cost] : operators)
    rows.push_back(
        row_for(cost.microseconds, cost.floor_us, total, {label, std::to_string(cost.steps)}));
  fmt::print("\nBy operator\n");
  print_rows("rrrlr", rows);
}

}  // namespace turnout::tools
