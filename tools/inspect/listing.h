// Finds and prints the kernels of a routed Inspection. A kernel's number is its place in the plan.
#pragma once

#include <map>
#include <set>
#include <string>

#include "tools/inspect/inspection.h"

namespace turnout::tools {

/// The name of the node that `step` runs; for a batch, the first.
std::string node_of(const Plan::Step& step);

/// The kernels that the nodes of the last stage launch. Steps know a node only by its name, so
/// nodes with the same name and contract list each other's too.
std::map<const Node*, std::set<int>> kernels_by_node(const Inspection& inspection);

/// `wanted` is a kernel's number, the name of anything that it computes, or its contract. Empty
/// stands for all.
std::set<int> find_kernels(const Inspection& inspection, const std::string& wanted);

/// Each after comments that say what it computes.
std::string mlir_of(const Inspection& inspection, const std::set<int>& kernels);
std::string assembly_of(const Inspection& inspection, const std::set<int>& kernels);

/// Without those comments.
std::string assembly_of(const Inspection& inspection, int kernel);

/// What the device loads: an ELF object, PTX or SPIR-V.
std::string code_of(const Inspection& inspection, int kernel);

}  // namespace turnout::tools
