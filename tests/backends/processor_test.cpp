#include "backends/cpu/processor.h"

#include "tests/support/support.h"

namespace turnout::test {
namespace {

TEST(Processor, NeedsEveryInstructionSetOfItsArchitecture) {
  const cpu::InstructionSets v3 = {"avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"};
  cpu::InstructionSets v4 = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"};
  v4.insert(v3.begin(), v3.end());
  EXPECT_EQ(cpu::architecture_with(v4), "x86-64-v4");
  for (const std::string_view hidden : v4) {
    cpu::InstructionSets rest = v4;
    rest.erase(hidden);
    if (v3.contains(hidden)) {
      EXPECT_THAT(error_of([&] { cpu::architecture_with(rest); }),
                  testing::HasSubstr(fmt::format("lacks {},", hidden)));
    } else {
      EXPECT_EQ(cpu::architecture_with(rest), "x86-64-v3");
    }
  }
}

}  // namespace
}  // namespace turnout::test
