#include "planner/selection/cost.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

/// For two square matrices in f32, at the calibrated rates of an H200.
double predicted_nanoseconds(const std::string& kernel, int64_t side) {
  Destination destination{"absent", cuda_target(90, 132)};
  destination.target.rates.operations_per_second = 72e12;
  destination.target.rates.bytes_per_second = 4.1e12;
  destination.target.rates.launch_seconds = 0.65e-6;
  const int64_t elements = 2 * side * side;
  const Facts facts = {{"batches", 2},
                       {"rows", side},
                       {"columns", side},
                       {"elements", elements},
                       {"input_bytes", 4 * elements},
                       {"output_bytes", 4 * elements}};
  return static_cast<double>(
      price_kernel(CompileOptions{}.bindings.named(kernel), facts, destination).value());
}

TEST(LibraryCost, FactorizationsGrowAsTheyDoOnAnH200) {
  struct Measured {
    const char* kernel;
    int64_t side;
    double growth;  // of the time, with eight times the side
  };
  for (const auto& [kernel, side, growth] :
       {Measured{"cusolver.cholesky", 512, 19.5}, Measured{"cusolver.qr", 128, 6.8},
        Measured{"cusolver.eigh", 64, 9.9}, Measured{"cusolver.svd", 16, 34},
        Measured{"cusolver.triangular_solve", 512, 20}}) {
    EXPECT_THAT(predicted_nanoseconds(kernel, 8 * side) / predicted_nanoseconds(kernel, side),
                testing::AllOf(testing::Gt(growth / 2), testing::Lt(growth * 2)))
        << kernel;
  }
}

}  // namespace
}  // namespace turnout::test
