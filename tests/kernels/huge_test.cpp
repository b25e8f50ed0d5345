#include <cstring>

#include "ir/reference.h"
#include "planner/measure/probe.h"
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

  // On the device each is a block of its own. A driver may give no more than 4 GiB at once.
  const Probe probe(graph, {device_->info().name, device_->target(), {}, device_}, options_);
  std::vector<Array> found;
  for (const DeviceArray& result : probe.run(std::vector{probe.place(x)}))
    found.push_back(result.download());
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

TEST_P(HugeTensors, NeedNoWideCountersInLoops) {
  Target target = device_->target();
  target.features.erase("wide_index");
  target.limits.max_narrow_index = 3000;
  const auto run = [&](const std::string& text) {
    const Graph graph = graph_of(text);
    const Probe probe(graph, {device_->info().name, target, {}, device_}, options_,
                      Probe::Side::host, Probe::Side::host);
    const std::vector<Array> inputs = random_inputs(graph);
    expect_all_close(probe.program().run(inputs), evaluate_graph(graph, inputs));
  };
  run("%x = input() : f32[8200]  %y = exp(%x)  output %y");
  run("%x = input() : f32[100, 72]  %t = permute(%x) {axes = [1, 0]}  %s = softmax(%x) {axes = [1]}"
      "%r = reduce(%x) {axes = [0], combine = \"add\"}  output %t  output %s  output %r");
  EXPECT_THAT(error_of([&] { run("%x = input() : f32[8201]  %y = exp(%x)  output %y"); }),
              testing::HasSubstr("an axis of 8201 is longer than this driver counts rightly"));
  EXPECT_THAT(error_of([&] { run("%x = input() : f32[80000]  %y = exp(%x)  output %y"); }),
              testing::HasSubstr("it may count beyond 3000"));
}

INSTANTIATE_TEST_SUITE_P(, HugeTensors,
                         testing::Values(Configuration{"vulkan", "vulkan"},
                                         Configuration{"cuda", "cuda"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test
