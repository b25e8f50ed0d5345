#include "planner/placement/price_list.h"

#include <fmt/ranges.h>

#include <cmath>

#include "ir/collectives.h"
#include "ir/planning.h"
#include "ir/views.h"
#include "planner/memory/in_place.h"
#include "planner/selection/binder.h"
#include "planner/selection/cost.h"

namespace turnout {
namespace {

/// A branch or a loop stays on one device.
Size price_subgraphs(const Node& node, const Destination& device, const CompileOptions& options) {
  const std::optional<Size> count =
      node.op == Op::while_loop ? node.as<op::While>().count : std::nullopt;
  Size pass = count || device.target.backend == Backend::cpu ? 0 : price_submission(device);
  for (const auto& [role, subgraph] : node.subgraphs()) {
    for (const Node& inner : subgraph.nodes()) {
      if (inner.op == Op::fused) {
        pass += Binder(device, options).choose(subgraph, inner).nanoseconds;
      } else if (is_placed(inner)) {
        pass += price_subgraphs(inner, device, options);
      }
    }
  }
  constexpr int guessed_passes = 8;
  if (node.op == Op::if_else) {
    // Term by term: a quotient of the whole sum would be too long a formula.
    std::vector<Size::Term> halves(pass.terms().begin(), pass.terms().end());
    for (Size::Term& term : halves) term.coefficient = (term.coefficient + 1) / 2;
    return {pass.offset() / 2, std::move(halves)};
  }
  if (!count) return pass * guessed_passes;
  // A count that stands for "no end" would overflow, and many passes rank devices as well.
  constexpr int64_t many_passes = 1 << 24;
  return pass * (count->is_constant() ? min(*count, many_passes) : *count);
}

Size weights_of(const Graph& graph, const Node& node) {
  Size bytes;
  for (const Value input : node.inputs) {
    const Node& base = graph.node(view_base(graph, input));
    if (base.op == Op::constant) bytes += base.type().bytes();
  }
  if (node.op == Op::fused) return bytes;
  for (const auto& [role, subgraph] : node.subgraphs()) {
    for (const Node& inner : subgraph.nodes())
      bytes += is_placed(inner) ? weights_of(subgraph, inner) : 0;
  }
  return bytes;
}

double value_at(const Size::Atom& atom, const SizeProbe& probe) {
  using Kind = Size::Atom::Kind;
  if (atom.kind == Kind::symbol) {
    const auto [low, high] = atom.symbol.bounds;
    return static_cast<double>(std::clamp(probe.scale, low, high));
  }
  const double left = probe(atom.left);
  const double right = probe(atom.right);
  if (atom.kind == Kind::floor_divide) return right == 0 ? 0 : std::floor(left / right);
  if (atom.kind == Kind::broadcast) return left == 1 ? right : left;
  return atom.kind == Kind::min ? std::min(left, right) : std::max(left, right);
}

}  // namespace

double SizeProbe::operator()(const Size& size) const {
  if (scale == 0) return static_cast<double>(typical_value(size));
  // In floats, since a price may outgrow 64 bits while the values are still small, as a loop's
  // does.
  auto sum = static_cast<double>(size.offset());
  for (const Size::Term& term : size.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const auto& factor : term.factors) product *= value_at(*factor, *this);
    sum += product;
  }
  return sum;
}

PriceList::PriceList(const Graph& graph, const Machine& machine, const CompileOptions& options)
    : machine_(machine) {
  std::map<Value, std::set<int>> members;
  const auto read = [&](Value value, int reader) {
    value = view_base(graph, value);
    while (graph.node(value).op == Op::bind) value = view_base(graph, graph.node(value).inputs[0]);
    // Each device gets its own copy of a constant when the plan is loaded.
    if (graph.node(value).op != Op::constant) members[value].insert({value.node, reader});
  };
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::bind) read(node.inputs[0], static_cast<int>(entries_.size()));
    if (!is_placed(node)) {
      entries_.push_back(fixed_on(node.op == Op::input && !node.planning().device.empty()
                                      ? machine.index_of(node.planning().device)
                                      : 0));
      continue;
    }
    for (const Value input : node.inputs) read(input, static_cast<int>(entries_.size()));
    entries_.push_back(with_context(describe(node), [&] { return price(graph, node, options); }));
  }
  const std::vector<std::optional<Value>> donors = resident_donors(graph);
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const std::optional<Value>& donor = donors[i];
    read(graph.outputs()[i].value, donor ? donor->node : static_cast<int>(entries_.size()));
  }
  entries_.push_back(fixed_on(options.resident_outputs ? machine.last() : 0));
  for (const auto& [value, nodes] : members)
    flows_.push_back({{nodes.begin(), nodes.end()}, graph.type(value).bytes()});
}

PriceList::Entry PriceList::fixed_on(int device) const {
  Entry entry{std::vector<Offer>(machine_.size())};
  entry.offers[device].nanoseconds = 0;
  return entry;
}

PriceList::Entry PriceList::price(const Graph& graph, const Node& node,
                                  const CompileOptions& options) const {
  Entry entry{std::vector<Offer>(machine_.size()), weights_of(graph, node)};
  for (const TensorType& type : node.types) entry.result_bytes += type.bytes();
  std::set<std::string> refusals;
  // The host can make a call into MPI even where it may not compute.
  const bool is_call = node.op == Op::fused && communicates(node);
  for (int device = 0; device < machine_.size(); ++device) {
    if (!machine_.computes(device) && !is_call) continue;
    Offer& offer = entry.offers[device];
    offer.kernel = machine_[device].name;
    try {
      if (node.op == Op::fused) {
        const Choice choice = Binder(machine_[device], options).choose(graph, node);
        offer = {choice.nanoseconds, choice.contract->name};
      } else {
        offer.nanoseconds = price_subgraphs(node, machine_[device], options);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      refusals.insert(offer.refusal = error.what());
    }
  }
  // Where the results stay on a GPU, the host only does what that cannot.
  if (options.resident_outputs && machine_.last() != 0 && entry.offers[machine_.last()].nanoseconds)
    entry.offers[0] = {
        {}, machine_[0].name, "the results stay on a GPU, which has a kernel for it"};
  // Timings differ between ranks, and must not lead them to different libraries.
  if (communicates(node) && machine_.last() != 0 && entry.offers[machine_.last()].nanoseconds)
    entry.offers[0] = {{}, machine_[0].name, "all ranks must take the same route"};
  if (std::ranges::none_of(entry.offers,
                           [](const Offer& offer) { return offer.nanoseconds.has_value(); })) {
    fail(ErrorCode::unsupported, "{}", fmt::join(refusals, "; "));
  }
  return entry;
}

PlacementProblem PriceList::problem(const SizeProbe& probe,
                                    const std::vector<double>& rents) const {
  PlacementProblem problem;
  for (const auto& [offers, weight_bytes, result_bytes] : entries_) {
    // Of equal layers the last should leave first, or they would all leave together. Results are
    // short-lived, and count for little.
    const double tilt =
        1 + (static_cast<double>(problem.costs.size()) / static_cast<double>(entries_.size()));
    const double kept =
        rents.empty() ? 0 : tilt * (probe(weight_bytes) + (probe(result_bytes) / 64));
    std::vector<double>& costs = problem.costs.emplace_back();
    for (const Offer& offer : offers) {
      costs.push_back(offer.nanoseconds
                          ? probe(*offer.nanoseconds) + (kept > 0 ? kept * rents[costs.size()] : 0)
                          : INFINITY);
    }
  }
  for (const auto& [nodes, bytes] : flows_) {
    std::vector<double> links = {0};
    // Work goes to a device and comes back, so each crossing bears half a submission.
    for (int device = 1; device < machine_.size(); ++device) {
      links.push_back(probe(price_transfer(bytes, machine_[device])) +
                      (probe(price_submission(machine_[device])) / 2));
    }
    problem.flows.push_back({nodes, std::move(links)});
  }
  return problem;
}

double PriceList::largest_value(const SizeProbe& probe) const {
  double largest = 0;
  for (const Flow& flow : flows_) largest = std::max(largest, probe(flow.bytes));
  return largest;
}

Rejections PriceList::alternatives(int node, int device) const {
  Rejections others;
  for (int other = 0; other < machine_.size(); ++other) {
    const auto& [nanoseconds, kernel, refusal] = entries_[node].offers[other];
    if (other == device || !machine_.computes(other)) continue;
    others.emplace_back(
        kernel,
        nanoseconds
            ? fmt::format("on {} it would take {:.1f} us, before transfers and memory limits",
                          machine_[other].name, SizeProbe{}(*nanoseconds) / 1e3)
            : refusal);
  }
  return others;
}

}  // namespace turnout
