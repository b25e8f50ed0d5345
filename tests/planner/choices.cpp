#include "tests/planner/choices.h"

#include "ir/planning.h"
#include "planner/compile.h"

namespace turnout::test {
namespace {

/// The contract of a function in user_kernels.c. It is priced as it claims to be: almost free.
std::string contract_for(std::string_view operation, std::string_view launch,
                         std::string_view type = "f32") {
  return fmt::format(R"([[kernel]]
name = "my.{0}"
operation = "{0}"
file = "test-kernels.so"
entry = "{0}"
{1}
types = ["{2}"]
layouts = ["contiguous"]
cost = {{ operations = "elements", bytes = "input_bytes", efficiency = 1 }}
precision = {{ ulps = 1, repeatable = true }}
)",
                     operation, launch, type);
}

}  // namespace

std::filesystem::path beside_the_tests(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

std::string cpu_contracts() {
  return "version = 1\nbackend = \"cpu\"\n" +
         contract_for("gelu", "arguments = ['input0', 'output']\ntasks = 'elements'") +
         contract_for("subtract",
                      "arguments = ['output', 'input1', 'input0']\ntasks = 'elements'") +
         contract_for("layer_norm",
                      "arguments = ['input0', 'output', 'scratch', 'columns', 'epsilon_f64']\n"
                      "tasks = 'rows'\nscratch_bytes = '8*elements'") +
         contract_for("matmul",
                      "arguments = ['input0', 'input1', 'output', 'rows', 'columns', 'depth']\n"
                      "tasks = 'batches*rows'") +
         contract_for("multiply", "arguments = ['input0', 'input1', 'output']\ntasks = 'elements'",
                      "i32");
}

Graph route_graph(const Graph& graph, const Destination& destination,
                  const CompileOptions& options) {
  return optimize_and_route(graph, {&destination, 1}, options).routes[0];
}

Graph route_text(std::string_view text, const Destination& destination,
                 const CompileOptions& options) {
  return route_graph(graph_of(text), destination, options);
}

std::string kernels_in(const Graph& routed) {
  std::vector<std::string> names;
  for (const Node& node : routed.nodes()) {
    if (!node.planning().kernel.empty()) names.push_back(node.planning().kernel);
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string rejections_in(const Graph& routed) {
  std::string lines;
  for (const Node& node : routed.nodes()) {
    for (const auto& [kernel, reason] : node.planning().rejected.value_or(Rejections{}))
      lines += fmt::format("{}\t{}\n", kernel, reason);
  }
  return lines;
}

void change(CompileOptions& options, std::string_view contract,
            const std::function<void(Contract&)>& edit) {
  Contract copy = options.bindings.named(contract);
  edit(copy);
  options.bindings.add({copy});
}

void favour(CompileOptions& options, std::string_view contract) {
  change(options, contract, [](Contract& favoured) { favoured.launches = -1e4; });
}

}  // namespace turnout::test
