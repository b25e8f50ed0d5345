#pragma once

#include "ir/reference.h"
#include "passes/passes.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {

/// The outline after the pass `last`, having checked that the values are the same.
inline std::string after(std::string_view last, const std::function<Values(CaseBuilder&)>& build) {
  const Graph graph = Case{"", build}.symbolic_graph();
  const Graph result = run_pipeline(graph, last);
  const std::vector<Array> inputs = random_inputs(graph, {{"n", 4}, {"m", 5}, {"k", 3}});
  expect_all_close(evaluate_graph(result, inputs), evaluate_graph(graph, inputs));
  return outline(result);
}

}  // namespace turnout::test
