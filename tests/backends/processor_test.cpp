#include "backends/cpu/processor.h"

#include <gmock/gmock.h>

#include <sstream>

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

TEST(Processor, HasAVendorAndAModel) {
  std::istringstream x86(
      "processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\n"
      "model name\t: AMD EPYC 9B14\n\nprocessor\t: 1\nCPU implementer\t: 0x41\n");
  EXPECT_THAT(cpu::vendor_and_model(x86),
              testing::Pair("AMD", "AMD EPYC 9B14 (family 25, model 17)"));
  std::istringstream arm("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n");
  EXPECT_THAT(cpu::vendor_and_model(arm), testing::Pair("Arm", "Arm part 0xd0c"));
}

}  // namespace
}  // namespace turnout::test
