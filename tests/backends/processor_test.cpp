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

TEST(Processor, NamesTheExtensionsThatItsLevelCanUse) {
  const cpu::InstructionSets hidden_v4 = {"avx2",  "fma", "f16c",     "bmi1",       "bmi2",
                                          "movbe", "abm", "avx_vnni", "avx512_vnni"};
  EXPECT_EQ(cpu::architecture_with(hidden_v4), "x86-64-v3+avxvnni");
  EXPECT_EQ(cpu::architecture_with({"asimd", "asimddp", "i8mm"}), "armv8-a+dotprod+i8mm");
  EXPECT_TRUE(cpu_target("x86-64-v4+bf16+vnni", 1).has("vnni"));
  for (const char* wrong : {"x86-64-v3+vnni", "armv8-a+bf16", "x86-64-v4+"}) {
    EXPECT_THAT(error_of([&] { cpu_target(wrong, 1); }),
                testing::HasSubstr("is not an extension of"));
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
