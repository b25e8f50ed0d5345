#include "ir/control.h"
#include "tests/kernels/cases.h"

namespace turnout::test {
namespace {

using enum Op;
using enum DType;
using B = CaseBuilder;

/// Two arrays and a scalar are carried, and each pass reads a number and a fixed row. The step
/// in bf16 is exact, since the reference rounds a carry after each pass and a kernel at the end.
Values recurrence(B& b) {
  const ForLoop loop{
      b.k, {b.in({b.n, b.m}), b.in({b.n, b.m}, bf16), b.in({})}, {b.in({b.k})}, {b.in({b.m})}};
  const Values last = add_for(b, loop, [](GraphBuilder& inner, const Values& in) -> Values {
    const Value pushed = inner.apply(add, {inner.apply(multiply, {in[4], in[3]}), in[2]});
    return {inner.apply(add, {inner.apply(multiply, in[0], 0.5), pushed}),
            inner.apply(multiply, in[1], -1.0), inner.apply(negative, {in[2]})};
  });
  return {last[0], last[1]};
}

}  // namespace

std::vector<Case> numerical_cases() {
  std::vector<Case> cases = {{"loop_in_one_kernel", recurrence}};
  for (const DType dtype : {f32, f64, i8})
    cases.push_back({fmt::format("sort_{}", dtype),
                     [dtype](B& b) { return Values{b.add(sort, {b.in({b.n, b.m}, dtype)})}; }});
  for (const DType dtype : {f32, i64})
    cases.push_back({fmt::format("sort_long_{}", dtype), [dtype](B& b) {
                       return Values{b.add(sort, {b.in({2, 131 * b.m + b.k}, dtype)})};
                     }});
  for (const DType dtype : {complex64, complex128}) {
    cases.push_back({fmt::format("fft_{}", dtype), [dtype](B& b) {
                       const auto of = [&](int64_t length, bool inverse) {
                         return b.add(fft, {b.in({b.n, length}, dtype)}, op::Fourier{inverse});
                       };
                       return dtype == complex64
                                  ? Values{of(1, false), of(105, false), of(512, true)}
                                  : Values{of(22, true), of(17, false)};
                     }});
  }
  // On a GPU, the first stays in shared memory for five passes. The second does not fit there.
  cases.push_back({"fft_of_long_rows", [](B& b) {
                     return Values{b.add(fft, {b.in({3, 750}, complex64)}),
                                   b.add(fft, {b.in({1, 3072}, complex128)})};
                   }});
  for (const DType dtype : {f32, f64}) {
    cases.push_back({fmt::format("fftn_{}", dtype), [dtype](B& b) {
                       const auto of = [&](Shape shape, const op::Fourier& how) {
                         shape.insert(shape.begin(), b.n);
                         const bool is_real = how.real_length && !how.inverse;
                         return b.add(fft, {b.in(shape, is_real ? dtype : pair_type(dtype))}, how);
                       };
                       if (dtype == f64)
                         return Values{of({3, 5}, {.rank = 2, .real_length = 5}),
                                       of({4}, {.inverse = true, .real_length = 7})};
                       return Values{of({12}, {.real_length = 12}),
                                     of({2, 3, 4}, {.inverse = true, .rank = 3}),
                                     of({7}, {.inverse = true, .real_length = 12})};
                     }});
  }
  return cases;
}

}  // namespace turnout::test
