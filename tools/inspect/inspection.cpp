#include "tools/inspect/inspection.h"

#include <algorithm>
#include <set>

#include "base/computed_sizes.h"
#include "base/files.h"
#include "executor/plan_file.h"
#include "executor/requirements.h"
#include "executor/route.h"
#include "formats/onnx/model.h"
#include "ir/verify.h"
#include "planner/compile.h"
#include "planner/plan/outline.h"
#include "planner/plan/plan_builder.h"

namespace turnout::tools {
namespace {

/// The importer adds nothing for a node that only passes its operand on, such as Identity.
Lineage lost_on_import(const onnx::ModelProto& model, const Graph& graph) {
  Lineage lineage;
  std::set<std::string_view> kept;
  for (const Node& node : graph.nodes()) kept.insert(node.name);
  std::map<std::string_view, std::string_view> makers;
  for (const onnx::NodeProto& node : model.graph.nodes) {
    for (const std::string_view output : node.outputs) makers[output] = node.label();
  }
  for (const onnx::NodeProto& node : model.graph.nodes) {
    if (kept.contains(node.label()) || node.inputs.empty()) continue;
    const auto maker = makers.find(node.inputs[0]);
    lineage.add({std::string(node.label()), "import", Fate::Kind::merged,
                 std::string(maker == makers.end() ? node.inputs[0] : maker->second)});
  }
  return lineage;
}

void import_model(const ModelFlags& model, Inspection& inspection) {
  Graph graph = model.read_graph();
  verify(graph);
  Lineage lineage;
  if (names_onnx(model.path)) {
    const Bytes file = read_file(model.path, FileKind::onnx, model.mmap);
    const onnx::ModelProto source = onnx::parse_model(file.text());
    lineage = lost_on_import(source, graph);
    for (const onnx::GraphProto* each : source.all_graphs()) {
      for (const onnx::NodeProto& node : each->nodes)
        inspection.labels.note_operator(node.label(), node.type);
    }
  }
  inspection.stages.push_back({"import", std::move(graph), std::move(lineage)});
}

void draft(const RoutedGraph& routed, const CompileOptions& options, Inspection& inspection) {
  PlanDraft drafted = draft_plan(routed.routes, routed.machine, options);
  for (const Target* target : drafted.targets) inspection.targets.push_back(*target);
  inspection.plan = std::move(drafted.plan);
  inspection.sources = std::move(drafted.sources);
  for (const Graph& route : routed.routes)
    inspection.routes.push_back(with_schedules(route, drafted));
  inspection.stages.push_back({"route", {}, inspection.stages.back().lineage});
}

/// What `optimize` does between two passes counts as the work of the later one.
void run_stages(const ModelFlags& model, std::string_view last, Inspection& inspection) {
  std::vector<Stage>& stages = inspection.stages;
  const AfterPass add_stage = [&](const Pass& pass, const Graph& graph) {
    Lineage lineage = stages.back().lineage;
    lineage.follow(pass, stages.back().graph, graph);
    stages.push_back({pass.name, graph, std::move(lineage)});
    return pass.name != last;
  };
  import_model(model, inspection);
  if (last == "route") {
    const CompileOptions options = model.options();
    draft(optimize_and_route(stages[0].graph, model.destinations(), options, add_stage), options,
          inspection);
  } else if (last != "import") {
    optimize(stages[0].graph, model.destinations(), model.options(), add_stage);
  }
  for (const Stage& stage : stages) inspection.labels.note_composites(stage.graph);
}

/// A file holds several plans if it was compiled for several architectures.
Plan choose_plan(const ModelFlags& model) {
  const auto serves = [](const Plan& plan, const std::string& target) {
    return std::ranges::any_of(plan.devices, [&](const Plan::DeviceNeeds& device) {
      const std::string backend = device.name.substr(0, device.name.find(':'));
      return target == backend || target == backend + ":" + device.architecture;
    });
  };
  for (Plan& plan : load_plans(model.path, model.mmap)) {
    if (std::ranges::all_of(model.targets, [&](const auto& name) { return serves(plan, name); }))
      return std::move(plan);
  }
  fail(ErrorCode::invalid_argument, "{} holds no plan for {}", model.path,
       fmt::join(model.targets, " and "));
}

void open_plan(const ModelFlags& model, std::string_view last, Inspection& inspection) {
  if (last != "route") {
    fail(ErrorCode::invalid_argument, "{}: a plan has kept no stage before route", model.path);
  }
  expect_none_for_compiling(model, model.path);
  inspection.plan = choose_plan(model);
  const Plan& plan = inspection.plan;
  for (const Plan::DeviceNeeds& device : plan.devices) {
    inspection.targets.push_back(
        {device.backend, device.architecture, {device.features.begin(), device.features.end()}});
  }
  inspection.routes = routes_in(plan);
  if (inspection.routes.size() != routes_of(plan).size())
    fail(ErrorCode::invalid_file, "{}: the plan does not have a graph for each route", model.path);
  inspection.stages.push_back({"route"});
}

SymbolValues sizes_for(const Plan& plan, const InputFlags& inputs) {
  if (inputs.empty()) return typical_symbols(plan);
  SymbolValues sizes = bind_symbols(plan, order_inputs(plan.inputs, inputs.read()));
  check_requirements(plan, plan.requirements, sizes);
  return sizes;
}

}  // namespace

void Inspection::predict_at(SymbolValues values) {
  sizes = std::move(values);
  predicted_ms.clear();
  for (const Route& each : routes_of(plan))
    predicted_ms.push_back(predict_nanoseconds(plan, each.steps, sizes) / 1e6);
}

void Inspection::take_route(std::size_t index) {
  route = index;
  stages.back().graph = routes[index];
}

SymbolValues named_sizes(SymbolValues sizes) {
  std::erase_if(sizes,
                [](const auto& entry) { return is_computed(std::string_view(entry.first)); });
  return sizes;
}

std::vector<std::string> stage_names() {
  std::vector<std::string> names = {"import"};
  for (const Pass& pass : pipeline()) names.emplace_back(pass.name);
  names.emplace_back("route");
  return names;
}

Inspection inspect(const ModelFlags& model, const InputFlags& inputs, std::string_view last) {
  Inspection inspection{.title = model.path};
  if (model.is_plan()) {
    open_plan(model, last, inspection);
  } else {
    run_stages(model, last, inspection);
  }
  if (!inspection.has_plan()) return inspection;

  inspection.predict_at(sizes_for(inspection.plan, inputs));
  const std::vector<double>& times = inspection.predicted_ms;
  inspection.take_route(std::ranges::min_element(times) - times.begin());
  return inspection;
}

}  // namespace turnout::tools
