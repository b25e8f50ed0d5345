// What lazy evaluation overwrites, keeps and launches.
#include <turnout/turnout.h>

#include "tests/api/lazy_test.h"

namespace turnout::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Buffers = Lazy;

/// The most that is in use or cached beyond what was in use before `action`.
int64_t growth(const std::string& device, const std::function<void()>& action) {
  release_memory();
  const int64_t before = memory_use(device).in_use;
  action();
  return memory_use(device).in_use + memory_use(device).cached - before;
}

TEST_P(Buffers, AResultTakesOverOnlyWhatNothingElseCanRead) {
  Tensor x = arange(0, 4096, 1, DType::f32).to(GetParam()) + 1;
  eval({x});
  EXPECT_EQ(growth(GetParam(), [&] { x = x * 2, eval({x}); }), 0);

  const Tensor kept = x;
  x = x * 2;
  const Array read = x.array();
  x = x * 2;
  const Tensor pending = x + 1;
  x = flip(x);
  eval({x});
  EXPECT_EQ(kept[1].item(), 4);
  EXPECT_EQ(read.real(1), 8);
  EXPECT_EQ(pending[1].item(), 17);
  EXPECT_EQ(x[-2].item(), 16);
}

TEST_P(Buffers, AFailedRunLosesNothing) {
  Tensor x = tensor_of({1, 2, 3}).to(GetParam()) * 1;
  eval({x});
  x = x * 2;
  EXPECT_THAT(error_of([&] { eval({x, take(x, 7)}); }), HasSubstr("out of range"));
  EXPECT_THAT(values_of(x), ElementsAre(2, 4, 6));
}

TEST_P(Buffers, ARequestKeepsAnInputThatIsDonatedLater) {
  const std::string_view text =
      R"(turnout 1 graph { %x = input() : f32[4] "x"  %y = add(%x, %x)  output %y "y" })";
  const Model model = turnout::load(std::as_bytes(std::span(text)));
  const Function step = jit([](const Tensors& in) { return Tensors{in[0] + 1}; }, {.donate = {0}});
  Tensor x = zeros({4}).to(GetParam());
  std::vector<std::future<NamedTensors>> requests;
  for (int i = 0; i < 20; ++i) {
    requests.push_back(model.submit({{"x", x}}));
    eval({x = step({x})[0]});
  }
  for (int i = 0; i < 20; ++i)
    EXPECT_THAT(values_of(requests[i].get().at("y")), testing::Each(2 * i));
}

TEST_P(Buffers, ADonatedArgumentIsUpdatedInPlaceAndGone) {
  const Function append =
      jit([](const Tensors& in) { return Tensors{index_add(in[0], in[1], ones({256}))}; },
          {.donate = {0}});
  const Tensor first = zeros({64, 256}).to(GetParam());
  Tensor cache = first.to(GetParam()) + 0;
  const Tensor original = cache;
  eval({cache});
  EXPECT_EQ(growth(GetParam(),
                   [&] {
                     for (const int row : {3, 5, 3}) eval({cache = append({cache, row})[0]});
                   }),
            0);
  EXPECT_THAT(values_of(sum(cache, Extents{1})[{Slice{2, 6}}]), ElementsAre(0, 512, 0, 256));
  EXPECT_THAT(error_of([&] { original.array(); }), HasSubstr("donated"));
  EXPECT_THAT(error_of([&] { original + 1; }), HasSubstr("donated"));

  const Tensor pending = sum(cache);
  const Tensor next = append({cache, 0})[0];
  EXPECT_EQ(sum(next).item(), 1024);
  EXPECT_EQ(pending.item(), 768);
}

TEST_P(Buffers, ASymbolicAxisCompilesOnce) {
  const Function scores =
      jit([](const Tensors& in) { return Tensors{sum(matmul(in[0], matrix_transpose(in[0])))}; },
          {.symbolic = {{0, {1}}}});
  const auto run = [&](int64_t length) {
    return scores({Tensor(Array::of_reals(DType::f32, {2, length, 3},
                                          std::vector<double>(6 * length, 1)))
                       .to(GetParam())})[0]
        .item();
  };
  EXPECT_EQ(counted(&Statistics::compilations,
                    [&] {
                      for (const int64_t length : {5, 9, 70})
                        EXPECT_EQ(run(length), 6 * length * length);
                    }),
            1);
}

template <typename Rule>
void check_many_tensors(const std::string& device, int64_t most_launches) {
  Tensors parameters;
  for (int64_t i = 0; i < 60; ++i) {
    const Extents shape = i % 2 == 0 ? Extents{300 + i} : Extents{40 + i, 7 * i};
    parameters.push_back(
        Tensor(Array::of_reals(DType::f32, shape,
                               std::vector(element_count(shape), 1.0 + static_cast<double>(i))))
            .to(device));
  }
  Rule together;
  Rule alone;
  Tensors all = together.step(parameters, parameters);
  EXPECT_LE(counted(&Statistics::launches, [&] { all = together.step(all, parameters); }),
            most_launches);
  const Tensors one = {parameters[41]};
  expect_close(all[41].array(), alone.step(alone.step(one, one), one)[0].array());
}

TEST_P(Buffers, AStepOverManyTensorsIsAFewKernels) {
  check_many_tensors<optim::AdamW>(GetParam(), 4);
  check_many_tensors<optim::LAMB>(GetParam(), 12);
}

TEST_P(Buffers, OptimizerStateIsUpdatedInPlaceUnlessItIsHeld) {
  constexpr int64_t bytes = 1 << 16;
  Tensors parameters = {ones({bytes / 4}).to(GetParam())};
  const Tensors gradients = parameters;
  optim::Adam optimizer;
  parameters = optimizer.step(parameters, gradients);
  EXPECT_EQ(growth(GetParam(), [&] { parameters = optimizer.step(parameters, gradients); }), bytes);

  optim::SGD plain({.lr = 0.5});
  Tensors own = plain.step(gradients, gradients);
  const Tensor given_up = own[0];
  EXPECT_EQ(growth(GetParam(), [&] { own = plain.step(own, gradients, true); }), 0);
  EXPECT_EQ(own[0][7].item(), 0);
  EXPECT_THAT(error_of([&] { given_up.array(); }), HasSubstr("donated"));

  const Tensor saved = optimizer.state_dict().at("0.exp_avg");
  parameters = optimizer.step(parameters, gradients);
  EXPECT_NEAR(saved[0].item(), 0.19, 1e-6);

  set_memory_limit(GetParam(), memory_use(GetParam()).in_use);
  EXPECT_THAT(error_of([&] { optimizer.step(parameters, gradients); }), HasSubstr("limit"));
  const Tensors twice = {own[0], own[0]};  // so that neither result can take over
  EXPECT_THAT(error_of([&] { plain.step(twice, twice, true); }), HasSubstr("limit"));
  set_memory_limit(GetParam(), INT64_MAX);
  EXPECT_EQ(own[0][7].item(), 0);
  EXPECT_NEAR(optimizer.state_dict().at("0.exp_avg")[0].item(), 0.271, 1e-6);
}

TEST_P(Buffers, LongScansAreRight) {
  constexpr int64_t length = 1'100'003;
  const Tensor running = cumulative_sum(arange(0, length).to(GetParam()), 0);
  const Tensor i = arange(0, length);
  EXPECT_EQ(all(running * 2 == i * (i + 1)).item(), 1);
}

INSTANTIATE_TEST_SUITE_P(, Buffers, testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace turnout::test
