
#include "kernels/lower.h"
#include "kernels/routine.h"
#include "planner/compile.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using enum Op;
using B = CaseBuilder;

/// Sizes that are multiples of 8 are read in vectors, and the others element by element.
std::vector<Case> cases_in(DType half) {
  const auto product = [=](bool turns_left, bool turns_right, int64_t unit) {
    return [=](B& b) {
      const auto operand = [&](const Size& rows, const Size& columns, bool turned) {
        return turned ? b.permute(b.in({columns, rows}, half), {1, 0})
                      : b.in({rows, columns}, half);
      };
      return Values{b.matmul(operand(unit * b.n, unit * b.k, turns_left),
                             operand(unit * b.k, unit * b.m, turns_right))};
    };
  };
  const auto convolve = [=](B& b, const Shape& image, const Extents& window, int64_t stride) {
    const Shape padding(2, window[1] / 2);
    return b.conv(b.in(image, half), b.weights(window, half),
                  {{stride, stride}, {1, 1}, padding, padding});
  };
  // clang-format off
  return {
    {"plain", product(false, false, 8)},
    {"left_turned", product(true, false, 8)},
    {"right_turned", product(false, true, 8)},
    {"ragged", product(false, false, 3)},
    {"ragged_turned", product(true, true, 3)},
    {"batched", [=](B& b) { return Values{b.matmul(b.in({2, 1, b.n + 4, 8 * b.k}, half), b.in({3, 8 * b.k, 24}, half))}; }},
    {"stacked_turned", [=](B& b) { return Values{b.matmul(b.permute(b.in({3, 64, 8 * b.n}, half), {0, 2, 1}), b.in({64, 24}, half))}; }},
    {"deep", [=](B& b) { return Values{b.apply(gelu, {b.matmul(b.in({b.n + 4, 1416}, half), b.weights({1416, 72}, half))})}; }},
    {"deep_and_even", [=](B& b) { return Values{b.apply(gelu, {b.matmul(b.in({b.n + 4, 1024}, half), b.weights({1024, 72}, half))})}; }},
    {"two_outputs", [=](B& b) {
      const Value y = b.matmul(b.in({b.n, 128}, half), b.weights({128, 192}, half));
      return Values{y, b.apply(add, {b.apply(maximum, y, 0), b.in({b.n, 1}, half)})};
    }},
    {"stored_turned", [=](B& b) { return Values{b.permute(b.matmul(b.in({b.n, 64}, half), b.in({64, 8 * b.m}, half)), {1, 0})}; }},
    {"conv", [=](B& b) { return Values{convolve(b, {2, b.n + 1, 5, 64}, {1, 3, 3, 64, 72}, 1)}; }},
    {"conv_strided", [=](B& b) { return Values{convolve(b, {1, b.n + 1, 9, 24}, {1, 3, 3, 24, 16}, 2)}; }},
    {"conv_grouped", [=](B& b) { return Values{convolve(b, {1, b.n + 1, 6, 10}, {2, 5, 5, 5, 12}, 1)}; }},
  };
  // clang-format on
}

class MatrixUnits : public OnEachDevice {
 protected:
  void SetUp() override {
    if (GetParam().device.starts_with("cpu")) GTEST_SKIP() << "the tests of tiles cover a CPU's";
    OnEachDevice::SetUp();
    if (IsSkipped()) return;
    for (const DType half : {DType::f16, DType::bf16}) {
      if (device_->target().has(matrix_feature(half, device_->target().limits.matrices)))
        types_.push_back(half);
    }
    if (types_.empty()) GTEST_SKIP() << "the device has no matrix units";
    std::vector<Contract> contracts = options_.bindings.contracts();
    for (Contract& contract : contracts) {
      if (contract.entry == "gpu_matrix_contraction")
        contract.launches = -1e8;  // libraries go lower
    }
    options_.bindings.add(std::move(contracts));
  }

  std::vector<DType> types_;
};

TEST_P(MatrixUnits, MatchTheReference) {
  for (const DType half : types_) {
    for (const Case& tested : cases_in(half)) {
      SCOPED_TRACE(fmt::format("{} in {}", tested.name, half));
      check(tested.graph(16, 16, 24));
      check(tested.symbolic_graph(), {{{"n", 1}, {"m", 1}, {"k", 1}},
                                      {{"n", 17}, {"m", 9}, {"k", 43}},
                                      {{"n", 2}, {"m", 3}, {"k", 400}},
                                      {{"n", 3}, {"m", 2}, {"k", 0}}});
    }
  }
}

TEST_P(MatrixUnits, MatchItInEverySchedule) {
  if (GetParam().libraries) GTEST_SKIP() << "a library's kernel has no schedules";
  // With few multiprocessors, a persistent group goes through many tiles.
  Limits& limits = device_->target().limits;
  const int units = std::exchange(limits.units, 2);
  for (std::size_t turn = 0; const Case& tested : cases_in(types_.back())) {
    if (tested.name != "left_turned" && tested.name != "right_turned" && tested.name != "conv")
      continue;
    SCOPED_TRACE(tested.name);
    check_schedules(tested.graph(turn++ == 2 ? 70 : 41, 35, 25), "gpu_matrix_contraction");
  }
  limits.units = units;
  for (const Case& tested : cases_in(types_.front())) {
    if (tested.name == "deep_and_even")
      check_schedules(tested.graph(66, 1, 1), "gpu_matrix_contraction", 5);
  }
}

INSTANTIATE_TEST_SUITE_P(, MatrixUnits, testing::ValuesIn(all_configurations()),
                         [](const auto& test) { return test.param.name; });

TEST(MatrixUnitsOfAbsentDevices, AreChosenAndCompiledFor) {
  Target vulkan = vulkan_target();
  vulkan.features.insert(matrix_feature(DType::f16));
  for (const auto& [target, instruction] : {std::pair(cuda_target(90), "wgmma.mma_async"),
                                            {cuda_target(80), "mma.sync"},
                                            {vulkan, "SPV_KHR_cooperative_matrix"}}) {
    const Destination destination{"absent", target};
    for (const Case& tested : cases_in(DType::f16)) {
      if (!tested.name.ends_with("turned") && tested.name != "conv") continue;
      const Plan plan = compile(tested.graph(128, 128, 128), {&destination, 1}, {}).plan;
      EXPECT_TRUE(std::ranges::any_of(plan.code,
                                      [&](const Plan::Code& code) {
                                        return code.bytes.text().find(instruction) !=
                                               std::string::npos;
                                      }))
          << tested.name << " for " << target.architecture;
    }
  }
}

TEST(MatrixUnitsOfAbsentDevices, IncludeThoseOfWholeGroups) {
  Target target = vulkan_target();
  target.features.insert({matrix_feature(DType::bf16), group_matrices_feature});
  Graph body;
  GraphBuilder b(body);
  const Value left = b.input("left", {DType::bf16, {256, 128}});
  body.add_output("", b.matmul(left, b.input("right", {DType::bf16, {128, 256}})));
  kernels::Request request{body, {{{128, 1}, 0, 32768}, {{1, 128}, 0, 32768}}, target};
  request.lists_candidates = true;
  int tried = 0;
  for (const std::string& schedule :
       kernels::generate("gpu_matrix_contraction", request).candidates) {
    request.schedule = schedule;
    const kernels::Routine routine = kernels::generate("gpu_matrix_contraction", request);
    if (!routine.features.contains(group_matrices_feature)) continue;
    EXPECT_FALSE(kernels::lower(routine.launches[0].source, target).empty()) << schedule;
    ++tried;
  }
  EXPECT_GT(tried, 1);
}

}  // namespace
}  // namespace turnout::test
