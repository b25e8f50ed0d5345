#include "planner/placement/routes.h"

#include "backends/abi.h"
#include "executor/route.h"
#include "planner/placement/routing.h"
#include "planner/plan/plan_builder.h"

namespace turnout {
namespace {

class Chooser {
 public:
  Chooser(const Graph& graph, const Machine& machine, const CompileOptions& options)
      : graph_(graph),
        machine_(machine),
        options_(options),
        prices_(graph, machine, options),
        typical_(prices_.problem({})) {}

  std::vector<Graph> run() {
    const Arrangement best{place(typical_)};
    chosen_ = {overflowing({best}) ? fit_limits(best) : best};
    for (int device = 0; device < machine_.size(); ++device) {
      if (machine_.computes(device)) offer({prefer(typical_, device)});
    }
    constexpr double beyond_any_use = 1e9;  // bytes
    int64_t highest = 0;
    for (const Port& port : graph_.input_ports()) {
      port.type.bytes().for_each_symbol(
          [&](const Symbol& symbol) { highest = std::max(highest, symbol.bounds.high); });
    }
    for (SizeProbe probe{1}; machine_.size() > 1 && probe.scale < INT32_MAX; probe.scale *= 4) {
      offer_if_faster(prices_.problem(probe));
      if (probe.scale >= highest || prices_.largest_value(probe) > beyond_any_use) break;
    }
    return routed(chosen_);
  }

 private:
  struct Overflow {
    int device;
    int64_t constants, working;
  };

  std::vector<Graph> routed(const std::vector<Arrangement>& arrangements) const {
    std::vector<Graph> graphs;
    for (const Arrangement& arrangement : arrangements)
      graphs.push_back(route(graph_, arrangement, prices_, machine_, options_));
    return graphs;
  }

  void offer(const Arrangement& arrangement) {
    if (std::ranges::count(chosen_, arrangement) != 0) return;
    chosen_.push_back(arrangement);
    if (overflowing(chosen_)) chosen_.pop_back();
  }

  void offer_if_faster(const PlacementProblem& problem) {
    constexpr double worthwhile = 0.9;
    const Placement placement = place(problem);
    if (std::ranges::all_of(chosen_, [&](const Arrangement& known) {
          return cost_of(problem, placement) < worthwhile * cost_of(problem, known.placement);
        })) {
      offer({placement});
    }
  }

  /// The first device on which a plan of these routes exceeds its limit, with each size at its
  /// upper bound, or else typical.
  std::optional<Overflow> overflowing(const std::vector<Arrangement>& arrangements) const {
    if (options_.memory_limits.empty()) return std::nullopt;
    const std::vector<Graph> graphs = routed(arrangements);
    const Plan plan = draft_plan(graphs, machine_, options_).plan;
    SymbolValues symbols;
    std::vector<int64_t> constants(plan.devices.size());
    for (const Plan::Buffer& buffer : plan.buffers) {
      buffer.bytes.for_each_symbol([&](const Symbol& symbol) {
        symbols[symbol.name] = symbol.bounds.high == Interval::unbounded
                                   ? typical_value(Size(symbol))
                                   : symbol.bounds.high;
      });
      if (buffer.storage == Plan::Storage::constant)
        constants[buffer.device] += round_up(max(buffer.bytes, 1), abi::buffer_alignment).value();
    }
    const std::vector<int64_t> working = lay_out_arenas(plan, symbols).bytes;
    for (std::size_t i = 0; i < plan.devices.size(); ++i) {
      if (constants[i] + working[i] > plan.devices[i].memory_limit)
        return Overflow{machine_.index_of(plan.devices[i].name), constants[i], working[i]};
    }
    return std::nullopt;
  }

  /// Moves work away or streams weights, whichever is predicted to cost less.
  Arrangement fit_limits(const Arrangement& best) const {
    Arrangement moved = by_moving(best);
    const Arrangement streamed = by_streaming(best);
    if (const std::optional<Overflow> overflow = overflowing({streamed})) {
      if (!overflowing({moved})) return moved;
      fail(ErrorCode::out_of_memory,
           "{} needs at least {} bytes of constants and {} of working memory, but its limit is {}",
           machine_[overflow->device].name, overflow->constants, overflow->working,
           machine_.memory_limit(overflow->device));
    }
    return !overflowing({moved}) && predict(moved) < predict(streamed) ? moved : streamed;
  }

  double predict(const Arrangement& arrangement) const {
    const std::vector<Graph> graphs = routed({arrangement});
    const Plan plan = draft_plan(graphs, machine_, options_).plan;
    return predict_nanoseconds(plan, plan.steps, typical_symbols(plan));
  }

  /// Charges a rent for memory on each crowded device, the lowest at which enough nodes leave.
  Arrangement by_moving(Arrangement arrangement) const {
    std::vector<double> rents(machine_.size());
    std::map<Arrangement, std::optional<Overflow>> known;
    const auto overflow_of = [&](const Arrangement& tried) {
      if (!known.contains(tried)) known.emplace(tried, overflowing({tried}));
      return known.at(tried);
    };
    for (int round = 0; round < 2 * machine_.size(); ++round) {
      const std::optional<Overflow> overflow = overflow_of(arrangement);
      if (!overflow) break;
      double& rent = rents[overflow->device];
      double low = std::max(rent, 1e-6);  // nanoseconds a byte
      double high = std::max(1e6, 1e3 * *std::ranges::max_element(rents));
      while (high > 1.001 * low) {
        rent = std::sqrt(low * high);
        const std::optional<Overflow> still = overflow_of({place(prices_.problem({}, rents))});
        (still && still->device == overflow->device ? low : high) = rent;
      }
      rent = high;
      arrangement = {place(prices_.problem({}, rents))};
    }
    return arrangement;
  }

  /// Leaves as few of the largest weights on the host as it takes.
  Arrangement by_streaming(Arrangement arrangement) const {
    std::vector<std::pair<int64_t, int>> weights;
    for (int i = 0; i < std::ssize(graph_.nodes()); ++i) {
      const Node& node = graph_.nodes()[i];
      if (node.op == Op::constant) weights.emplace_back(node.type().bytes().value(), i);
    }
    std::ranges::sort(weights, std::greater());
    const auto streaming = [&](std::size_t count) {
      arrangement.streamed.clear();
      for (const auto& weight : std::span(weights).first(count))
        arrangement.streamed.insert(weight.second);
      return arrangement;
    };
    std::size_t enough = weights.size();
    for (std::size_t too_few = 0; too_few + 1 < enough;) {
      const std::size_t middle = (too_few + enough) / 2;
      (overflowing({streaming(middle)}) ? too_few : enough) = middle;
    }
    return streaming(enough);
  }

  const Graph& graph_;
  const Machine& machine_;
  const CompileOptions& options_;
  PriceList prices_;
  PlacementProblem typical_;
  std::vector<Arrangement> chosen_;
};

}  // namespace

std::vector<Graph> choose_routes(const Graph& fused, const Machine& machine,
                                 const CompileOptions& options) {
  return Chooser(fused, machine, options).run();
}

}  // namespace turnout
