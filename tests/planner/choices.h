// For tests of what the planner chooses.
#pragma once

#include "tests/support/support.h"

namespace turnout::test {

std::filesystem::path beside_the_tests(std::string_view name);
/// A contract file for the functions in user_kernels.c, which expects test-kernels.so beside it.
std::string cpu_contracts();

Graph route_graph(const Graph& graph, const Destination& destination,
                  const CompileOptions& options);
Graph route_text(std::string_view text, const Destination& destination,
                 const CompileOptions& options);
/// The contracts of a routed graph's nodes, in order.
std::string kernels_in(const Graph& routed);
/// The rejections of all its nodes, a line each.
std::string rejections_in(const Graph& routed);

void change(CompileOptions& options, std::string_view contract,
            const std::function<void(Contract&)>& edit);
/// Makes a contract win wherever it applies.
void favour(CompileOptions& options, std::string_view contract);

}  // namespace turnout::test
