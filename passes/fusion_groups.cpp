// The graph is walked from its outputs. Each node hears from its users how they index it, and joins
// the group of the earliest if that computes each element about once. Later users then find it in
// memory, so no cycle can form.
#include "passes/fusion_groups.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/required.h"
#include "ir/attention.h"
#include "ir/views.h"
#include "passes/picks.h"
#include "passes/sibling_reductions.h"

namespace turnout {
namespace {

constexpr int outside = -1;
constexpr int no_axis = -1;
constexpr std::size_t most_members = 128;
constexpr std::size_t most_to_find_a_cut = 160;
constexpr std::size_t most_with_generated = 2048;  // a random draw has about 80 members
constexpr int too_costly = 8;
constexpr int most_to_widen_again =
    64;  // since storing it would take twice the bytes of its source

/// How one user indexes a value.
struct Use {
  int group = outside;  // `outside` if the user needs the value in memory
  int when = 0;         // the user's place in the order
  /// For a regular use, the axis of the group's loop nest that indexes each axis of the value.
  std::vector<int> axes;
  int detour = 0;        // not 0 if the index takes a path of another kind, which this identifies
  bool repeats = false;  // whether that path may visit an element several times

  bool operator==(const Use&) const = default;
};

/// How a value follows element by element from one of halves or bytes, beside broadcasts.
struct Widening {
  Value half;  // none if there is no such way
  int cost = 0;
};

struct LoopNest {
  Shape extents;
  std::vector<int> reduced;
  std::size_t uncounted = 0;  // how many members are literals, or arithmetic that reads no array
  std::set<int> awaited;      // the computed values that it reads, and that the walk has not passed
};

/// Whether the cast `node` widens halves or bytes.
bool widens(const Graph& graph, const Node& node) {
  const DType from = graph.type(node.inputs[0]).dtype;
  return (is_half(from) || from == DType::u8 || from == DType::i8) &&
         node.type().dtype == DType::f32;
}

/// Whether `node` is one number that follows from given ones, in no more operations than the
/// `budget`, which it uses up. A kernel of its own would take far longer.
bool is_cheap_number(const Graph& graph, const Node& node, int& budget) {
  if (node.op == Op::input || node.op == Op::constant) return element_count(node.type().shape) == 1;
  if ((!is_scalar(node.op) && !is_view(node.op)) || element_count(node.type().shape) != 1)
    return false;
  budget -= std::max(info(node.op).cost, 1);
  return budget >= 0 && std::ranges::all_of(node.inputs, [&](Value x) {
           return is_cheap_number(graph, graph.node(x), budget);
         });
}

/// Quantized blocks are decoded wherever they are read, so that no weight is ever expanded whole.
/// Halves, bytes and flags are widened in the same way.
bool is_free_to_repeat(const Graph& graph, const Node& node) {
  if (defers_rounding(node) && element_count(node.type().shape) == 1) return true;  // to stay exact
  if (int budget = 4; is_cheap_number(graph, node, budget)) return true;
  if (node.op == Op::cast)
    return is_quantized(graph.type(node.inputs[0]).dtype) || widens(graph, node) ||
           (graph.type(node.inputs[0]).dtype == DType::boolean && is_integer(node.type().dtype));
  // A chain of them would multiply the uses with each link.
  if (const std::optional<Value> source = rearranged_by(graph, node))
    return graph.node(view_base(graph, *source)).op != Op::concat;
  return is_view(node.op) || node.op == Op::pad || node.op == Op::iota || node.op == Op::sizes;
}

/// A single constant that is broadcast becomes an operand of an instruction.
bool is_literal(const Graph& graph, const Node& node) {
  return node.op == Op::broadcast && graph.node(node.inputs[0]).op == Op::constant &&
         element_count(graph.type(node.inputs[0]).shape) == 1;
}

bool is_fusable(const Node& node) {
  return node.op == Op::contiguize ||
         (node.op != Op::input && node.op != Op::constant && node.op != Op::bind &&
          info(node.op).op_class < OpClass::control);
}

double typical_elements(const Shape& shape) {
  double count = 1;
  for (const Size& size : shape) count *= static_cast<double>(typical_value(size));
  return count;
}

/// `size` where each symbol is large, as far as its bounds allow.
double when_large(const Size& size) {
  static constexpr int64_t large = 1 << 16;
  const auto of_atom = [](const Size::Atom& atom) -> double {
    using enum Size::Atom::Kind;
    if (atom.kind == symbol)
      return static_cast<double>(std::max(atom.symbol.typical, std::min(atom.bounds.high, large)));
    const double left = when_large(atom.left);
    const double right = when_large(atom.right);
    if (atom.kind == floor_divide) return std::floor(left / std::max(right, 1.0));
    return atom.kind == min ? std::min(left, right) : std::max(left, right);
  };
  auto sum = static_cast<double>(size.offset());
  for (const Size::Term& term : size.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) product *= of_atom(*atom);
    sum += product;
  }
  return sum;
}

/// Whether most of the elements of a pad or concat come from elsewhere than `operand`. Storing an
/// operand can take any amount of memory, while padding wastes little on small ones, so open sizes
/// count as large.
bool is_mostly_other(const Graph& graph, const Node& node, Value operand) {
  const Shape& whole = node.type().shape;
  const Shape& part = graph.type(operand).shape;
  if (node.op == Op::concat)
    return is_wide_concat(node) || typical_elements(whole) > 2 * typical_elements(part);
  double share = 1;
  for (std::size_t axis = 0; axis < whole.size(); ++axis)
    share *= when_large(part[axis]) / std::max(when_large(whole[axis]), 1.0);
  return share < 0.5;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape extents_along(const LoopNest& nest, const std::vector<int>& axes) {
  Shape extents;
  for (const int axis : axes) extents.push_back(nest.extents[axis]);
  return extents;
}

class Grouper {
 public:
  explicit Grouper(const Graph& graph)
      : graph_(graph),
        use_counts_(graph.use_counts()),
        uses_(graph.nodes().size()),
        is_paged_read_(find_paged_reads(graph)) {
    for (const Node& node : graph.nodes()) {
      reduced_extents_.push_back(find_reduced_extents(node));
      repeat_costs_.push_back(find_repeat_cost(node));
      widenings_.push_back(find_widening(node));
      rows_read_.push_back(find_rows_read(node));
      is_generated_.push_back(reads_no_array(node));
      is_outer_.push_back(reads_only_broadcasts(node));
    }
    for (const Output& output : graph.outputs())
      add_use(output.value, {outside, static_cast<int>(uses_.size())});
  }

  std::vector<FusionGroup> run() {
    for (int i = static_cast<int>(uses_.size()); i-- > 0;) {
      const std::vector<Use> uses = std::exchange(uses_[i], {});
      visit(i, uses);
      for (const Use& use : uses) {
        if (use.group != outside) nests_[use.group].awaited.erase(i);
      }
    }
    return std::move(groups_);
  }

 private:
  const Shape& operand_shape(const Node& node) const { return graph_.type(node.inputs[0]).shape; }

  /// The extents that were reduced, if `node` is a reduction or is computed from one's result.
  Shape find_reduced_extents(const Node& node) const {
    Shape extents;
    for (int axis = 0; node.op == Op::reduce && axis < node.type().rank(); ++axis) {
      if (operand_shape(node)[axis] != node.type().shape[axis])
        extents.push_back(operand_shape(node)[axis]);
    }
    for (const Value input : node.inputs) {
      if (extents.empty() && (is_scalar(node.op) || node.op == Op::reshape))
        extents = reduced_extents_[input.node];
    }
    return extents;
  }

  /// The same, for a node that reads such a result at each element of its row.
  Shape find_rows_read(const Node& node) const {
    if (node.op == Op::broadcast) return reduced_extents_[node.inputs[0].node];
    for (const Value input : is_scalar(node.op) ? node.inputs : Values{}) {
      if (!rows_read_[input.node].empty()) return rows_read_[input.node];
    }
    return {};
  }

  /// Whether it follows from positions and single numbers, as a random draw does.
  bool reads_no_array(const Node& node) const {
    const auto is_one = [](const Size& size) { return size == 1; };
    if (node.op == Op::iota ||
        (node.types.size() == 1 && std::ranges::all_of(node.type().shape, is_one)))
      return true;
    return (is_scalar(node.op) || is_view(node.op)) &&
           std::ranges::all_of(node.inputs, [&](Value x) { return is_generated_[x.node]; });
  }

  /// Whether it follows element by element from smaller arrays, as an outer product does.
  bool reads_only_broadcasts(const Node& node) const {
    return is_scalar(node.op) && std::ranges::all_of(node.inputs, [&](Value x) {
             return graph_.node(x).op == Op::broadcast || is_outer_[x.node];
           });
  }

  /// Storing such a value can take any amount of memory, though a gather wants only a few rows.
  bool is_mostly_unread(int position, const std::vector<Use>& uses) const {
    if (!is_outer_[position]) return false;
    double read = 0;
    for (const Use& use : uses) {
      if (use.detour == 0 || is_full(use.group)) return false;
      read += typical_elements(nests_[use.group].extents);
    }
    return 16 * read < typical_elements(graph_.nodes()[position].type().shape);
  }

  /// The limit keeps down a kernel's arguments and the time to compile it. Cutting a generated
  /// value in two would store arrays where none are needed, so it has a far higher one. A group
  /// goes a little further if it can then be cut at a single value.
  bool is_full(int group) const {
    const std::size_t members = groups_[group].members.size();
    const LoopNest& nest = nests_[group];
    const std::size_t limit = nest.awaited.size() > 1 ? most_to_find_a_cut : most_members;
    return members - nest.uncounted >= limit || members >= most_with_generated;
  }

  Widening find_widening(const Node& node) const {
    if (!is_scalar(node.op) || node.type().dtype != DType::f32) return {};
    if (node.op == Op::cast && widens(graph_, node)) return {node.inputs[0]};
    Widening found{.cost = info(node.op).cost};
    for (const Value input : std::set(node.inputs.begin(), node.inputs.end())) {
      if (graph_.node(input).op == Op::broadcast) continue;
      const auto& [half, cost] = widenings_[input.node];
      if (half == Value{} || (found.half != Value{} && found.half != half)) return {};
      found = {half, found.cost + cost};
    }
    return found.cost <= most_to_widen_again ? found : Widening{};
  }

  /// The arithmetic that it takes to compute an element again from one value that is in memory
  /// anyway.
  int find_repeat_cost(const Node& node) const {
    if (!is_fusable(node)) return 0;
    if (!is_scalar(node.op)) return too_costly;
    int cost = info(node.op).cost;
    std::set<Value> whole;
    for (const Value input : node.inputs) {
      if (graph_.node(input).op != Op::broadcast && whole.insert(input).second)
        cost += repeat_costs_[input.node];
    }
    const bool reads_no_more =
        whole.empty() || (whole.size() == 1 && byte_width(graph_.type(*whole.begin()).dtype) <=
                                                   byte_width(node.type().dtype));
    return reads_no_more ? std::min(cost, too_costly) : too_costly;
  }

  /// Several groups compute a cheap value each for itself, which saves storing it.
  bool is_cheaper_to_repeat(int position, const std::vector<Use>& uses) const {
    return (repeat_costs_[position] < too_costly || widenings_[position].half != Value{}) &&
           !uses.empty() &&
           std::ranges::count(uses, uses[0].group, &Use::group) < std::ssize(uses) &&
           std::ranges::all_of(
               uses,
               [&](const Use& use) {
                 return use.detour == 0 ? missing_axes(use).empty() : !use.repeats;
               });
  }

  void add_use(Value value, const Use& use) {
    const Op op = graph_.node(value).op;
    if (use.group != outside && (is_scalar(op) || op == Op::gather))
      nests_[use.group].awaited.insert(value.node);
    std::vector<Use>& uses = uses_[value.node];
    // Equal uses of a widely shared value come close together, and a duplicate is harmless.
    const auto recent = uses.end() - std::min<std::ptrdiff_t>(std::ssize(uses), most_members);
    if (std::find(recent, uses.end(), use) == uses.end()) uses.push_back(use);
  }

  /// A scatter works in place only if its group does not read other elements of what it overwrites.
  bool reads_scatter_target(const Node& node, const Use& use) const {
    if (use.group == outside) return false;
    const Node& root = graph_.nodes()[groups_[use.group].root];
    if (root.op != Op::scatter) return false;
    const Value target = root.inputs[0];
    return (node.op == Op::gather && node.inputs[0] == target) ||
           std::ranges::any_of(node.inputs, [&](Value input) {
             return input != target && view_base(graph_, input) == target;
           });
  }

  void visit(int position, const std::vector<Use>& uses) {
    const Node& node = graph_.nodes()[position];
    const bool in_memory = std::ranges::any_of(uses, [&](const Use& use) {
      return use.group == outside || reads_scatter_target(node, use);
    });
    if (!is_fusable(node)) {
      for (const Value input : node.inputs) add_use(input, {outside, position});
    } else if (uses.empty()) {
      return;  // a product picks these matrices itself
    } else if (is_view(node.op) || is_paged_read_[position] ||
               (!in_memory &&
                (is_free_to_repeat(graph_, node) || is_cheaper_to_repeat(position, uses) ||
                 is_mostly_unread(position, uses)))) {
      for (const Use& use : uses) take(position, use);
    } else if (accompanies_next(position)) {
      add_output(position, static_cast<int>(groups_.size()) - 1);
    } else if (const Use* first = joinable_use(position, uses)) {
      if (uses.size() > 1) groups_[first->group].outputs.push_back(position);
      take(position, *first);
    } else if (const int group = group_of_sibling(position, uses); group != outside) {
      add_output(position, group);
    } else if (const int other = group_of_operand(position, uses); other != outside) {
      add_output(position, other);
    } else {
      start_group(position);
    }
  }

  bool accompanies_next(int position) const {
    if (groups_.empty()) return false;
    // The gradient of the queries comes third or not at all.
    const Node& node = graph_.nodes()[position];
    const int place = groups_.back().root - position;
    return place == std::ssize(groups_.back().outputs) &&
           is_companion(node, graph_.nodes()[groups_.back().root]) &&
           place == (node.as<op::Attention>().of == Attention::query ? 2 : 1);
  }

  /// A recent group that comes before all `uses`, and whose pass over memory serves this node too.
  int group_of_sibling(int position, const std::vector<Use>& uses) const {
    constexpr int farthest = 16;
    const int first_use = std::ranges::min_element(uses, {}, &Use::when)->when;
    const int last = static_cast<int>(groups_.size()) - 1;
    for (int i = last; i >= 0 && i > last - farthest && groups_[i].root < first_use; --i) {
      if (groups_[i].members.size() < most_members / 2 &&
          are_sibling_reductions(graph_, graph_.nodes()[position], graph_.nodes()[groups_[i].root]))
        return i;
    }
    return outside;
  }

  /// For a node that only the graph's outputs use: an elementwise group of its shape that will
  /// compute one of its operands, element for element. The operand then need not be stored.
  int group_of_operand(int position, const std::vector<Use>& uses) const {
    const Node& node = graph_.nodes()[position];
    const int first_use = std::ranges::min_element(uses, {}, &Use::when)->when;
    if (!is_scalar(node.op) || first_use < std::ssize(uses_)) return outside;
    for (const Value input : node.inputs) {
      const std::vector<Use>& others = uses_[input.node];
      if (!is_scalar(graph_.node(input).op) || others.empty()) continue;
      const Use& use = *std::ranges::min_element(others, {}, &Use::when);
      if (use.group == outside) continue;
      const FusionGroup& group = groups_[use.group];
      const Node& root = graph_.nodes()[group.root];
      if (is_scalar(root.op) && root.type().shape == node.type().shape &&
          use == as_output(position, use.group) && group.members.size() < most_members / 2)
        return use.group;
    }
    return outside;
  }

  void start_group(int position) {
    groups_.push_back({.root = position});
    nests_.push_back({graph_.nodes()[position].type().shape});
    add_output(position, static_cast<int>(groups_.size()) - 1);
  }

  /// An output that nothing in `group` reads is indexed as the root is.
  Use as_output(int position, int group) const {
    const Shape& shape = graph_.nodes()[position].type().shape;
    Use use{group, groups_[group].root};
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      use.axes.push_back(shape[axis] == 1 ? no_axis : axis);
    return use;
  }

  /// Has `group` store the node, which nothing in it reads.
  void add_output(int position, int group) {
    groups_[group].outputs.push_back(position);
    take(position, as_output(position, group));
  }

  /// The axes of the loop nest along which a regular use stays on one element.
  std::vector<int> missing_axes(const Use& use) const {
    const Shape& extents = nests_[use.group].extents;
    std::vector<int> missing;
    for (int axis = 0; axis < std::ssize(extents); ++axis) {
      if (extents[axis] != 1 && std::ranges::count(use.axes, axis) == 0) missing.push_back(axis);
    }
    return missing;
  }

  /// Whether the reduction is over the windows of an image with many channels.
  bool slides_over_channels(int reduction) const {
    constexpr int64_t least_channels = 8;
    const Node* node = &graph_.node(graph_.nodes()[reduction].inputs[0]);
    for (int steps = 0;
         steps < 16 && node->op != Op::window && (is_view(node->op) || is_scalar(node->op));
         ++steps)
      node = &graph_.node(node->inputs[0]);
    if (node->op != Op::window) return false;
    const Shape& image = operand_shape(*node);
    return std::ranges::count(node->as<op::Window>().axes, std::ssize(image) - 1) == 0 &&
           typical_value(image.back()) >= least_channels;
  }

  /// Beside a reduction, the work on its results is done one row at a time, without vectors. Only
  /// windows have theirs along the channels.
  bool outweighs(const FusionGroup& group, int reduction) const {
    int cost = 0;
    for (const int member : group.members) cost += info(graph_.nodes()[member].op).cost;
    return cost > std::max(typical_elements(reduced_extents_[reduction]), 16.0) &&
           typical_elements(graph_.nodes()[reduction].type().shape) > 1024 &&
           !slides_over_channels(reduction);
  }

  /// A kernel of its own does that by tiles. The reduction of a row would read one element of each
  /// cache line.
  bool transposes_an_operand(const Node& node) const {
    return is_scalar(node.op) && std::ranges::any_of(node.inputs, [&](Value x) {
             const Node& view = graph_.node(x);
             return view.op == Op::permute && view.axes().back() != view.type().rank() - 1;
           });
  }

  /// Whether it is a byte that follows element by element from a product.
  bool ends_in_codes(int position) const {
    const Node* node = &graph_.nodes()[position];
    if (node->op != Op::cast || node->type().dtype != DType::u8) return false;
    for (int steps = 0; is_scalar(node->op) && steps < 16; ++steps)
      node = &graph_.node(node->inputs[0]);
    return is_contraction(node->op) && node->type().dtype == DType::i32;
  }

  const Use* joinable_use(int position, const std::vector<Use>& uses) const {
    const Use& use = *std::ranges::min_element(uses, {}, &Use::when);
    if (use.group == outside || std::ranges::count(uses, use.when, &Use::when) > 1) return nullptr;
    const Node& node = graph_.nodes()[position];
    const FusionGroup& group = groups_[use.group];
    const LoopNest& nest = nests_[use.group];
    if (is_full(use.group) || is_sequential(node.op) || is_attention(node.op) ||
        is_wide_concat(node))
      return nullptr;
    if (reads_scatter_target(node, use)) return nullptr;
    // A second product of integers stores its codes, which are a quarter of its sums.
    if (group.contraction >= 0 && ends_in_codes(position)) return nullptr;
    if (use.detour != 0) {
      const bool simple = uses.size() == 1 && node.op != Op::reduce && !is_contraction(node.op);
      return simple && !use.repeats ? &use : nullptr;
    }

    // A group has one contraction, or reductions that all run over the same axes.
    const std::vector<int> missing = missing_axes(use);
    const bool is_plain = group.contraction < 0 && nest.reduced.empty();
    if (is_contraction(node.op)) return is_plain && missing.empty() ? &use : nullptr;
    // What is stored anyway stays with the reductions of its rows, not with one down its columns.
    if (missing.empty() && uses.size() > 1 && !rows_read_[position].empty() &&
        !nest.reduced.empty() && extents_along(nest, nest.reduced) != rows_read_[position]) {
      return nullptr;
    }
    if (uses.size() > 1 && !nest.reduced.empty() && transposes_an_operand(node)) return nullptr;
    if (missing.empty())
      return node.op != Op::reduce || (is_plain && !outweighs(group, position)) ? &use : nullptr;
    if (missing == nest.reduced && node.op != Op::reduce) return &use;
    const Shape extents = extents_along(nest, missing);
    return (is_plain || missing == nest.reduced) && extents == reduced_extents_[position] ? &use
                                                                                          : nullptr;
  }

  /// Makes the node a member of the group of `use`, and tells its operands how it indexes them.
  void take(int position, Use use) {
    const Node& node = graph_.nodes()[position];
    if (use.group == outside) return add_use(node.inputs[0], use);
    FusionGroup& group = groups_[use.group];
    if (group.members.empty() || group.members.back() != position) {
      group.members.push_back(position);
      // Each of several results would be an argument, and so would each single number.
      if (is_scalar(node.op) && is_generated_[position] && element_count(node.type().shape) != 1 &&
          std::ranges::count(group.outputs, position) == 0)
        ++nests_[use.group].uncounted;
      if (is_literal(graph_, node)) ++nests_[use.group].uncounted;
    }

    if (is_contraction(node.op)) {
      group.contraction = position;
      use = {outside, group.root};
      if (reads_picks_in_place(graph_, node)) {
        const PickedMatrices picked = required(picked_matrices(graph_, node));
        for (const Value input : {node.inputs[0], picked.table, picked.index}) add_use(input, use);
        return;
      }
    } else if (is_view(node.op)) {
      use = through_view(node, use);
    } else if (is_scalar(node.op) || node.op == Op::contiguize || node.op == Op::reduce) {
      // A widened bias is read as it is at each element, and must not keep a product out.
      if (use.detour == 0 && !is_free_to_repeat(graph_, node)) note_row(node, use);
    } else if (node.op == Op::gather && graph_.type(node.inputs[1]).shape == node.type().shape) {
      // Each element has indices of its own.
      add_use(node.inputs[0], detour(use, true));
      for (const Value index : std::span(node.inputs).subspan(1)) add_use(index, use);
      return;
    } else if (node.op == Op::scatter && use_counts_[node.inputs[0].node] == 1) {
      // Each update is read once, and cannot depend on what it overwrites.
      const bool reads_indices_once =
          node.as<op::Indexing>().unique &&
          graph_.type(node.inputs[2]).shape == graph_.type(node.inputs[1]).shape;
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        add_use(node.inputs[i], detour(use, i == 0 || (i > 1 && !reads_indices_once)));
      return;
    } else if (node.op == Op::pad || node.op == Op::concat) {
      // Each element of the result computes every operand, whichever it then takes.
      for (const Value input : node.inputs)
        add_use(input, detour(use, is_mostly_other(graph_, node, input)));
      return;
    } else {
      use = detour(use, true);
    }
    for (const Value input : node.inputs) {
      add_use(input, use);
    }
  }

  /// Records which axes the group reduces. A reduction passes its use on over those axes too.
  void note_row(const Node& node, Use& use) {
    LoopNest& nest = nests_[use.group];
    if (std::vector<int> missing = missing_axes(use); !missing.empty())
      nest.reduced = std::move(missing);
    if (node.op != Op::reduce) return;
    const bool extends = nest.reduced.empty();
    for (std::size_t axis = 0, next = 0; axis < use.axes.size(); ++axis) {
      if (operand_shape(node)[axis] == node.type().shape[axis]) continue;
      if (extends) {
        nest.reduced.push_back(static_cast<int>(nest.extents.size()));
        nest.extents.push_back(operand_shape(node)[axis]);
      }
      use.axes[axis] = nest.reduced[next++];
    }
  }

  Use detour(const Use& use, bool repeats) {
    return {use.group,
            use.when,
            {},
            ++detours_,
            repeats || use.repeats || (use.detour == 0 && !missing_axes(use).empty())};
  }

  Use through_view(const Node& node, const Use& use) {
    const Shape& from = operand_shape(node);
    const Shape& to = node.type().shape;
    bool regular = node.op == Op::permute ||
                   (node.op == Op::reshape && without_ones(from) == without_ones(to));
    if (node.op == Op::broadcast) {
      regular = std::ranges::equal(from, to,
                                   [](const Size& a, const Size& b) { return a == 1 || a == b; });
    }
    if (use.detour != 0 || !regular)
      return detour(use, node.op == Op::broadcast || node.op == Op::window);

    Use inner = use;
    inner.axes.assign(from.size(), no_axis);
    auto next = use.axes.begin();
    for (std::size_t axis = 0; axis < from.size(); ++axis) {
      if (node.op == Op::permute) {
        inner.axes[node.axes()[axis]] = use.axes[axis];
      } else if (from[axis] != 1 && node.op == Op::broadcast) {
        inner.axes[axis] = use.axes[axis];
      } else if (from[axis] != 1) {
        next = std::find_if(next, use.axes.end(), [](int found) { return found != no_axis; });
        inner.axes[axis] = *next++;
      }
    }
    return inner;
  }

  const Graph& graph_;
  std::vector<int> use_counts_;
  std::vector<std::vector<Use>> uses_;
  std::vector<bool> is_paged_read_, is_outer_;
  std::vector<Shape> reduced_extents_;
  std::vector<int> repeat_costs_;
  std::vector<Widening> widenings_;
  std::vector<Shape> rows_read_;
  std::vector<bool> is_generated_;
  std::vector<FusionGroup> groups_;
  std::vector<LoopNest> nests_;
  int detours_ = 0;
};

}  // namespace

std::vector<FusionGroup> find_fusion_groups(const Graph& graph) { return Grouper(graph).run(); }

}  // namespace turnout
