#include "kernels/math/division.h"

#include <bit>
#include <cmath>
#include <random>

#include "ir/builder.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu_builder.h"
#include "kernels/lower.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

constexpr int64_t rows = 256, columns = 128;

/// Rows of dividends, and a divisor for each row.
template <typename T>
class Operands {
 public:
  static constexpr DType dtype = sizeof(T) == 4 ? DType::f32 : DType::f64;

  Operands() {
    const auto edges =
        std::to_array<T>({0, 1, 3, 41, std::nextafter(T{2}, T{0}), Limits::min(), Limits::max(),
                          Limits::max() / 3, Limits::denorm_min(), Limits::infinity(), NAN});
    const auto edge_or_any = [&](std::size_t i) {
      return i < 2 * edges.size() ? edges.at(i / 2) * (i % 2 == 0 ? 1 : -1) : any();
    };
    for (int64_t row = 0; row < rows; ++row) {
      const T divisor = edge_or_any(row);
      divisors.set_real(row, divisor);
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t i = (row * columns) + column;
        dividends.set_real(i, column < columns / 2 ? edge_or_any(column) : near_a_tie(divisor));
        repeated.set_real(i, divisor);
      }
    }
  }

  /// A GPU may take a subnormal number for 0.
  void expect_quotients(const Array& found, bool keeps_subnormals) const {
    const auto is_small = [](T x) { return x != 0 && std::abs(x) < Limits::min(); };
    for (int64_t i = 0; i < rows * columns; ++i) {
      const auto a = static_cast<T>(dividends.real(i));
      const auto b = static_cast<T>(repeated.real(i));
      const auto quotient = static_cast<T>(found.real(i));
      const T exact = a / b;
      if (!keeps_subnormals && (is_small(a) || is_small(b))) continue;
      const T slack = keeps_subnormals ? Limits::denorm_min() : Limits::min();
      if (std::isfinite(b) && a != 0 && std::abs(exact) <= Limits::min() &&
          std::abs(quotient - exact) <= slack) {
        continue;
      }
      ASSERT_TRUE(std::isnan(exact) ? std::isnan(quotient) : bits(quotient) == bits(exact))
          << fmt::format("{:a} / {:a} is {:a}, found {:a}", a, b, exact, quotient);
    }
  }

  Array dividends{dtype, {rows, columns}};
  Array divisors{dtype, {rows, 1}};
  Array repeated{dtype, {rows, columns}};

 private:
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static Bits bits(T x) { return std::bit_cast<Bits>(x); }

  T any() { return std::bit_cast<T>(static_cast<Bits>(generator_())); }

  /// Of many dividends, the one whose quotient lies nearest to the middle between two floats.
  T near_a_tie(T divisor) {
    T best = 0;
    T most = -1;
    T dividend = any();
    for (int i = 0; i < 64; ++i, dividend = std::nextafter(dividend, T{0})) {
      const T remainder = std::abs(std::fma(dividend / divisor, divisor, -dividend));
      if (remainder > most) std::tie(best, most) = std::pair(dividend, remainder);
    }
    return best;
  }

  std::mt19937_64 generator_{3};  // NOLINT(bugprone-random-generator-seed): failures must repeat
};

template <typename T>
const Operands<T>& operands() {
  static const Operands<T> all;
  return all;
}

class Division : public OnEachDevice {
 protected:
  template <typename T>
  void check_rounding() const {
    const Operands<T>& x = operands<T>();
    for (const Array& divisors : {x.repeated, x.divisors}) {
      Graph graph;
      GraphBuilder b(graph);
      graph.add_output("y", b.apply(Op::divide, {b.input("a", x.dividends.type()),
                                                 b.input("b", divisors.type())}));
      x.expect_quotients(load(graph)->run(std::array{x.dividends, divisors})[0],
                         device_->info().backend != Backend::vulkan);
    }
  }
};

TEST_P(Division, IsCorrectlyRoundedInF32) { check_rounding<float>(); }
TEST_P(Division, IsCorrectlyRoundedInF64) { check_rounding<double>(); }

INSTANTIATE_TEST_SUITE_P(, Division, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

// A GPU's ways to divide run here on the CPU, from estimates as poor as a GPU's.

using kernels::Register;

template <typename T>
void check_on_the_cpu(const std::function<Register(const Register&, const Register&)>& divide) {
  const Operands<T>& x = operands<T>();
  const std::shared_ptr<Device> device = open_device("cpu");
  kernels::CpuBuilder builder(device->target());
  const kernels::Launch launch = builder.finish(rows * columns, 0, [&](const Register& i) {
    const auto at = [&](int buffer) { return builder.offset(builder.buffer(buffer, x.dtype), i); };
    builder.store(at(2), divide(builder.load(at(0)), builder.load(at(1))));
  });
  const Array found(x.dtype, {rows, columns});
  const std::array arrays = {x.dividends, x.repeated, found};
  std::array<Memory, 3> memories;
  const auto module =
      device->load(Bytes::copy_of(kernels::lower(launch.source, device->target())), launch.traits);
  Command command{.module = module.get(), .tasks = rows * columns};
  for (const kernels::Argument& argument : launch.arguments) {
    memories.at(argument.buffer).point_to(arrays.at(argument.buffer).bytes());
    command.arguments.push_back({&memories.at(argument.buffer)});
  }
  device->run(*device->record({command}));
  x.expect_quotients(found, true);
}

TEST(DivisionOfGpus, NeedsOnlyAReciprocal) {
  for (const int sharing : {1, 4}) {
    check_on_the_cpu<float>([&](const Register& a, const Register& b) {
      const auto reciprocal = [](const Register& x) { return like(x, 1) / x; };
      return extract(divide_by_reciprocal(splat(a, sharing), b, reciprocal), 0);
    });
  }
}

TEST(DivisionOfGpus, CorrectsAnEstimateFromEitherSide) {
  for (const int error : {-16, -1, 0, 3, 16}) {
    const auto divide = [&](const Register& a, const Register& b) {
      const bool is_wide = a.dtype() == DType::f64;
      const auto is_normal = [&](const Register& x) {
        const Register magnitude = a.builder->math("absf", {x});
        return ((is_wide ? 0x1p-1022 : 0x1p-126) < magnitude) & (magnitude < INFINITY);
      };
      const Register exact = a / b;
      const Register off =
          bitcast(bitcast(exact, is_wide ? DType::i64 : DType::i32) + error, a.dtype());
      return correct_quotient(a, b,
                              select(is_normal(a) & is_normal(b) & is_normal(exact), off, exact));
    };
    SCOPED_TRACE(error);
    check_on_the_cpu<float>(divide);
    check_on_the_cpu<double>(divide);
  }
}

}  // namespace
}  // namespace turnout::test
