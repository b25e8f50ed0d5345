#include "ir/control.h"
#include "tests/kernels/cases.h"

namespace turnout::test {
namespace {

using enum Op;
using B = CaseBuilder;

Value total(GraphBuilder& b, Value x) {
  return b.reshape(b.reduce(add, b.reshape(x, {element_count(b.shape(x))}), {0}), {});
}

Values both_branches(B& b) {
  const Values operands = {b.in({b.n, b.m}), b.weights({3, 4}), b.permute(b.in({3, b.n}), {1, 0})};
  const Value positive = b.apply(less, b.in({}), 0);
  const auto then = [](GraphBuilder& inner, const Values& in) {
    return Values{inner.apply(tanh, {in[0]}), inner.matmul(in[2], in[1])};
  };
  const auto otherwise = [](GraphBuilder& inner, const Values& in) {
    return Values{in[0], inner.full({inner.dtype(in[0]), {inner.shape(in[0])[0], 4}}, 2)};
  };
  const Values first = add_if(b, positive, operands, then, otherwise);
  return joined({first, add_if(b, b.apply(logical_not, {positive}), operands, then, otherwise)});
}

Values recurrence(B& b, bool reverse) {
  const ForLoop loop{b.k,
                     {b.in({b.n, 6})},
                     {b.in({b.k, b.n, 6})},
                     {b.apply(multiply, b.in({6, 6}), 0.125)},
                     reverse};
  return add_for(b, loop, [](GraphBuilder& inner, const Values& in) {
    const Value next = inner.apply(tanh, {inner.apply(add, {inner.matmul(in[0], in[2]), in[1]})});
    return Values{next, inner.reduce(add, next, {1}), in[0]};
  });
}

/// No value can be computed where it belongs, since another still reads what is there.
Values rotation(B& b) {
  return add_for(
      b, {5, {b.in({b.m}), b.in({b.m}), b.in({b.m})}}, [](GraphBuilder& inner, const Values& in) {
        return Values{in[1], inner.apply(subtract, {in[0], inner.flip(in[1], 0)}), in[2]};
      });
}

Values nested(B& b) {
  const auto row = [](GraphBuilder& outer, const Values& given) {
    const Values inside =
        add_for(outer, {3, {given[0]}, {}, {given[1]}}, [](GraphBuilder& inner, const Values& in) {
          return add_if(
              inner, inner.apply(less, total(inner, in[1]), 0), in,
              [](GraphBuilder& branch, const Values& x) {
                return Values{branch.apply(sin, {branch.apply(add, x)})};
              },
              [](GraphBuilder& branch, const Values& x) {
                return Values{branch.apply(multiply, x[0], 0.5)};
              });
        });
    return Values{inside[0], inside[0]};
  };
  return add_for(b, {4, {b.in({b.m})}, {b.in({4, b.m})}}, row);
}

/// On integers, since it has no gradient.
Values collatz(B& b) {
  const Value start = b.apply(add, b.apply(abs, {b.in({b.n}, DType::i64)}), 1);
  const auto goes_on = [](GraphBuilder& inner, const Values& in) {
    return Values{inner.reshape(
        inner.apply(less, {inner.sizes({1}, {}), inner.reduce(maximum, in[0], {0})}), {})};
  };
  return add_while(
      b, {start, b.sizes({0}, {})}, {b.sizes({3}, {})}, goes_on,
      [](GraphBuilder& inner, const Values& in) {
        const Value stays = inner.apply(equal, in[0], 1);
        const Value even = inner.apply(equal, inner.apply(remainder, in[0], 2), 0);
        const Value tripled = inner.apply(add, inner.apply(multiply, {in[0], in[2]}), 1);
        const Value next = inner.apply(select, {even, inner.apply(divide, in[0], 2), tripled});
        return Values{inner.apply(select, {stays, in[0], next}), inner.apply(add, in[1], 1)};
      });
}

Values scatters(B& b) {
  const auto write_unique = [&](Value x, Value updates, Value places, int64_t axis) {
    return b.add(scatter, {x, updates, places}, op::Indexing{.axis = axis, .unique = true});
  };
  const Value rows =
      write_unique(b.in({b.n + 2, b.m}), b.in({b.n, b.m}), b.apply(add, b.iota(b.n), 1), 0);
  const Value columns = write_unique(rows, b.in({b.n + 2, b.m}), b.flip(b.iota(b.m), 0), 1);
  const Value moved =
      b.scatter(rows, b.gather(rows, {b.sizes({0, 1}, {2})}, 0), {b.sizes({1, 0}, {2})}, 0);
  return {columns, b.scatter(moved, b.in({3, b.m}), {b.indices({3}, 2)}, 0, add)};
}

/// One batch of launches for each of the two kernels.
Values independent_work(B& b) {
  Values results;
  for (const Size& length : {b.n, b.m, b.k, b.n, b.m, b.k, b.m, b.m}) {
    const Value x = b.in({length});
    results.insert(results.end(), {b.apply(sin, {b.in({length})}),
                                   b.apply(multiply, {x, b.reduce(maximum, x, {0})})});
  }
  return results;
}

}  // namespace

std::vector<Case> control_cases() {
  return {{"if", both_branches},
          {"for", [](B& b) { return recurrence(b, false); }},
          {"for_in_reverse", [](B& b) { return recurrence(b, true); }},
          {"for_rotating", rotation},
          {"for_nested", nested},
          {"while", collatz},
          {"scatters_in_place", scatters},
          {"independent_work", independent_work}};
}

}  // namespace turnout::test
