#include "planner/audit/audit.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

// A quick audit tries only the first type in depth, and the weights of q4_1 most often share a
// sign.
TEST(BlockSums, StayWithinTheirClaimWhereAllTermsHaveOneSign) {
  CompileOptions options;
  Contract contract = options.bindings.named("cpu.matmul_blocks_strided");
  contract.types = {{DType::f32, DType::q4_1}};
  options.bindings.add({contract});
  const audit::Verdict verdict = audit::audit_binding(options.bindings.named(contract.name),
                                                      open_device("cpu"), options, true);
  EXPECT_GT(verdict.cases, 0);
  EXPECT_LE(verdict.worst_ulps, contract.error_ulps);
}

}  // namespace
}  // namespace turnout::test
