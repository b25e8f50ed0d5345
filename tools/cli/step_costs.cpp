#include "tools/cli/step_costs.h"

#include "executor/route.h"
#include "planner/selection/cost.h"
#include "planner/selection/ranking.h"
#include "tools/inspect/flat_graph.h"
#include "tools/inspect/listing.h"

namespace turnout::tools {
namespace {

std::vector<const Node*> groups_of(const Inspection& inspection) {
  std::vector<const Node*> groups;
  for (const Graph& route : inspection.routes) {
    for (const FlatNode& flat : flatten(route).nodes) {
      if (flat.node->op == Op::fused) groups.push_back(flat.node);
    }
  }
  return groups;
}

double unit_of(const Node& group, const Target& target, const Rates& rates) {
  const Problem problem(group.body(), target);
  if (const auto has = problem.facts.find("has_matrix_units");
      has != problem.facts.end() && has->second == 1)
    return rates.matrix_share;
  const double share = byte_width(part_type(problem.types[0])) == 8 ? rates.wide_share : 1;
  const auto steps = problem.facts.find("dot_steps");
  if (steps == problem.facts.end()) return share;
  // AMX does the work of 256 dot-product instructions in the time of 32.
  const double tiles = problem.facts.at("has_matrix_tiles") == 1 ? 8 : 1;
  return share * tiles * static_cast<double>(steps->second.value());
}

void add_steps(const Inspection& inspection, const StepCosts& costs,
               std::span<const Plan::Step> steps, double passes, std::vector<ProfiledStep>& rows) {
  const Plan& plan = inspection.plan;
  const SymbolValues& sizes = inspection.sizes;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Plan::Step& step = steps[i];
    if (step.governs()) {
      const auto inner = steps.subspan(i + 1, step.span);
      const double once = predict_nanoseconds(plan, inner, sizes);
      const double all = predict_nanoseconds(plan, steps.subspan(i, 1 + step.span), sizes);
      if (all > 0) add_steps(inspection, costs, inner, passes * all / once, rows);
      i += step.span;
    } else if (step.tasks.evaluate(sizes) > 0) {
      ProfiledStep& row =
          rows.emplace_back(costs.of(plan, step, step.nanoseconds.evaluate(sizes),
                                     step.work.evaluate(sizes), step.bytes.evaluate(sizes)));
      row.microseconds = row.predicted_us *= passes;
      row.floor_us *= passes;
    }
  }
}

}  // namespace

StepCosts::StepCosts(const Inspection& inspection) : inspection_(inspection) {
  for (const Node* group : groups_of(inspection))
    labels_.try_emplace({group->name, group->planning().kernel}, inspection.labels.of(*group));
}

void StepCosts::add_device(const std::string& name, const Target& target, const Rates& rates) {
  Machine& machine = devices_[name] = {rates};
  for (const Node* group : groups_of(inspection_)) {
    if (group->planning().device != name) continue;
    // Of two groups with one name the faster unit counts, which keeps the floor a lower bound.
    double& known = machine.units[{group->name, group->planning().kernel}];
    known = std::max(known, unit_of(*group, target, rates));
  }
}

ProfiledStep StepCosts::of(const Plan& plan, const Plan::Step& step, int64_t nanoseconds,
                           int64_t operations, int64_t bytes) const {
  const Key key{node_of(step), step.contract};
  const bool is_copy = step.kind == Plan::Kind::copy;
  const auto label = labels_.find(key);
  ProfiledStep launch{.node = step.node,
                      .label = label != labels_.end() ? label->second
                               : is_copy              ? "copy"
                                                      : "data movement",
                      .kernel = std::string(label_of(step)),
                      .device = plan.devices[step.device].name,
                      .launches = 1,
                      .predicted_us = static_cast<double>(nanoseconds) / 1e3,
                      .operations = operations,
                      .bytes = bytes};
  const auto machine = devices_.find(launch.device);
  if (machine == devices_.end()) return launch;
  const auto& [rates, units] = machine->second;
  const double rate = rates.operations_per_second * (units.contains(key) ? units.at(key) : 1);
  const double moving =
      is_copy ? static_cast<double>(bytes) / rates.link_bytes_per_second
              : std::min(static_cast<double>(bytes) / rates.bytes_per_second,
                         static_cast<double>(price_memory(bytes, rates).value()) / 1e9);
  launch.floor_us = 1e6 * std::max(static_cast<double>(operations) / rate, moving);
  return launch;
}

std::vector<ProfiledStep> predict_steps(const Inspection& inspection) {
  const Route route = routes_of(inspection.plan)[inspection.route];
  StepCosts costs(inspection);
  for (const int device : route.devices) {
    const Target& target = inspection.targets[device];
    if (target.rates.operations_per_second > 0)  // a stored plan has kept no rates
      costs.add_device(inspection.plan.devices[device].name, target, target.rates);
  }
  std::vector<ProfiledStep> rows;
  add_steps(inspection, costs, route.steps, 1, rows);
  return rows;
}

}  // namespace turnout::tools
