#include "tools/inspect/listing.h"

#include <algorithm>
#include <charconv>

#include "base/scanner.h"
#include "executor/route.h"
#include "ir/planning.h"
#include "ir/text.h"
#include "kernels/lower.h"
#include "kernels/user/user_kernel.h"
#include "tools/inspect/escape.h"
#include "tools/inspect/flat_graph.h"

namespace turnout::tools {
namespace {

using KernelsByNode = std::vector<std::pair<const Node*, std::set<int>>>;

std::string structure_of(const Node& node) {
  return node.op == Op::fused ? structure_of(node.body()) : to_string(node.type());
}

KernelsByNode match_steps(const Graph& graph, const Route& route) {
  using Key = std::pair<std::string, std::string>;  // a name or a structure, and a contract
  std::map<Key, std::set<int>> by_name;
  std::map<Key, std::set<int>> batches;
  for (const Plan::Step& step : route.steps) {
    if (step.kind != Plan::Kind::kernel) continue;
    by_name[{node_of(step), step.contract}].insert(step.code);
    if (!step.members.empty()) batches[{node_of(step), step.contract}].insert(step.code);
  }
  KernelsByNode found;
  std::map<Key, std::set<int>> by_structure;
  for (const FlatNode& flat : flatten(graph).nodes) {
    const Node& node = *flat.node;
    if (node.planning().kernel.empty()) continue;
    const Key key{node.name, node.planning().kernel};
    found.emplace_back(&node, by_name[key]);
    if (batches.contains(key)) by_structure[{structure_of(node), key.second}] = batches.at(key);
  }
  // Only the first member of a batch gives it a name.
  for (auto& [node, kernels] : found) {
    if (kernels.empty()) kernels = by_structure[{structure_of(*node), node->planning().kernel}];
  }
  return found;
}

KernelsByNode match_all_routes(const Inspection& inspection) {
  KernelsByNode all;
  const std::vector<Route> routes = routes_of(inspection.plan);
  for (std::size_t i = 0; i < routes.size(); ++i)
    std::ranges::move(match_steps(inspection.routes[i], routes[i]), std::back_inserter(all));
  return all;
}

Target target_of(const Inspection& inspection, int kernel) {
  const Plan::Code& code = inspection.plan.code[kernel];
  return kernels::target_for(inspection.targets[code.device], code.traits);
}

std::string heading_of(const Inspection& inspection, const KernelsByNode& matches, int kernel,
                       std::string_view comment) {
  std::string text = fmt::format("{} kernel {}, for {}\n", comment, kernel,
                                 printable(target_of(inspection, kernel).architecture));
  std::set<std::string> seen;
  for (const auto& [node, kernels] : matches) {
    if (!kernels.contains(kernel)) continue;
    std::vector<std::string> names = inspection.stages.back().lineage.origins_of(*node);
    for (std::string& name : names) {
      // ptxas takes only ASCII, even in a comment.
      std::string ascii;
      for (const unsigned char byte : quote(name))
        ascii +=
            byte < 0x7f ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:02x}", byte);
      name = ascii;
    }
    const std::string line = fmt::format(
        "{} {} for {}\n", comment, printable(node->planning().kernel), fmt::join(names, ", "));
    if (seen.insert(line).second) text += line;
  }
  return text;
}

[[noreturn]] void refuse_name(const Inspection& inspection, const std::string& name) {
  if (const Fate* fate = inspection.stages.back().lineage.fate_of(name)) {
    fail(ErrorCode::invalid_argument, "no generated kernel computes '{}', which vanished in {}",
         printable(name), fate->pass);
  }
  fail(ErrorCode::invalid_argument,
       "'{}' is not a node or contract with a generated kernel, nor a number below {}; "
       "a view, a copy and a library call have no kernel",
       printable(name), inspection.plan.code.size());
}

}  // namespace

std::string node_of(const Plan::Step& step) {
  return step.members.empty() ? step.node : step.node.substr(0, step.node.rfind(" and "));
}

std::map<const Node*, std::set<int>> kernels_by_node(const Inspection& inspection) {
  const KernelsByNode found =
      match_steps(inspection.stages.back().graph, routes_of(inspection.plan)[inspection.route]);
  return {found.begin(), found.end()};
}

std::set<int> find_kernels(const Inspection& inspection, const std::string& wanted) {
  const auto count = static_cast<int>(inspection.plan.code.size());
  std::set<int> found;
  if (wanted.empty()) {
    for (int kernel = 0; kernel < count; ++kernel) found.insert(kernel);
    return found;
  }
  int number = 0;
  const char* last = wanted.data() + wanted.size();
  if (const auto [end, error] = std::from_chars(wanted.data(), last, number);
      error == std::errc() && end == last && number >= 0 && number < count) {
    return {number};
  }
  for (const auto& [node, kernels] : kernels_by_node(inspection)) {
    if (node->planning().kernel == wanted ||
        std::ranges::count(inspection.stages.back().lineage.origins_of(*node), wanted) != 0) {
      found.insert(kernels.begin(), kernels.end());
    }
  }
  if (found.empty()) refuse_name(inspection, wanted);
  return found;
}

std::string mlir_of(const Inspection& inspection, const std::set<int>& kernels) {
  if (inspection.sources.size() != inspection.plan.code.size())
    fail(ErrorCode::invalid_argument, "a plan has kept no MLIR; --format asm shows its code");
  const KernelsByNode matches = match_all_routes(inspection);
  std::string text;
  for (const int kernel : kernels) {
    if (!text.empty()) text += "\n// -----\n\n";  // the marker at which mlir-opt splits its input
    // mlir-opt finds that marker anywhere in a line, and so in a name too.
    std::string heading = heading_of(inspection, matches, kernel, "//");
    for (std::size_t at = 0; (at = heading.find("// -", at)) != std::string::npos;)
      heading.replace(at + 3, 1, "\\2d");
    text += heading + kernels::listing_of(inspection.sources[kernel]);
  }
  return text;
}

std::string assembly_of(const Inspection& inspection, const std::set<int>& kernels) {
  const KernelsByNode matches = match_all_routes(inspection);
  std::string text;
  for (const int kernel : kernels) {
    const bool is_x86 = target_of(inspection, kernel).architecture.starts_with("x86");
    text += text.empty() ? "" : "\n";
    text += heading_of(inspection, matches, kernel, is_x86 ? "#" : "//");
    try {
      text += assembly_of(inspection, kernel);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      // Such as a user's shared library. The other kernels are still worth seeing.
      const std::string message = fmt::format(
          "kernel {} has no listing, but -o FILE.bin writes its code: {}", kernel, error.what());
      if (kernels.size() == 1) fail(error.code(), "{}", message);
      text += fmt::format("{} {}\n", is_x86 ? "#" : "//", printable(message));
    }
  }
  return text;
}

std::string assembly_of(const Inspection& inspection, int kernel) {
  const Target target = target_of(inspection, kernel);
  if (!inspection.sources.empty()) {
    const std::string& source = inspection.sources[kernel];
    const bool is_generated = kernels::listing_of(source) == source;
    if (is_generated) return kernels::lower_to_text(source, target);
  }
  return printable_lines(kernels::disassemble(code_of(inspection, kernel), target));
}

std::string code_of(const Inspection& inspection, int kernel) {
  if (inspection.sources.empty()) return std::string(inspection.plan.code[kernel].bytes.text());
  return kernels::build_kernel(inspection.sources[kernel], target_of(inspection, kernel));
}

}  // namespace turnout::tools
