#include "backends/cuda/narrow_stores.h"

#include "planner/compile.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

Graph low_bits_of_a_float(std::string_view real, std::string_view bits, std::string_view narrow) {
  return graph_of(
      fmt::format("%x = input() : {}[n]  %twice = add(%x, %x)  %bits = bitcast(%twice) : {}[n]"
                  "%low = cast(%bits) : {}[n]  output %low",
                  real, bits, narrow));
}

class NarrowStores : public OnEachDevice {};

TEST_P(NarrowStores, KeepTheLowBitsOfAFloat) {
  check(low_bits_of_a_float("f64", "i64", "i32"), {{{"n", 37}}});
  check(low_bits_of_a_float("f64", "u64", "u8"), {{{"n", 37}}});
  check(low_bits_of_a_float("f32", "i32", "i16"), {{{"n", 37}}});
}

INSTANTIATE_TEST_SUITE_P(, NarrowStores, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

TEST(NarrowStoresInPtx, EachFollowAMove) {
  EXPECT_EQ(cuda::guard_narrow_stores("\n\tst.global.b32 \t[%rd1+8], %rd23;"
                                      "\n\tst.shared.v2.b8 \t[%rd1], {%rs4, %r5};"
                                      "\n\tst.global.b32 \t[%rd1], %r6;\n"),
            "\n\tmov.b64 %rd23, %rd23; st.global.b32 \t[%rd1+8], %rd23;"
            "\n\tmov.b16 %rs4, %rs4; mov.b32 %r5, %r5; st.shared.v2.b8 \t[%rd1], {%rs4, %r5};"
            "\n\tst.global.b32 \t[%rd1], %r6;\n");
  // The stores that LLVM writes are of that form.
  const Destination destination{"absent", cuda_target(90)};
  const Plan plan = compile(low_bits_of_a_float("f64", "i64", "i32"), {&destination, 1}, {}).plan;
  EXPECT_THAT(cuda::guard_narrow_stores(plan.code.at(0).bytes.text()),
              testing::ContainsRegex("mov.b64 %rd[0-9]+, %rd[0-9]+; st.global.b32"));
}

}  // namespace
}  // namespace turnout::test
