#include "tools/inspect/description.h"

#include <algorithm>
#include <array>

#include "base/computed_sizes.h"
#include "executor/route.h"
#include "ir/collectives.h"
#include "ir/control.h"
#include "ir/planning.h"
#include "ir/text_attributes.h"
#include "tools/inspect/flat_graph.h"
#include "tools/inspect/listing.h"

namespace turnout::tools {
namespace {

Json rejections_of(const Node& node) {
  Json rejected = Json::array();
  for (const auto& list : {node.planning().rejected, node.planning().elsewhere}) {
    for (const auto& [kernel, reason] : list.value_or(Rejections{}))
      rejected.push_back({{"kernel", kernel}, {"reason", without_computed_names(reason)}});
  }
  return rejected;
}

std::string array_text(const Array& array) {
  constexpr int64_t most_listed = 8;
  if (array.size() > most_listed || !is_real(array.dtype())) return to_string(array.type());
  std::vector<std::string> numbers;
  for (int64_t i = 0; i < array.size(); ++i) {
    if (is_float(array.dtype())) {
      numbers.push_back(fmt::format("{:.7g}", array.real(i)));
    } else if (array.dtype() == DType::u64) {
      numbers.push_back(fmt::to_string(static_cast<uint64_t>(array.integer(i))));
    } else {
      numbers.push_back(fmt::to_string(array.integer(i)));
    }
  }
  return fmt::format("{} ({})", to_string(array.type()), fmt::join(numbers, ", "));
}

/// As text, and without those that have a key of their own.
Json attributes_of(const Node& node) {
  static const std::set<std::string> apart = {"device",   "kernel",    "nanoseconds",
                                              "rejected", "elsewhere", "schedule"};
  Json attributes = Json::object();
  for (const auto& [name, attribute] : write_attributes(node)) {
    if (apart.contains(name)) continue;
    if (const auto* sizes = std::get_if<Shape>(&attribute))
      attributes[name] = without_computed_names(to_string(*sizes));
    if (const auto* number = std::get_if<double>(&attribute))
      attributes[name] = fmt::to_string(*number);
    if (const auto* text = std::get_if<std::string>(&attribute)) attributes[name] = *text;
    if (const auto* array = std::get_if<Array>(&attribute)) attributes[name] = array_text(*array);
  }
  return attributes;
}

Json types_of(const Node& node) {
  Json types = Json::array();
  for (const TensorType& type : node.types) types.push_back(shown(type));
  return types;
}

Json references_to(const Values& values) {
  Json references = Json::array();
  for (const auto& [node, result] : values) references.push_back({node, result});
  return references;
}

Json body_of(const Node& fused) {
  Json members = Json::array();
  for (const Node& member : fused.body().nodes()) {
    members.push_back({{"name", member.name},
                       {"op", info(member.op).name},
                       {"types", types_of(member)},
                       {"attributes", attributes_of(member)},
                       {"inputs", references_to(member.inputs)}});
  }
  return members;
}

std::string_view kind_of(const FlatNode& flat) {
  const Op op = flat.node->op;
  if (flat.is_constant) return "constant";
  if (is_view(op)) return "view";
  if (info(op).op_class == OpClass::control) return "control";
  return op == Op::input || info(op).op_class == OpClass::planned ? info(op).name : "operation";
}

struct Lifetime {
  int64_t first, last;
};

/// By buffer of an arena, in steps.
std::map<int, Lifetime> lifetimes_in(const Plan& plan, std::span<const Plan::Step> steps) {
  std::map<int, Lifetime> lifetimes;
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    for (const Plan::Argument& argument : steps[i].arguments) {
      if (argument.buffer >= 0 && plan.buffers[argument.buffer].storage == Plan::Storage::arena)
        lifetimes.try_emplace(argument.buffer, i, i).first->second.last = i;
    }
  }
  // What a loop is given must last through all its passes.
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    if (steps[i].kind != Plan::Kind::repeat && steps[i].kind != Plan::Kind::loop) continue;
    for (auto& [buffer, lifetime] : lifetimes) {
      if (lifetime.first < i && lifetime.last >= i)
        lifetime.last = std::max(lifetime.last, i + steps[i].span);
    }
  }
  return lifetimes;
}

}  // namespace

Json describe_node(const Inspection& inspection, const Stage& stage, const Node& node,
                   const Node* source) {
  const SymbolValues& sizes = inspection.sizes;
  const Planning& planning = node.planning();
  Json entry = {
      {"name", node.name}, {"op", operation_of(node)}, {"label", inspection.labels.of(node)}};
  if (!planning.device.empty()) entry["device"] = planning.device;
  // A text graph may carry a device and a kernel from an earlier compilation, but no prices.
  const bool is_priced = planning.nanoseconds.has_value();
  if (is_priced || (is_control(node) && !planning.device.empty())) {
    const int64_t nanoseconds = planning.nanoseconds.value_or(0).evaluate(sizes);
    entry["kernel"] = planning.kernel.empty() ? std::string(info(node.op).name) : planning.kernel;
    entry["predicted_us"] = static_cast<double>(nanoseconds) / 1e3;
    if (planning.schedule) entry["schedule"] = *planning.schedule;
    entry["rejected"] = rejections_of(node);
  }
  entry["origins"] = stage.lineage.origins_of(node);
  if (node.op == Op::fused) {
    for (const Node& member : node.body().nodes()) {
      if (!is_view(member.op) && !member.inputs.empty())
        entry["computes"].push_back(info(member.op).name);
    }
  }
  if (is_priced && (node.op == Op::copy || node.op == Op::contiguize))
    entry["bytes"] = node.type().bytes().evaluate(sizes);
  if (is_priced && node.op == Op::copy) {
    const std::string& to = node.as<op::Copy>().to;
    const std::string& from = source->planning().device;
    const bool is_between_gpus = source->op != Op::copy && !from.empty() && from != to;
    entry["from"] = to == "cpu" ? planning.device : is_between_gpus ? from : "cpu";
    entry["to"] = to;
  }
  if (is_priced && node.op == Op::fused && communicates(node)) {
    const Node& call = main_member(node);
    entry["ranks"] = call.as<op::Collective>().ranks;
    entry["bytes"] =
        max(call.type().bytes(), node.body().type(call.inputs[0]).bytes()).evaluate(sizes);
  }
  return entry;
}

Json describe_stage(const Inspection& inspection, const Stage& stage) {
  std::map<const Node*, std::set<int>> kernels;
  if (inspection.is_routed(stage)) kernels = kernels_by_node(inspection);
  const FlatGraph graph = flatten(stage.graph);
  Json nodes = Json::array();
  for (const FlatNode& flat : graph.nodes) {
    const Node& node = *flat.node;
    Json entry =
        describe_node(inspection, stage, node,
                      flat.inputs.empty() ? nullptr : graph.nodes[flat.inputs[0].node].node);
    entry["kind"] = kind_of(flat);
    entry["types"] = types_of(node);
    entry["attributes"] = attributes_of(node);
    entry["inputs"] = references_to(flat.inputs);
    if (!flat.results.empty()) entry["results"] = references_to(flat.results);
    if (flat.within >= 0) entry["within"] = {{"node", flat.within}, {"as", flat.role}};
    if (kernels.contains(&node)) entry["code"] = kernels.at(&node);
    if (node.op == Op::fused) entry["body"] = body_of(node);
    nodes.push_back(std::move(entry));
  }
  Json outputs = Json::array();
  for (const auto& [name, value] : graph.outputs)
    outputs.push_back({{"name", name}, {"value", {value.node, value.result}}});
  Json result = {{"name", stage.name}, {"outputs", outputs}};
  result["nodes"] = std::move(nodes);
  return result;
}

Json describe_routes(const Inspection& inspection) {
  Json routes;
  for (const Route& route : routes_of(inspection.plan)) {
    const double time = inspection.predicted_ms[routes.size()];
    routes.push_back({{"devices", route.name}, {"predicted_ms", time}});
  }
  const bool guesses =
      std::ranges::count(inspection.plan.steps, Plan::Kind::bind, &Plan::Step::kind) != 0;
  return {{"predicted_ms", inspection.predicted_ms[inspection.route]},
          {"sizes", named_sizes(inspection.sizes)},
          {"guesses_sizes", guesses},
          {"route", routes[inspection.route]["devices"]},
          {"routes", routes}};
}

Json describe_plan(const Inspection& inspection) {
  const Plan& plan = inspection.plan;
  const Route route = routes_of(plan)[inspection.route];
  Json steps = Json::array();
  for (const Plan::Step& step : route.steps) {
    steps.push_back({{"node", node_of(step)},
                     {"kernel", label_of(step)},
                     {"device", plan.devices[step.device].name}});
    if (step.kind == Plan::Kind::kernel) steps.back()["code"] = step.code;
  }
  const ArenaLayout layout = lay_out_arenas(plan, inspection.sizes, route.buffers);
  const std::map<int, Lifetime> lifetimes = lifetimes_in(plan, route.steps);
  Json arenas = Json::array();
  for (int device = 0; device < std::ssize(plan.devices); ++device) {
    Json buffers = Json::array();
    for (const auto& [buffer, lifetime] : lifetimes) {
      if (plan.buffers[buffer].device != device) continue;
      buffers.push_back({{"offset", layout.offsets[buffer]},
                         {"bytes", plan.buffers[buffer].bytes.evaluate(inspection.sizes)},
                         {"first", lifetime.first},
                         {"last", lifetime.last}});
    }
    if (buffers.empty()) continue;
    arenas.push_back({{"device", plan.devices[device].name},
                      {"bytes", layout.bytes[device]},
                      {"buffers", buffers}});
  }
  Json result = describe_routes(inspection);
  result["steps"] = std::move(steps);
  result["arenas"] = std::move(arenas);
  return result;
}

Json describe_fates(const Lineage& lineage) {
  constexpr std::array kinds = {"merged", "absorbed", "folded", "unused"};
  Json fates = Json::array();
  for (const auto& [name, pass, kind, heir] : lineage.fates()) {
    fates.push_back(
        {{"name", name}, {"pass", pass}, {"how", kinds.at(static_cast<std::size_t>(kind))}});
    if (!heir.empty()) fates.back()["heir"] = heir;
  }
  return fates;
}

}  // namespace turnout::tools
