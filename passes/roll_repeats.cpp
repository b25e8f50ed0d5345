// A loop in the program that recorded a graph leaves the same nodes over and over. Their kernels
// would take time to compile in proportion to the number of passes.
#include <algorithm>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr int longest_period = 128;
constexpr int fewest_passes = 8;
/// Arithmetic for each element, beside which one more pass through memory costs little.
constexpr int least_cost = 512;

/// One element of a vector, as each number in a lazy trace is.
struct Element {
  Value vector;
  int64_t place;
};

/// The nodes from `start` on are `count` passes of `period` nodes each.
struct Run {
  int start, period, count;

  int second_pass() const { return start + period; }
  int last_pass() const { return start + ((count - 1) * period); }
};

class Roller {
 public:
  explicit Roller(const Graph& graph)
      : graph_(graph), nodes_(graph.nodes()), last_use_(nodes_.size()) {
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      for (const Value input : nodes_[i].inputs) last_use_[input.node] = i;
    }
    for (const Output& output : graph.outputs()) last_use_[output.value.node] = INT32_MAX;
  }

  Graph run() {
    std::map<int, Run> runs;  // by their last passes
    for (int start = 0; start < std::ssize(nodes_); ++start) {
      if (const std::optional<Run> found = run_from(start)) {
        runs.emplace(found->last_pass(), *found);
        start = found->last_pass() + found->period - 1;
      }
    }
    std::map<int, Value> rolled;
    return rewrite(
        graph_, [&](GraphBuilder& b, const Node& node, int position) -> std::optional<Values> {
          if (runs.empty()) return std::nullopt;
          if (runs.contains(position)) rolled = roll(b, runs.at(position));
          return moved_.emplace_back(rolled.contains(position) ? Values{rolled.at(position)}
                                                               : add_node(b.graph(), node));
        });
  }

 private:
  /// A half type is left alone, since a loop would round it after each pass.
  static bool suits(const Node& node) {
    const bool is_number = node.op == Op::constant && element_count(node.type().shape) == 1;
    return (is_scalar(node.op) || is_number || node.op == Op::reshape ||
            node.op == Op::broadcast) &&
           is_real(node.type().dtype) && !is_half(node.type().dtype);
  }

  std::optional<Element> element_at(Value x) const {
    if (graph_.node(x).op != Op::reshape || graph_.type(x).rank() != 0) return std::nullopt;
    const Node& slice = graph_.node(graph_.node(x).inputs[0]);
    if (slice.op != Op::slice || slice.type().rank() != 1) return std::nullopt;
    const Size& place = slice.as<op::Slice>().starts[0];
    return place.is_constant() ? std::optional(Element{slice.inputs[0], place.value()})
                               : std::nullopt;
  }

  /// Whether an operand that is `first` and `second` in two passes goes on to be `x` in `pass`.
  bool follows(const Run& run, Value first, Value second, int pass, Value x) const {
    if (second.node >= run.start) {
      const bool is_carried = second.node < run.second_pass();
      return x == Value{second.node + ((pass - 1) * run.period)} &&
             (is_carried ? first.node < run.start : first == Value{second.node - run.period});
    }
    if (x.node >= run.start || first.node >= run.start) return false;
    if (first == second) return x == first;
    const auto [a, b, c] = std::tuple(element_at(first), element_at(second), element_at(x));
    return a && b && c && a->vector == c->vector &&
           c->place == a->place + (pass * (b->place - a->place));
  }

  bool has_pass(const Run& run, int pass) const {
    const int shift = pass * run.period;
    if (run.start + shift + run.period > std::ssize(nodes_)) return false;
    for (int i = run.start; i < run.start + run.period; ++i) {
      const Node& first = nodes_[i];
      const Node& node = nodes_[i + shift];
      if (node.op != first.op ||
          last_use_[i + shift - run.period] >= run.start + shift + run.period ||
          node.types != first.types || node.attributes != first.attributes)
        return false;
      for (std::size_t k = 0; k < node.inputs.size(); ++k) {
        if (!follows(run, first.inputs[k], nodes_[i + run.period].inputs[k], pass, node.inputs[k]))
          return false;
      }
    }
    return true;
  }

  /// The nodes of the first pass whose counterparts are read after their own pass. Each has what
  /// the first pass reads in its place, unless only the last one is read.
  using State = std::map<int, std::optional<Value>>;

  /// Nothing unless `fuse_loops` will make one kernel of the loop: its state has one shape, and
  /// goes through no view.
  std::optional<State> state_of(const Run& run) const {
    State state;
    std::set<int> from_state;
    for (int i = run.start; i < run.second_pass(); ++i) {
      for (std::size_t k = 0; k < nodes_[i].inputs.size(); ++k) {
        const Value first = nodes_[i].inputs[k];
        const int source = nodes_[i + run.period].inputs[k].node;
        const bool is_carried = source >= run.start && source < run.second_pass();
        if (is_carried && (state.try_emplace(source, first).first->second != first ||
                           graph_.type(first) != nodes_[source].type()))
          return std::nullopt;
        if (is_carried || from_state.contains(first.node)) from_state.insert(i);
      }
      if (from_state.contains(i) && !is_scalar(nodes_[i].op)) return std::nullopt;
    }
    for (int i = 0; i < run.period; ++i) {
      if (last_use_[run.last_pass() + i] >= run.last_pass() + run.period)
        state.try_emplace(run.start + i);
    }
    const auto fits = [&](const State::value_type& entry) {
      return from_state.contains(entry.first) &&
             nodes_[entry.first].type().shape == nodes_[state.begin()->first].type().shape;
    };
    return !state.empty() && std::ranges::all_of(state, fits) ? std::optional(state) : std::nullopt;
  }

  std::optional<Run> run_from(int start) const {
    int cost = 0;
    for (int period = 1;
         period <= longest_period && start + (fewest_passes * period) <= std::ssize(nodes_) &&
         suits(nodes_[start + period - 1]);
         ++period) {
      cost += info(nodes_[start + period - 1].op).cost;
      Run run{start, period, 1};
      while (cost > 0 && has_pass(run, run.count)) ++run.count;
      if (run.count >= fewest_passes && run.count * cost >= least_cost && state_of(run)) return run;
    }
    return std::nullopt;
  }

  Value moved(Value x) const { return moved_[x.node][x.result]; }

  /// Adds the loop, and gives the values of the carried nodes of the last pass.
  std::map<int, Value> roll(GraphBuilder& b, const Run& run) const {
    std::vector<int> carried;
    ForLoop loop{run.count};
    for (const auto& [i, first] : state_of(run).value_or(State())) {
      carried.push_back(i);
      loop.carry.push_back(first ? moved(*first) : b.full(nodes_[i].type(), 0));
    }
    // By node and operand, what the body takes from outside.
    std::map<std::pair<int, std::size_t>, std::size_t> rows, fixed;
    for (int i = run.start; i < run.start + run.period; ++i) {
      for (std::size_t k = 0; k < nodes_[i].inputs.size(); ++k) {
        const Value first = nodes_[i].inputs[k];
        const Value second = nodes_[i + run.period].inputs[k];
        if (second.node >= run.start) continue;
        if (const auto [x, y] = std::pair(element_at(first), element_at(second));
            x && y && first != second) {
          rows[{i, k}] = loop.sequences.size();
          loop.sequences.push_back(
              b.slice(moved(x->vector), 0, x->place, run.count, y->place - x->place));
        } else {
          fixed[{i, k}] = loop.fixed.size();
          loop.fixed.push_back(moved(first));
        }
      }
    }
    const Values last = add_for(b, loop, [&](GraphBuilder& inner, const Values& in) {
      std::map<int, Value> inside;  // by the nodes of the first two passes
      for (std::size_t i = 0; i < carried.size(); ++i) inside[carried[i]] = in[i];
      const std::span given = std::span(in).subspan(carried.size());
      for (int i = run.start; i < run.start + run.period; ++i) {
        Node node = nodes_[i + run.period];
        for (std::size_t k = 0; k < node.inputs.size(); ++k) {
          Value& x = node.inputs[k];
          x = rows.contains({i, k})    ? given[rows.at({i, k})]
              : fixed.contains({i, k}) ? given[rows.size() + fixed.at({i, k})]
                                       : inside.at(x.node);
        }
        inside[i + run.period] = inner.graph().add(std::move(node));
      }
      Values next;
      for (const int i : carried) next.push_back(inside.at(i + run.period));
      return next;
    });
    std::map<int, Value> results;
    for (std::size_t i = 0; i < carried.size(); ++i)
      results[carried[i] - run.start + run.last_pass()] = last[i];
    return results;
  }

  const Graph& graph_;
  std::span<const Node> nodes_;
  std::vector<int> last_use_;
  std::vector<Values> moved_;  // by node, in the new graph
};

}  // namespace

Graph roll_repeats(const Graph& graph) { return Roller(graph).run(); }

}  // namespace turnout
