#include "executor/kept_state.h"

#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

/// Writes a row of a cache, and sums the cache.
Graph decoding_step(std::string_view device) {
  return graph_of(fmt::format(R"(
      %cache = input() {{donated_to = [0], device = "{}"}} : f32[4096, 64] "cache"
      %row = input() : f32[1, 64] "row"   %at = input() : i64[1] "at"
      %next = scatter(%cache, %row, %at) {{axis = [0], unique = [1]}}
      %sum = reduce(%next) {{combine = "add", axes = [0]}}   %both = add(%sum, %row)
      output %next "next"   output %both "sum")",
                              device));
}

std::vector<DeviceArray> arguments(int64_t position) {
  return {{},
          {Array::of_reals(DType::f32, {1, 64}, std::vector(64, 1.0))},
          {Array::of_integers(DType::i64, {1}, {position})}};
}

class State : public OnEachDevice {};

TEST_P(State, AStepAllocatesNothingAndNeverCopiesTheCache) {
  const std::unique_ptr<Program> program = load(decoding_step(device_->info().name));
  KeptState state(*program);
  state.run(arguments(0));
  program->recorder().reset();
  program->recorder().times_kernels = true;
  const int64_t allocations = device_->allocations();
  constexpr int steps = 9;
  for (int position = 1; position <= steps; ++position)
    EXPECT_EQ(state.run(arguments(position))[1].array.real(0), position + 2);
  const Telemetry counts = program->recorder().read();
  EXPECT_EQ(device_->allocations(), allocations);
  EXPECT_EQ(counts.cache_hits, steps);
  EXPECT_LT(counts.bytes_to_device + counts.bytes_to_host, steps * 1024);
  // A scatter is a copy of its operand, which is skipped, and then the writes.
  const std::string scatter = fmt::format("{}.scatter", name_of(device_->target().backend));
  EXPECT_EQ(counts.kernels.at(scatter).launches, steps);
  program->recorder().reset();
  std::vector<DeviceArray> whole = arguments(steps + 1);
  whole[0] = {state.get(0)};
  EXPECT_EQ(program->run(whole, {})[0].array.real(64 * (steps + 1)), 1);
  EXPECT_EQ(program->recorder().read().kernels.at(scatter).launches, 2);
  EXPECT_EQ(whole[0].array.real(64 * (steps + 1)), 0);
}

TEST_P(State, TwoSequencesShareNothing) {
  const std::unique_ptr<Program> program = load(decoding_step(device_->info().name));
  KeptState first(*program);
  KeptState second(*program);
  first.run(arguments(0));
  second.set(0, first.get(0));
  first.run(arguments(1));
  first.run(arguments(2));
  EXPECT_EQ(second.run(arguments(3))[1].array.real(0), 3);
  EXPECT_EQ(first.run(arguments(4))[1].array.real(0), 5);
}

TEST_P(State, AFullCacheIsAnErrorAndStaysWhole) {
  const std::unique_ptr<Program> program = load(decoding_step(device_->info().name));
  KeptState state(*program);
  state.run(arguments(4095));
  EXPECT_THAT(error_of([&] { state.run(arguments(4096)); }),
              HasSubstr("index 4096 is out of range for size 4096"));
  EXPECT_EQ(state.run(arguments(0))[1].array.real(0), 3);
}

TEST_P(State, AWriteThatNeedsACopyOfTheRestDoesNotCompile) {
  const Graph graph = graph_of(fmt::format(R"(
      %x = input() {{donated_to = [0], device = "{}"}} : f32[64, 64] "x"
      %row = input() : f32[64]  %i = input() : i64[]
      %y = scatter(%x, %row, %i) {{axis = [0]}}  %z = matmul(%x, %y)
      output %y "y"  output %z "z")",
                                           device_->info().name));
  EXPECT_THAT(error_of([&] { load(graph); }),
              HasSubstr("the state 'x' cannot be updated in place"));
}

INSTANTIATE_TEST_SUITE_P(, State, testing::ValuesIn(all_configurations()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace turnout::test
