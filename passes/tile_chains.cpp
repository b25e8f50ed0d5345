#include "passes/tile_chains.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr int most_products = 3;
/// With fewer rows than this, a matmul's tiles are mostly edges.
constexpr int64_t fewest_rows = 192;

/// The rows of a value that a tile needs, where the result's begin at `start`: `length` of them
/// from `scale * start + offset`. Some may lie outside it.
struct Band {
  int64_t length, scale = 1, offset = 0;

  auto operator<=>(const Band&) const = default;
};

/// Nodes whose values nothing else reads, but for the last one's.
struct Chain {
  std::set<int> members;
  int64_t axis = 0, rows = 0;  // of a tile of the result
  double gain = 0;

  int last() const { return *members.rbegin(); }
};

/// What `node` needs of its operands for `band` of its result.
Band band_before(const Graph& graph, const Node& node, int64_t axis, const Band& band) {
  if (node.op != Op::conv || axis == 0) return band;
  const Sliding& sliding = node.sliding();
  const int64_t stride = sliding.strides[axis - 1].value();
  const Size reach = (graph.type(node.inputs[1]).shape[axis] - 1) * sliding.dilations[axis - 1];
  return {((band.length - 1) * stride) + reach.value() + 1, band.scale * stride,
          (band.offset * stride) - sliding.before[axis - 1].value()};
}

/// Those that have the rows of the result. A product's weights do not.
std::span<const Value> banded_operands(const Node& node) {
  return std::span(node.inputs).first(is_contraction(node.op) ? 1 : node.inputs.size());
}

/// Whether all the rows of `x` are the same.
bool is_repeated(const Graph& graph, Value x, int64_t axis) {
  const Node& node = graph.node(x);
  return node.op == Op::broadcast && graph.type(node.inputs[0]).shape[axis] == 1;
}

bool may_join(const Graph& graph, const Node& node) {
  if (!is_scalar(node.op) && !is_contraction(node.op)) return false;
  const auto is_fixed = [&](Value x) { return is_static(graph.type(x).shape); };
  if (!is_static(node.type().shape) || element_count(node.type().shape) == 0 ||
      !std::ranges::all_of(node.inputs, is_fixed))
    return false;
  if (is_scalar(node.op)) return true;
  // A product that lays out its weights as it runs would do so for each tile.
  return is_float(node.type().dtype) &&
         graph.node(view_base(graph, node.inputs[1])).op == Op::constant &&
         (node.op == Op::matmul
              ? graph.type(node.inputs[1]).rank() == 2
              : is_static(node.sliding().before) && is_static(node.sliding().strides) &&
                    is_static(node.sliding().dilations));
}

class Finder {
 public:
  Finder(const Graph& graph, const std::function<double(const ChainWork&)>& seconds)
      : graph_(graph), seconds_(seconds), uses_(graph.use_counts()) {}

  /// By their last nodes. No two share a node.
  std::map<int, Chain> best_chains() const {
    std::set<int> stored;
    for (const Output& output : graph_.outputs()) stored.insert(output.value.node);
    for (const Node& node : graph_.nodes()) {
      if (is_scalar(node.op)) continue;
      for (const Value input : node.inputs) stored.insert(input.node);
    }
    std::vector<Chain> chains;
    for (const int last : stored) {
      for (int products = 2; products <= most_products; ++products) {
        if (Chain chain{members_before(last, products)}; !chain.members.empty() && cut(chain))
          chains.push_back(std::move(chain));
      }
    }
    std::ranges::sort(chains, {},
                      [](const Chain& own) { return std::pair(-own.gain, own.last()); });
    std::set<int> taken;
    std::map<int, Chain> best;
    for (const Chain& chain : chains) {
      if (std::ranges::any_of(chain.members, [&](int i) { return taken.contains(i); })) continue;
      taken.insert(chain.members.begin(), chain.members.end());
      best[chain.last()] = chain;
    }
    return best;
  }

 private:
  /// Empty unless `last` follows from so many `products` in that way.
  std::set<int> members_before(int last, int products) const {
    std::map<int, int, std::greater<>> waiting = {{last, uses_[last]}};  // with the uses seen
    std::vector<int> found;
    while (!waiting.empty() && products > 0) {
      const auto [position, seen] = *waiting.begin();
      waiting.erase(waiting.begin());
      const Node& node = graph_.nodes()[position];
      if (seen != uses_[position] || !may_join(graph_, node)) continue;
      found.push_back(position);
      products -= is_contraction(node.op) ? 1 : 0;
      for (const Value input : banded_operands(node)) ++waiting[input.node];
    }
    // Work that follows none of the products belongs to an earlier kernel.
    std::set<int> members;
    for (const int position : std::views::reverse(found)) {
      const Node& node = graph_.nodes()[position];
      if (is_contraction(node.op) ||
          std::ranges::any_of(node.inputs, [&](Value x) { return members.contains(x.node); }))
        members.insert(position);
    }
    return products == 0 ? members : std::set<int>{};
  }

  /// Chooses its tiles. False if none pay.
  bool cut(Chain& chain) const {
    constexpr double least_gain = 0.05;
    const Extents extents = evaluate(graph_.type({chain.last()}).shape);
    const std::optional<ChainWork> plain = work_of(chain, 0, extents[0]);
    if (!plain) return false;
    const double whole = seconds_(*plain);
    chain.gain = least_gain * whole;
    for (int64_t axis = 0; axis < std::min<int64_t>(std::ssize(extents) - 1, 2); ++axis) {
      for (int64_t tiles = 2; tiles <= extents[axis]; tiles += (tiles + 2) / 3) {
        const int64_t rows = (extents[axis] + tiles - 1) / tiles;
        const std::optional<ChainWork> work = work_of(chain, axis, rows);
        if (!work) break;
        if (const double gain = whole - seconds_(*work); gain > chain.gain)
          std::tie(chain.axis, chain.rows, chain.gain) = std::tuple(axis, rows, gain);
      }
    }
    return chain.rows != 0;
  }

  /// Nothing if the tiles are too small, or if a member would be needed in two bands.
  std::optional<ChainWork> work_of(const Chain& chain, int64_t axis, int64_t rows) const {
    const Value result{chain.last()};
    const auto extent = [&](Value x) { return graph_.type(x).shape[axis].value(); };
    const auto bytes = [&](Value x) { return graph_.type(x).bytes().value(); };
    const int64_t tiles = (extent(result) + rows - 1) / rows;
    const auto bytes_in = [&](Value x, const Band& band) {
      return bytes(x) / extent(x) * band.length;
    };
    ChainWork work;
    int64_t footprint = bytes_in(result, {rows});           // of one tile
    int64_t moved = footprint;                              // within it
    int64_t outside = bytes(result) * (tiles > 1 ? 2 : 1);  // a loop's result begins as zeros
    std::map<int, Band> bands = {{result.node, {rows}}};
    for (const int position : std::views::reverse(chain.members)) {
      const Node& node = graph_.nodes()[position];
      const Band own = bands.at(position);
      const Band before = band_before(graph_, node, axis, own);
      for (const Value x : banded_operands(node)) {
        if (graph_.node(x).op == Op::broadcast) continue;
        const auto [known, is_new] = bands.emplace(x.node, before);
        const bool is_member = chain.members.contains(x.node);
        if (is_member && known->second != before) return std::nullopt;
        if (is_member && !is_contraction(node.op)) continue;  // it fuses
        footprint += is_new ? bytes_in(x, before) : 0;
        moved += 2 * bytes_in(x, before);
        outside += is_member ? 0 : bytes(x);
        work.launches += is_member ? 0 : tiles;
      }
      if (!is_contraction(node.op)) continue;
      const Shape& weights = graph_.type(node.inputs[1]).shape;
      const int64_t pixels = element_count(node.type().shape).value() /
                             node.type().shape.back().value() / extent({position}) * own.length;
      if (tiles > 1 && pixels < fewest_rows) return std::nullopt;
      work.operations += 2.0 * static_cast<double>(tiles * pixels) *
                         static_cast<double>(element_count(weights).value());
      work.launches += tiles;
      footprint += bytes(node.inputs[1]);
      moved += bytes(node.inputs[1]);
    }
    // Only a loop copies its operands and its result.
    if (tiles == 1) moved -= outside - bytes(result);
    work.traffic.push_back({static_cast<double>(tiles * moved), footprint});
    if (tiles > 1) work.traffic.push_back({static_cast<double>(outside), outside + footprint});
    return work;
  }

  const Graph& graph_;
  const std::function<double(const ChainWork&)>& seconds_;
  std::vector<int> uses_;
};

/// Writes the loop of one chain. It reads the `source` graph, whose values it is given by position.
class Tiler {
 public:
  Tiler(const Graph& source, const Chain& chain) : source_(source), chain_(chain) {}

  /// `last` is the chain's last node, with its operands in the graph of `outer`.
  Value add_loop(GraphBuilder& outer, const Node& last) {
    note_operands(outer.graph(), chain_.last(), last.inputs);
    const int64_t extent = last.type().shape[chain_.axis].value();
    Values operands = {outer.full(last.type(), 0), outer.sizes({0}, {})};
    for (const auto& [own, given] : outside_) operands.push_back(given);
    const auto body = [&](GraphBuilder& b, const Values& in) {
      for (auto next = in.begin() + 2; auto& [own, given] : outside_) given = *next++;
      b.set_name(last.name);
      // The last tile overlaps the one before it, so that all have one size.
      start_ = b.apply(Op::minimum, in[1], static_cast<double>(extent - chain_.rows));
      const Value tile = tile_of(b, {chain_.last()}, {chain_.rows});
      b.set_name(last.name);
      const Value rows = rows_of(b, {chain_.rows});
      return Values{b.add(Op::scatter, {in[0], tile, rows},
                          op::Indexing{.axis = chain_.axis, .unique = true}),
                    b.apply(Op::add, in[1], static_cast<double>(chain_.rows))};
    };
    const op::While loop{.body = make_subgraph(types_of(outer.graph(), operands), body),
                         .count = ceil_divide(Size(extent), chain_.rows)};
    return add_node(outer.graph(), {Op::while_loop, operands, loop, {}, last.name})[0];
  }

 private:
  /// The rewritten graph has the same members as the source, which say where each operand went.
  void note_operands(const Graph& rewritten, int member, const Values& operands) {
    if (!visited_.insert(member).second) return;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Value own = source_.nodes()[member].inputs[i];
      if (chain_.members.contains(own.node)) {
        note_operands(rewritten, own.node, rewritten.node(operands[i]).inputs);
      } else {
        outside_[own] = operands[i];
      }
    }
  }

  Value rows_of(GraphBuilder& b, const Band& band) const {
    const Value first = b.apply(Op::multiply, start_, static_cast<double>(band.scale));
    return b.apply(
        Op::add, {b.iota(band.length), b.apply(Op::add, first, static_cast<double>(band.offset))});
  }

  /// The nearest rows that `x` has.
  Value rows_within(GraphBuilder& b, Value x, const Band& band) const {
    const auto last = static_cast<double>(source_.type(x).shape[chain_.axis].value() - 1);
    return b.apply(Op::minimum, b.apply(Op::maximum, rows_of(b, band), 0), last);
  }

  Value tile_of(GraphBuilder& b, Value x, const Band& band) {
    const int64_t axis = chain_.axis;
    if (const auto found = tiles_.find({x, band}); found != tiles_.end()) return found->second;
    Value& tile = tiles_[{x, band}];
    if (!chain_.members.contains(x.node)) {
      return tile = is_repeated(source_, x, axis)
                        ? b.broadcast_to(b.slice(outside_.at(x), axis, 0, 1), shape_of(x, band))
                        : b.gather(outside_.at(x), {rows_within(b, x, band)}, axis);
    }
    const Node& own = source_.node(x);
    const Band before = band_before(source_, own, axis, band);
    Node node = own;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      node.inputs[i] = i < banded_operands(own).size() ? tile_of(b, own.inputs[i], before)
                                                       : outside_.at(own.inputs[i]);
    }
    b.set_name(own.name);
    if (own.op == Op::conv && axis > 0) {
      Sliding& sliding = node.as<op::Conv>().sliding;
      if (sliding.before[axis - 1] != 0 || sliding.after[axis - 1] != 0)
        node.inputs[0] = with_padding(b, own.inputs[0], node.inputs[0], before);
      sliding.before[axis - 1] = sliding.after[axis - 1] = 0;
    }
    node.types[0].shape = shape_of(x, band);
    return tile = b.graph().add(std::move(node));
  }

  /// `tile` with zeros in the rows that lie outside `x`.
  Value with_padding(GraphBuilder& b, Value x, Value tile, const Band& band) const {
    Shape column(b.rank(tile), 1);
    column[chain_.axis] = band.length;
    const Value is_inside = b.apply(Op::equal, {rows_of(b, band), rows_within(b, x, band)});
    return b.apply(Op::select, {b.reshape(is_inside, column), tile, b.scalar(b.dtype(tile), 0)});
  }

  Shape shape_of(Value x, const Band& band) const {
    Shape shape = source_.type(x).shape;
    shape[chain_.axis] = band.length;
    return shape;
  }

  const Graph& source_;
  const Chain& chain_;
  std::set<int> visited_;
  std::map<Value, Value> outside_;  // what stands for each value that the chain reads
  std::map<std::pair<Value, Band>, Value> tiles_;
  Value start_;
};

}  // namespace

Graph tile_chains(const Graph& graph, const std::function<double(const ChainWork&)>& seconds) {
  const std::map<int, Chain> chains = Finder(graph, seconds).best_chains();
  if (chains.empty()) return graph;
  const auto rule = [&](GraphBuilder& b, const Node& node, int position) -> std::optional<Values> {
    if (!chains.contains(position)) return std::nullopt;
    return Values{Tiler(graph, chains.at(position)).add_loop(b, node)};
  };
  return run_pass({"enter", enter_subgraphs}, eliminate_dead_code(rewrite(graph, rule)));
}

}  // namespace turnout
