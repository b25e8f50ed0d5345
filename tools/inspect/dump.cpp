#include "tools/inspect/dump.h"
#include <CLI/CLI.hpp>
#include "base/scanner.h"
#include "executor/plan_file.h"
#include "ir/text.h"
#include "kernels/user/user_kernel.h"
#include "passes/passes.h"
#include "planner/compile.h"
#include "planner/plan_builder.h"
#include "planner/routing.h"

namespace turnout::tools {
namespace {

struct DumpFlags {
  std::string after;
  std::string format = "text";
  std::string file;
};

std::string mlir_of(const PlanDraft& draft) {
  std::string text;
  for (int code = 0; code < std::ssize(draft.sources); ++code) {
    if (code > 0) text += "\n// -----\n\n";  // the marker at which mlir-opt splits its input
    for (const Plan::Step& step : draft.plan.steps) {
      if (step.kind != Plan::Kind::kernel || step.code != code) continue;
      text += fmt::format("// {} for {}\n", step.contract, quote(step.node));
    }
    text += kernels::listing_of(draft.sources[code]);
  }
  return text;
}

std::string text_of(const ModelFlags& model, const DumpFlags& flags) {
  if (model.is_plan() && flags.format == "plan") return summarize(load_plans(model.path)[0]);
  const bool routed = flags.after.empty() || flags.after == "route";
  if (!routed && flags.format != "text") {
    fail(ErrorCode::invalid_argument, "the {} format exists only after routing", flags.format);
  }
  const bool whole = !flags.file.empty();  // a terminal has no use for the weights
  Graph graph = model.read_graph();
  if (flags.after == "import") return print_graph(graph, whole);
  if (!routed) return print_graph(run_pipeline(std::move(graph), flags.after), whole);

  const std::vector<Destination> candidates = model.destinations();
  const CompileOptions options = model.options();
  const RoutedGraph result = optimize_and_route(std::move(graph), candidates, options);
  if (flags.format == "text") return print_graph(without_reasons(result.routes[0]), whole);
  const PlanDraft draft = draft_plan(result.routes, result.machine, options);
  return flags.format == "mlir" ? mlir_of(draft) : summarize(draft.plan);
}

std::vector<std::string> stage_names() {
  std::vector<std::string> names = {"import"};
  for (const Pass& pass : pipeline()) names.emplace_back(pass.name);
  names.emplace_back("route");
  return names;
}

void dump(const ModelFlags& model, const DumpFlags& flags) {
  const std::string text = text_of(model, flags);
  if (flags.file.empty()) {
    fmt::print("{}", text);
  } else {
    write_file(flags.file, text);
  }
}

}  // namespace

void define_dump(CLI::App& command, const ModelFlags& model) {
  const auto flags = std::make_shared<DumpFlags>();
  command.add_option("--after", flags->after, "The last stage to run (default: route)")
      ->check(CLI::IsMember(stage_names()));
  command.add_option("--format", flags->format, "The graph, its kernels, or the plan's steps")
      ->check(CLI::IsMember({"text", "mlir", "plan"}));
  command.add_option("-o,--output", flags->file,
                     "Write to a file, with the weights, so that the text runs");
  command.callback([&model, flags] { dump(model, *flags); });
}

}  // namespace turnout::tools
