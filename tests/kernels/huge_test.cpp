#include <cstring>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

class HugeTensors : public OnEachDevice {};

TEST_P(HugeTensors, AreIndexedBeyond32Bits) {
  if (device_->info().software) GTEST_SKIP() << "a software driver has no room for 2^31 elements";
  constexpr int64_t rows = 65540;
  constexpr int64_t columns = 32768;
  constexpr int64_t period = 251;
  const Graph graph = graph_of(fmt::format(
      "%x = input() : u8[{0}, {1}]  %y = add(%x, %x)  %t = permute(%x) {{axes = [1, 0]}}"
      "%w = cast(%x) : i32[{0}, {1}]  %r = reduce(%w) {{axes = [1], combine = \"add\"}}"
      "output %y  output %t  output %r",
      rows, columns));
  // Element i is i modulo the period.
  const Array x(DType::u8, {rows, columns});
  std::byte* bytes = x.bytes().data();
  for (int64_t i = 0; i < period; ++i) bytes[i] = static_cast<std::byte>(i);
  for (int64_t done = period; done < x.size(); done *= 2)
    std::memcpy(bytes + done, bytes, std::min(done, x.size() - done));

  const std::vector<Array> found = load(graph)->run(std::vector{x});
  for (const int64_t row : {int64_t{0}, int64_t{32767}, int64_t{65535}, int64_t{65536}, rows - 1}) {
    int64_t sum = 0;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t position = (row * columns) + column;
      ASSERT_EQ(found[0].integer(position), 2 * (position % period) % 256) << position;
      ASSERT_EQ(found[1].integer((column * rows) + row), position % period) << position;
      sum += position % period;
    }
    EXPECT_EQ(found[2].integer(row), sum) << row;
  }
}

INSTANTIATE_TEST_SUITE_P(, HugeTensors,
                         testing::Values(Configuration{"vulkan", "vulkan"},
                                         Configuration{"cuda", "cuda"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test
