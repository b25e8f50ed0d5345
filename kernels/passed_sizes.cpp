#include "kernels/passed_sizes.h"

#include <algorithm>
#include <bit>

#include "ir/views.h"

namespace turnout::kernels {
namespace {

std::function<Size(const Symbol&)> values_from(const std::map<std::string, Size>& values) {
  return [&](const Symbol& symbol) {
    const auto found = values.find(symbol.name);
    return found == values.end() ? Size(symbol) : found->second;
  };
}

/// A formula with a symbol in place of each extent, stride and offset.
class OpenFormula {
 public:
  explicit OpenFormula(Formula exact) : formula(std::move(exact)) {
    formula.merge_axes();
    const Axis lane = formula.lane_axis();
    if (lane.extent.divisible_by(vector_lanes) && formula.is_regular(lane.variable, vector_lanes))
      multiple_ = vector_lanes;
    for (Axis& axis : formula.axes) {
      axis.extent = passed(axis.extent, axis.variable == lane.variable, roughly(axis.extent));
      key += fmt::format("{} {} {};", axis.variable, axis.reduced, typical_value(axis.extent));
    }
    formula.operations = passed(formula.operations, false);
    for (Term& term : formula.terms) {
      key += fmt::format("{} {} {} {} {};", static_cast<int>(term.kind), term.dtype,
                         info(term.op).name, fmt::join(term.operands, ","),
                         term.literal.bytes().text());
      open(term.size, term.guards);
      if (term.kind == Term::Kind::load) slots.push_back(term.slot);
    }
    for (Store& store : formula.stores) open(store.address, store.guards);
  }

  /// `size` with the values of the symbols.
  Size closed(const Size& size) const { return size.substitute(values_from(values_)); }

  Formula formula;
  std::string key;         // equal for the parts of a concat that one kernel serves
  std::vector<int> slots;  // the buffer of each load

 private:
  static constexpr int vector_lanes = 4;

  /// The power of 16 that a schedule is chosen for.
  static int64_t roughly(const Size& extent) {
    const auto bits = std::bit_width(static_cast<uint64_t>(typical_value(extent)));
    return int64_t{1} << std::clamp(static_cast<int>(bits) / 4 * 4, 4, 28);
  }

  Size passed(const Size& value, bool may_align, int64_t typical = 0) {
    const int64_t low = value.bounds().low;
    const Symbol symbol{.name = fmt::format("passed size {}", values_.size()),
                        .bounds = {low < 0 ? Interval::unbounded_below : std::min<int64_t>(low, 1)},
                        .multiple = may_align && value.divisible_by(multiple_) ? multiple_ : 1,
                        .typical = typical};
    key += fmt::format("{} {};", symbol.bounds.low, symbol.multiple);
    values_.emplace(symbol.name, value.substitute(values_from(formula.abbreviations)));
    return Size(symbol);
  }

  void open(Size& address, Shape& guards) {
    key += (address = opened(address)).text();
    for (Size& guard : guards) key += (guard = opened(guard)).text();
  }

  /// Each product of index variables keeps a factor of 1 or -1, and gets a symbol for any other.
  Size opened(const Size& size) {
    if (size == 0) return size;
    if (const auto found = known_.find(size.text()); found != known_.end()) return found->second;
    Size sum;
    for (const auto& [product, factor] : split_by_index(size)) {
      if (product == 1) {
        sum += passed(factor, true);
        continue;
      }
      Size term = factor == 1 || factor == -1 ? factor : passed(factor, true);
      for (const auto& atom : product.terms()[0].factors) term *= opened(*atom);
      sum += term;
    }
    return known_[size.text()] = sum;
  }

  Size opened(const Size::Atom& atom) {
    if (atom.kind == Size::Atom::Kind::symbol)
      return Size(Symbol{atom.symbol.name, {atom.symbol.bounds.low}});
    const Size left = opened(atom.left);
    return apply(atom.kind, left, opened(atom.right));
  }

  int64_t multiple_ = 1;  // of the addresses, where vectors rely on it
  std::map<std::string, Size> values_;
  std::map<std::string, Size> known_;
};

/// What a schedule made of an open formula that read the buffers `slots`.
struct Scheduled {
  Routine routine;
  std::vector<int> slots;
};

void add_closed(const Scheduled& scheduled, const OpenFormula& open, Routine& routine) {
  for (Launch launch : scheduled.routine.launches) {
    for (auto& [buffer, value] : launch.arguments) {
      const auto load = std::ranges::find(scheduled.slots, buffer);
      if (load != scheduled.slots.end()) buffer = open.slots[load - scheduled.slots.begin()];
      value = open.closed(value);
    }
    launch.tasks = open.closed(launch.tasks);
    launch.work = open.closed(launch.work);
    routine.launches.push_back(std::move(launch));
  }
  routine.scratch_bytes += open.closed(scheduled.routine.scratch_bytes);
  routine.checks = scheduled.routine.checks;
}

}  // namespace

Routine schedule_formulas(const Request& request, const LoopSchedule& schedule) {
  Routine routine;
  const bool passes_sizes = request.passes_sizes || has_independent_launches(request.body);
  std::map<std::string, Scheduled> known;
  for (Formula& formula : lower_to_formulas(request.body)) {
    // Blocks and far addresses rest on what is known of the sizes.
    if (!passes_sizes || request.has_far_addresses ||
        std::ranges::any_of(formula.terms, is_quantized, &Term::dtype)) {
      if (!formula.abbreviations.empty()) formula.substitute(values_from(formula.abbreviations));
      schedule(formula, routine);
      continue;
    }
    const OpenFormula open(std::move(formula));
    const auto [entry, is_new] = known.try_emplace(open.key, Scheduled{.slots = open.slots});
    Routine& made = entry->second.routine;
    if (is_new) {
      schedule(open.formula, made);
      routine.features.merge(made.features);
      for (const std::string& text : made.schedules) routine.note_schedule(text);
      std::ranges::copy(made.candidates, std::back_inserter(routine.candidates));
      // The parts of a concat have only those of the whole body.
      for (auto& [zero, message, shown] : made.requirements) {
        for (Size& size : shown) size = open.closed(size);
        routine.requirements.push_back({open.closed(zero), message, shown});
      }
    }
    add_closed(entry->second, open, routine);
  }
  return routine;
}

}  // namespace turnout::kernels
