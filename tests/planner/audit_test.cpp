#include "planner/audit/audit.h"

#include <cmath>

#include "base/writing.h"
#include "planner/audit/errors.h"
#include "planner/audit/findings.h"
#include "planner/selection/user_contracts.h"
#include "tests/planner/choices.h"

namespace turnout::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<std::string> checks_of(const audit::Verdict& verdict) {
  std::vector<std::string> checks;
  for (const audit::Finding& finding : verdict.findings) checks.push_back(finding.check);
  return checks;
}

class Audit : public testing::Test {
 protected:
  /// Makes `my.tanh` of a function in lying_kernels.c.
  void offer(std::string_view function,
             std::string_view precision = "ulps = 2, repeatable = true") {
    std::filesystem::copy(beside_the_tests("test-kernels.so"), folder_.path(),
                          std::filesystem::copy_options::skip_existing);
    write_file(folder_.path() / "mine.toml", fmt::format(R"(
        version = 1
        backend = "cpu"
        [[kernel]]
        name = "my.tanh"
        operation = "tanh"
        file = "test-kernels.so"
        entry = "{}"
        arguments = ["input0", "output", "elements"]
        tasks = "1"
        types = ["f32"]
        layouts = ["contiguous"]
        cost = {{ operations = "elements", bytes = "0", efficiency = 100, launches = 0 }}
        precision = {{ {} }})",
                                                         function, precision));
    options_.bindings = load_bindings({&folder_.path(), 1});
  }

  audit::Verdict verdict_on(std::string_view name) const {
    return audit::audit_binding(options_.bindings.named(name), device_, options_, true);
  }

  std::vector<std::string> failed_checks(std::string_view function) {
    offer(function);
    return checks_of(verdict_on("my.tanh"));
  }

  TemporaryFolder folder_;
  std::shared_ptr<Device> device_ = open_device("cpu");
  CompileOptions options_;
};

TEST_F(Audit, PassesAnHonestKernelAndMeasuresItsError) {
  offer("honest_tanh");
  const audit::Verdict verdict = verdict_on("my.tanh");
  EXPECT_THAT(checks_of(verdict), IsEmpty());
  ASSERT_EQ(verdict.functions.size(), 1);
  EXPECT_NEAR(verdict.functions[0].ulps, 0.5, 0.01);
}

TEST_F(Audit, CatchesALieAboutTheError) {
  EXPECT_THAT(failed_checks("rough_tanh"), ElementsAre("error"));
  offer("rough_tanh", "ulps = 200, repeatable = true");
  EXPECT_THAT(checks_of(verdict_on("my.tanh")), IsEmpty());
}

TEST_F(Audit, CatchesAnErrorThatOnlyEdgeValuesShow) {
  offer("overflowing_tanh");
  const audit::Verdict verdict = verdict_on("my.tanh");
  ASSERT_THAT(checks_of(verdict), ElementsAre("error"));
  EXPECT_THAT(verdict.findings[0].detail, HasSubstr("on edge values"));
}

TEST_F(Audit, CatchesALieAboutRepeatability) {
  EXPECT_THAT(failed_checks("wavering_tanh"), ElementsAre("repeatability"));
  offer("wavering_tanh", "ulps = 2, repeatable = false");
  EXPECT_THAT(checks_of(verdict_on("my.tanh")), IsEmpty());
}

TEST_F(Audit, CatchesWritesBeyondTheResultAndToOperands) {
  for (const auto& [function, detail] :
       {std::pair("overrunning_tanh", "outside its result"), {"clobbering_tanh", "to operand 0"}}) {
    offer(function);
    const audit::Verdict verdict = verdict_on("my.tanh");
    ASSERT_THAT(checks_of(verdict), ElementsAre("writes"));
    EXPECT_THAT(verdict.findings[0].detail, HasSubstr(detail));
  }
}

TEST_F(Audit, CatchesALieAboutLayouts) {
  offer("honest_tanh");
  write_file(folder_.path() / "mine.toml", cpu_contracts());
  options_.bindings = load_bindings({&folder_.path(), 1});
  EXPECT_THAT(checks_of(verdict_on("my.matmul")), IsEmpty());
  // That kernel reads its operands as if they were dense.
  change(options_, "my.matmul", [](Contract& contract) { contract.layouts = {Layout::strided}; });
  const audit::Verdict verdict = verdict_on("my.matmul");
  ASSERT_THAT(checks_of(verdict), ElementsAre("layout"));
  EXPECT_THAT(verdict.findings[0].detail, HasSubstr("transposed"));
}

TEST_F(Audit, CatchesALieAboutAGeneratedKernel) {
  change(options_, "cpu.conv", [](Contract& contract) {
    contract.types = {{DType::f32, DType::f32}};
    contract.layouts = {Layout::strided, Layout::columns};
  });
  EXPECT_THAT(checks_of(verdict_on("cpu.conv")), ElementsAre("failure"));
}

TEST_F(Audit, CoversRowOperations) {
  options_.bindings = load_bindings(std::array{beside_the_tests("example-kernels")});
  const audit::Verdict verdict = verdict_on("example.softmax");
  EXPECT_GT(verdict.cases, 0);
  EXPECT_THAT(checks_of(verdict), IsEmpty());
  change(options_, "example.softmax", [](Contract& contract) { contract.error_ulps = 0.1; });
  EXPECT_THAT(checks_of(verdict_on("example.softmax")), ElementsAre("error"));
}

TEST_F(Audit, AFindingBarsThatContractUntilItChangesOrPasses) {
  const TemporaryFolder cache;
  const audit::Bars bars(*device_, cache.path());
  const auto routed = [&] {
    return route_text("%x = input() : f32[4096]  %y = tanh(%x)  output %y",
                      destination_of(device_, options_.bindings, cache.path()), options_);
  };
  const auto keep = [&](const audit::Verdict& verdict, bool quick) {
    bars.keep(options_.bindings.named("my.tanh"), verdict, quick);
  };
  offer("rough_tanh");
  EXPECT_EQ(kernels_in(routed()), "my.tanh");
  keep(verdict_on("my.tanh"), false);
  EXPECT_EQ(kernels_in(routed()), "cpu.map");
  EXPECT_THAT(rejections_in(routed()), HasSubstr("it failed the audit (error)"));

  offer("honest_tanh");
  EXPECT_EQ(kernels_in(routed()), "my.tanh");
  offer("rough_tanh");
  keep({.cases = 1}, true);
  keep({.cases = 0}, false);
  EXPECT_EQ(kernels_in(routed()), "cpu.map");
  keep({.cases = 1}, false);
  EXPECT_EQ(kernels_in(routed()), "my.tanh");

  // Other work on the device is enough to make a right kernel miss its cost.
  keep({.cases = 1, .findings = {{"cost", "it is slow"}}}, false);
  EXPECT_EQ(kernels_in(routed()), "my.tanh");
}

TEST(Ulps, CountInTheLastPlaceOfTheScale) {
  using audit::ulps_between;
  EXPECT_EQ(ulps_between(1 + 0x3p-23, 1, 1, DType::f32), 3);
  EXPECT_EQ(ulps_between(1 + 0x1p-23, 1, 4, DType::f32), 0.25);
  EXPECT_EQ(ulps_between(1 + 0x1p-10, 1, 1, DType::f16), 1);
  EXPECT_EQ(ulps_between(0, 0x1p-130, 0x1p-130, DType::f32), 0);
  EXPECT_EQ(ulps_between(INFINITY, 1e300, 1e300, DType::f32), 0);
  EXPECT_EQ(ulps_between(NAN, 1, 1, DType::f32), INFINITY);
  EXPECT_EQ(ulps_between(1e38, INFINITY, INFINITY, DType::f32), INFINITY);
  EXPECT_GT(ulps_between(INFINITY, 1, 1, DType::f32), 1e30);
}

}  // namespace
}  // namespace turnout::test
