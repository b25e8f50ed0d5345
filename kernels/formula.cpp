#include "kernels/formula.h"

#include <algorithm>

#include "ir/views.h"

namespace turnout::kernels {
namespace {

template <typename AnyFormula, typename Visit>
void for_each_size(AnyFormula& formula, Visit visit) {
  for (auto& term : formula.terms) {
    visit(term.size);
    for (auto& guard : term.guards) visit(guard);
  }
  for (auto& store : formula.stores) {
    visit(store.address);
    for (auto& guard : store.guards) visit(guard);
  }
}

bool can_merge(const Formula& formula, const Axis& outer, const Axis& inner) {
  bool possible = outer.reduced == inner.reduced;
  for_each_size(formula, [&](const Size& size) {
    if (!possible) return;
    const std::optional<Size> slow = size.stride(outer.variable);
    const std::optional<Size> fast = size.stride(inner.variable);
    possible = slow && fast && *slow == *fast * inner.extent;
  });
  return possible;
}

void split_axis(Formula& formula, std::size_t position, int64_t step) {
  const Axis whole = formula.axes[position];
  const Size steps = floor_divide(whole.extent, step);
  const Size outer = index_variable(fmt::format("outer{}", position), steps);
  const Size inner = index_variable(fmt::format("inner{}", position), step);
  formula.substitute([&](const Symbol& symbol) {
    return symbol.name == whole.variable ? outer * step + inner : Size(symbol);
  });
  formula.axes[position] = {name_of(inner), step, whole.reduced};
  formula.axes.insert(formula.axes.begin() + static_cast<std::ptrdiff_t>(position),
                      {name_of(outer), steps, whole.reduced});
}

}  // namespace

Element Element::loaded(int buffer, DType dtype, const Size& address) {
  return {{.terms = {{.kind = Term::Kind::load, .dtype = dtype, .size = address, .slot = buffer}}}};
}

const Term* Element::plain_load() const {
  const Term& root = formula.terms[term];
  return root.kind == Term::Kind::load && root.guards.empty() && root.operands.empty() ? &root
                                                                                       : nullptr;
}

bool Element::is_always(double number) const {
  const Term& root = formula.terms[term];
  return root.kind == Term::Kind::literal && root.literal.real(0) == number;
}

std::string name_of(const Size& variable) {
  const Symbol* symbol = variable.as_symbol();
  return symbol ? symbol->name : "";
}

Shape extents_of(const std::vector<Axis>& axes) {
  Shape extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

void Formula::substitute(const std::function<Size(const Symbol&)>& replace) {
  for_each_size(*this, [&](Size& size) { size = size.substitute(replace); });
}

void Formula::split_axes(int64_t longest) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Axis whole = axes[i];
    if (provably_at_most(whole.extent, longest)) continue;
    int64_t step = 2;
    while (step < 1024 && whole.extent.divisible_by(2 * step)) step *= 2;
    const Size steps = floor_divide(whole.extent, step);
    if (!whole.extent.divisible_by(step) || !provably_at_most(steps, longest)) {
      fail(ErrorCode::unsupported, "an axis of {} is longer than this driver counts rightly",
           whole.extent);
    }
    split_axis(*this, i, step);
  }
}

std::optional<std::pair<Axis, Axis>> Formula::split_at_quotient(const Axis& axis) {
  int64_t step = 0;
  for_each_size(*this, [&](const Size& size) {
    for (const Size::Term& term : size.terms()) {
      for (const auto& atom : term.factors) {
        if (atom->kind == Size::Atom::Kind::floor_divide && name_of(atom->left) == axis.variable &&
            atom->right.is_constant() && axis.extent.divisible_by(atom->right.value()))
          step = atom->right.value();
      }
    }
  });
  if (step == 0 || axis.extent == step) return std::nullopt;
  const std::size_t position =
      std::ranges::find(axes, axis.variable, &Axis::variable) - axes.begin();
  split_axis(*this, position, step);
  return std::pair(axes[position], axes[position + 1]);
}

void Formula::merge_axes(int64_t longest) {
  for (std::size_t i = axes.size(); i-- > 1;) {
    const Axis outer = axes[i - 1];
    const Axis inner = axes[i];
    if (!can_merge(*this, outer, inner)) continue;
    const Size extent = outer.extent * inner.extent;
    if (extent.bounds().high > longest) continue;
    const Size joined = index_variable(fmt::format("joined{}", i), extent);
    substitute([&](const Symbol& symbol) {
      if (symbol.name == outer.variable) return Size(0);
      return symbol.name == inner.variable ? joined : Size(symbol);
    });
    axes[i - 1] = {name_of(joined), extent, inner.reduced};
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

std::vector<Axis> Formula::axes_of(bool reduced) const {
  std::vector<Axis> chosen;
  std::ranges::copy_if(axes, std::back_inserter(chosen),
                       [&](const Axis& axis) { return axis.reduced == reduced; });
  return chosen;
}

bool Formula::is_reduced(const Size& size) const {
  return std::ranges::any_of(
      axes, [&](const Axis& axis) { return axis.reduced && varies(size, axis.variable); });
}

bool Formula::varies(const Size& size, const std::string& variable) const {
  return size.depends_on(variable) || std::ranges::any_of(positions, [&](const auto& position) {
           return size.depends_on(position.first) && varies(terms[position.second], variable);
         });
}

bool Formula::varies(const Term& term, const std::string& variable) const {
  // Operands may be shared, so each is visited once.
  std::set<int> seen;
  for (std::vector<const Term*> pending = {&term}; !pending.empty();) {
    const Term& next = *pending.back();
    pending.pop_back();
    if (next.kind == Term::Kind::product) return true;  // no size says which element it is
    const auto changes = [&](const Size& size) {
      for (const auto& [name, position] : positions) {
        if (size.depends_on(name) && seen.insert(position).second)
          pending.push_back(&terms[position]);
      }
      return size.depends_on(variable);
    };
    if (changes(next.size) || std::ranges::any_of(next.guards, changes)) return true;
    for (const int operand : next.operands) {
      if (seen.insert(operand).second) pending.push_back(&terms[operand]);
    }
  }
  return false;
}

bool Formula::is_contiguous(const Size& address, const std::string& variable) const {
  return address.stride(variable) == Size(1) && !varies(address.substitute(variable, 0), variable);
}

bool Formula::is_linear(const Size& size, const std::string& variable) const {
  return size.depends_on(variable) && size.stride(variable) &&
         std::ranges::none_of(
             positions, [&](const auto& position) { return size.depends_on(position.first); });
}

bool Formula::is_uniform(const Size& guard, const std::string& variable, int alignment) const {
  if (!varies(guard, variable)) return true;
  const auto begins_evenly = [&](const Size& rising) {
    return is_contiguous(rising, variable) &&
           rising.substitute(variable, 0).divisible_by(alignment);
  };
  return alignment > 1 && (begins_evenly(guard) || begins_evenly(-1 - guard));
}

bool Formula::is_regular(const std::string& variable, int alignment) const {
  const auto in_line = [&](const Size& address) {
    return is_contiguous(address, variable) &&
           address.substitute(variable, 0).divisible_by(alignment);
  };
  const auto changes = [&](const Size& size) { return varies(size, variable); };
  return std::ranges::all_of(stores,
                             [&](const Store& store) {
                               return in_line(store.address) || !changes(store.address);
                             }) &&
         std::ranges::all_of(terms, [&](const Term& term) {
           if (term.kind == Term::Kind::position) return !varies(term, variable);
           if (term.kind == Term::Kind::size && term.size.stride(variable) == Size(1)) return true;
           return std::ranges::all_of(
                      term.guards,
                      [&](const Size& guard) { return is_uniform(guard, variable, alignment); }) &&
                  (!changes(term.size) || (term.kind == Term::Kind::load && in_line(term.size)));
         });
}

bool Formula::is_copy() const {
  return terms.size() == stores.size() && std::ranges::all_of(stores, [&](const Store& store) {
           const Term& term = terms[store.term];
           return term.kind == Term::Kind::load && term.guards.empty() &&
                  term.size == store.address && term.slot == terms[0].slot &&
                  store.buffer == stores[0].buffer;
         });
}

Axis Formula::lane_axis() const {
  Axis best{"", 1};
  int64_t best_score = 0;
  for (const Axis& axis : axes) {
    if (sequential && axis.reduced) continue;
    // An access inside a reduction happens more often, and a scatter costs more than a gather.
    const auto worth = [&](const Size& address, int64_t weight) {
      return is_contiguous(address, axis.variable) ? weight * (is_reduced(address) ? 8 : 1) : 0;
    };
    int64_t score = 1;
    for (const Store& store : stores) score += worth(store.address, 3);
    for (const Term& term : terms) {
      if (term.kind != Term::Kind::load) continue;
      // One element for all lanes is as cheap as neighbouring ones.
      score += varies(term.size, axis.variable) ? worth(term.size, 2)
                                                : 2 * int{!term.size.is_constant()};
    }
    score *= std::min<int64_t>(typical_value(axis.extent), 16);
    if (score >= best_score) {
      best = axis;
      best_score = score;
    }
  }
  return best;
}

}  // namespace turnout::kernels
