// All ranks must reach the same order, though their other nodes and their symbols may differ. So it
// follows only from the order in which the collectives were called, their magnitudes, and which of
// them feed which.
#include <fmt/ranges.h>

#include <algorithm>
#include <queue>

#include "ir/collectives.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

using Positions = std::vector<int>;

/// At each collective all ranks wait for the slowest. Up to 4 MiB, copying a tensor in and out
/// costs less than that.
constexpr int64_t most_joined_magnitude = 22;
constexpr int64_t most_joined_bytes = 32 << 20;
constexpr std::size_t most_joined = 128;

/// One that has its turn keeps it: the passes since may have cut its ties on some ranks only.
bool is_small_sum(const Node& node) {
  return node.op == Op::all_reduce && !node.as<op::Collective>().turn &&
         node.as<op::Collective>().magnitude.value_or(INT64_MAX) <= most_joined_magnitude;
}

/// By node, those that must come before it. Any node may use the symbols of an earlier `bind`.
std::vector<Positions> find_needs(const Graph& graph) {
  std::vector<Positions> needs;
  int last_bind = -1;
  for (const Node& node : graph.nodes()) {
    Positions own;
    for (const Value input : node.inputs) own.push_back(input.node);
    if (last_bind >= 0) own.push_back(last_bind);
    if (node.op == Op::bind) last_bind = static_cast<int>(needs.size());
    needs.push_back(std::move(own));
  }
  return needs;
}

/// The nodes that communicate, a turn at a time. Small sums wait for each other until a later
/// collective needs one of them.
std::vector<Positions> find_turns(const Graph& graph, const std::vector<Positions>& needs) {
  std::vector<Positions> turns;
  std::map<DType, Positions> waiting;
  int first_waiting = INT32_MAX;
  int64_t bytes = 0;
  const auto release = [&] {
    for (auto& entry : std::exchange(waiting, {})) turns.push_back(std::move(entry.second));
    first_waiting = INT32_MAX;
    bytes = 0;
  };
  Positions last_sum(needs.size(), -1);  // by node, the last small sum that it comes from
  for (int i = 0; i < std::ssize(needs); ++i) {
    const Node& node = graph.nodes()[i];
    for (const int need : needs[i]) last_sum[i] = std::max(last_sum[i], last_sum[need]);
    if (!communicates(node)) continue;
    if (last_sum[i] >= first_waiting) release();
    if (!is_small_sum(node)) {
      turns.push_back({i});
      continue;
    }
    last_sum[i] = i;
    first_waiting = std::min(first_waiting, i);
    Positions& alike = waiting[node.type().dtype];
    alike.push_back(i);
    bytes += int64_t{1} << std::max<int64_t>(node.as<op::Collective>().magnitude.value_or(0), 0);
    if (bytes >= most_joined_bytes || alike.size() == most_joined) release();
  }
  release();
  return turns;
}

class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : source_(graph), moved_(graph.nodes().size()), readers_(moved_.size()) {}

  /// A collective goes as soon as it can, and the other nodes keep their order where they can.
  Graph run() {
    for (const Requirement& requirement : source_.requirements()) result_.require(requirement);
    const std::vector<Positions> needs = find_needs(source_);
    const std::vector<Positions> turns = find_turns(source_, needs);
    for (int i = 0; i < std::ssize(needs); ++i) {
      awaited_.push_back(static_cast<int>(needs[i].size()));
      for (const int need : needs[i]) readers_[need].push_back(i);
      note_if_ready(i);
    }
    const auto is_ready = [&](int i) { return awaited_[i] == 0; };
    for (int64_t turn = 0; turn < std::ssize(turns) || !ready_.empty();) {
      if (turn < std::ssize(turns) && std::ranges::all_of(turns[turn], is_ready)) {
        add_turn(turns[turn], turn + 1, std::ssize(turns));
        ++turn;
        continue;
      }
      const int next = ready_.top();
      ready_.pop();
      finish(next, add_node(result_, moved(next)));
    }
    for (const auto& [name, value] : source_.outputs())
      result_.add_output(name, moved_[value.node][value.result]);
    return std::move(result_);
  }

 private:
  Node moved(int position) const {
    Node node = source_.nodes()[position];
    for (Value& input : node.inputs) input = moved_[input.node][input.result];
    return node;
  }

  void note_if_ready(int position) {
    if (awaited_[position] == 0 && !communicates(source_.nodes()[position])) ready_.push(position);
  }

  void finish(int position, Values results) {
    moved_[position] = std::move(results);
    for (const int reader : readers_[position]) {
      --awaited_[reader];
      note_if_ready(reader);
    }
  }

  void add_turn(const Positions& members, int64_t turn, int64_t turns) {
    Node node = moved(members[0]);
    if (is_collective(node.op)) {
      node.as<op::Collective>().turn = turn;
      node.as<op::Collective>().turns = turns;
    }
    if (members.size() == 1) return finish(members[0], add_node(result_, std::move(node)));

    GraphBuilder b(result_);
    b.set_name(fmt::format("{} and {} more", node.name, members.size() - 1));
    op::Collective all = node.as<op::Collective>();
    all.magnitude.reset();
    all.shown.clear();
    std::vector<std::string> labels;
    Values vectors;
    for (const int member : members) {
      const Node own = moved(member);
      const auto& attributes = own.as<op::Collective>();
      labels.push_back(attributes.label);
      std::ranges::copy(attributes.shown, std::back_inserter(all.shown));
      if (attributes.rank) all.rank = attributes.rank;
      vectors.push_back(b.reshape(own.inputs[0], {element_count(own.type().shape)}));
    }
    all.label = fmt::format("{}", fmt::join(labels, "; "));
    const Value sums = b.add(Op::all_reduce, {b.concat(vectors, 0)}, std::move(all));
    Size start;
    for (const int member : members) {
      const Shape& shape = source_.nodes()[member].type().shape;
      finish(member, {b.reshape(b.slice(sums, 0, start, element_count(shape)), shape)});
      start += element_count(shape);
    }
  }

  const Graph& source_;
  Graph result_;
  std::vector<Values> moved_;
  std::vector<Positions> readers_;
  Positions awaited_;
  std::priority_queue<int, Positions, std::greater<>> ready_;
};

}  // namespace

Graph schedule_collectives(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), communicates) ? Scheduler(graph).run() : graph;
}

}  // namespace turnout
