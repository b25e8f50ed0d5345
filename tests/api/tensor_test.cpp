// How lazy tensors behave. tests/python compares each function's values with NumPy's.
#include <turnout/turnout.h>

#include <cmath>
#include <thread>

#include "tests/api/lazy_test.h"

namespace turnout::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST_P(Lazy, AChainIsOneKernelAndRunsWhenRead) {
  const Tensor x = here({0, 1, 2});
  const Tensor y = tanh(sin(x) * exp(-x / 10)) + 0.5 * x;
  EXPECT_FALSE(y.is_evaluated());
  EXPECT_EQ(counted(&Statistics::launches,
                    [&] {
                      EXPECT_NEAR(values_of(y)[1], std::tanh(std::sin(1) * std::exp(-0.1)) + 0.5,
                                  1e-6);
                    }),
            1);
  EXPECT_EQ(counted(&Statistics::runs, [&] { y.array(); }), 0);
  EXPECT_EQ(y.device(), GetParam());
}

TEST_P(Lazy, NewNumbersAndBatchSizesCompileNothing) {
  const auto run = [&](int64_t batch, double scale) {
    const Tensor x =
        Tensor(Array::of_reals(DType::f32, {batch, 2, 2}, std::vector<double>(4 * batch, 1)))
            .to(GetParam());
    EXPECT_EQ(sum(mean(reshape(x, {batch, -1}) * scale, Extents{1})).item(),
              static_cast<double>(batch) * scale);
  };
  EXPECT_EQ(counted(&Statistics::compilations, [&] { run(3, 1), run(3, 2), run(3, 0); }), 1);
  EXPECT_EQ(counted(&Statistics::compilations, [&] { run(4, 1), run(100, 3), run(7, 2); }), 0);
}

TEST_P(Lazy, SizesThatOnceChangedTogetherMayPart) {
  const auto outer_sum = [&](int64_t n, int64_t m) {
    return sum(expand_dims(here(std::vector<double>(n, 1)), 1) + here(std::vector<double>(m, 2)))
        .item();
  };
  for (const auto& [n, m] : {std::pair(2, 2), {3, 3}, {4, 5}, {1, 6}, {0, 2}, {7, 2}})
    EXPECT_EQ(outer_sum(n, m), 3 * n * m);
}

TEST_P(Lazy, EarlierResultsAreNotOverwritten) {
  Tensors results = {here({0, 10})};
  for (int i = 0; i < 40; ++i) {
    results.push_back(results.back() + 1);
    eval({results.back()});
  }
  for (int i = 0; i < 40; ++i) EXPECT_THAT(values_of(results[i]), ElementsAre(i, 10 + i));
}

TEST_P(Lazy, EveryTypeTravelsBitForBit) {
  for (const DTypeInfo& type : all_dtypes()) {
    const Array array(type.dtype, {int64_t{3} * type.block_elements});
    for (std::size_t i = 0; i < array.bytes().size(); ++i)
      array.bytes().data()[i] = std::byte(0xff - i);
    EXPECT_EQ(Tensor(array).to(GetParam()).to("cpu").array(), array) << type.name;
  }
}

TEST_P(Lazy, ThePinnedOperandDecidesTheDevice) {
  const Tensor loose = tensor_of({1, 2}) * 2;
  const Tensor result = here({10, 20}) + loose;
  EXPECT_THAT(values_of(result), ElementsAre(12, 24));
  EXPECT_EQ(result.device(), GetParam());
  EXPECT_FALSE(loose.is_pinned());
  EXPECT_THAT(values_of(loose + tensor_of({1, 1}).to("cpu")), ElementsAre(3, 5));
  if (GetParam() == "cpu") return;
  EXPECT_THAT(error_of([&] { result + loose.to("cpu"); }),
              HasSubstr(fmt::format("on {} and another on cpu", GetParam())));
}

TEST_P(Lazy, MemoryIsReusedCappedAndReleased) {
  const int64_t before = memory_use(GetParam()).in_use;
  const Tensor one = here({1});
  const auto make = [&] { eval({one + zeros({1 << 18})}); };
  make();
  const int64_t cached = memory_use(GetParam()).cached;
  EXPECT_GE(cached, 1 << 20);
  make();
  EXPECT_EQ(memory_use(GetParam()).cached, cached);
  set_memory_limit(GetParam(), before + (1 << 19));
  EXPECT_THAT(error_of(make), HasSubstr("would exceed its limit"));
  set_memory_limit(GetParam(), INT64_MAX);
  make();
  release_memory();
  EXPECT_EQ(memory_use(GetParam()).cached, 0);
}

TEST_P(Lazy, TrainingCompilesOnceAndHoldsItsMemory) {
  const Tensor target = here({1, -2, 3});
  const Function loss = [&](const Tensors& p) -> Tensors {
    return {sum(square(p[0] + p[1] - target))};
  };
  Tensors parameters = {here({0, 0, 0}), here({0})};
  optim::AdamW optimizer({.lr = 0.1, .weight_decay = 0});
  const auto train = [&](int steps) {
    for (int i = 0; i < steps; ++i) {
      optimizer.set_lr(optimizer.lr() * 0.999);
      parameters = optimizer.step(parameters, grad(loss)(parameters));
    }
  };
  train(3);
  const MemoryUse warm = memory_use(GetParam());
  EXPECT_EQ(counted(&Statistics::compilations, [&] { train(300); }), 0);
  EXPECT_EQ(memory_use(GetParam()).in_use, warm.in_use);
  EXPECT_EQ(memory_use(GetParam()).cached, warm.cached);
  EXPECT_LT(loss(parameters)[0].item(), 1e-6);
  EXPECT_EQ(optimizer.state_dict().at("0.exp_avg").device(), GetParam());
}

/// An optimizer of a user's own, with one slot.
class Custom : public optim::Optimizer {
 public:
  using Update = std::function<Tensor(const Tensor& parameter, Tensor& slot)>;
  explicit Custom(Update update) : Optimizer(1, {"slot"}), update_(std::move(update)) {}

 private:
  Tensor update(const Tensor& parameter, Tensor /*gradient*/, Tensors& slots,
                int64_t /*step*/) const override {
    return update_(parameter, slots[0]);
  }

  Update update_;
};

TEST_P(Lazy, LikeParametersGetNoiseOfTheirOwn) {
  Custom noisy([](const Tensor& p, Tensor&) { return p + random::standard_normal(p.shape()); });
  const Tensors parameters = {here({0, 0, 0}), here({0, 0, 0})};
  const Tensors moved = noisy.step(parameters, parameters);
  EXPECT_NE(values_of(moved[0]), values_of(moved[1]));
}

TEST_P(Lazy, AnUpdateThatChangesSizesOrTypesIsRefused) {
  const Tensors parameters = {here({1, 2, 3})};
  for (const Custom::Update& update : std::initializer_list<Custom::Update>{
           [](const Tensor& p, Tensor&) { return sum(p); },
           [](const Tensor& p, Tensor& slot) { return p + (slot = sum(slot)); },
           [](const Tensor& p, Tensor& slot) { return p + (slot = astype(slot, DType::f16)); }}) {
    EXPECT_THAT(error_of([&] { Custom(update).step(parameters, parameters, true); }),
                testing::StartsWith("an update must keep the size of the parameter"));
    EXPECT_THAT(values_of(parameters[0]), ElementsAre(1, 2, 3));
  }
}

TEST_P(Lazy, TransformsNest) {
  const Tensor x = here({1, 2});
  const Function cubes = jit([](const Tensors& a) -> Tensors { return {sum(pow(a[0], 3))}; });
  EXPECT_THAT(values_of(hessian(cubes, x)), ElementsAre(6, 0, 0, 12));
  // The inner gradient is by y alone, though it uses the outer argument: d/dx (x * d/dy (x y)) =
  // 2x.
  const Function outer = [](const Tensors& a) -> Tensors {
    return {a[0] * grad([&](const Tensors& y) -> Tensors { return {a[0] * y[0]}; })({a[0]})[0]};
  };
  EXPECT_THAT(values_of(vmap(grad(outer), {x})[0]), ElementsAre(2, 4));
}

TEST_P(Lazy, ThreadsTraceAndEvaluateAtOnce) {
  const Tensor shared = here({1, 2}) * 2;
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&shared, t] {
      for (int i = 0; i < 50; ++i) EXPECT_EQ(sum(shared * t + i).item(), (6 * t) + (2 * i));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Lazy, testing::Values("cpu", "vulkan:0", "cuda:0"),
                         [](const auto& test) {
                           return test.param.substr(0, test.param.find(':'));
                         });

TEST(Tensor, ErrorsComeAtTheCall) {
  EXPECT_EQ(error_of([] { zeros({2, 3}) + zeros({4}); }), "add: cannot broadcast [2, 3] with [4]");
  EXPECT_THAT(error_of([] { matmul(zeros({2, 3}), zeros({2, 3})); }),
              HasSubstr("the contracted sizes differ: 3 and 2"));
  EXPECT_THAT(error_of([] { zeros({2}, DType::u8) + 300; }), HasSubstr("300 does not fit u8"));
  EXPECT_THAT(
      error_of([] { jit([](const Tensors& a) { return Tensors{a[0].item()}; })({zeros({})}); }),
      HasSubstr("no value to read"));
}

TEST(Tensor, JitCallsItsFunctionOnceASignature) {
  int calls = 0;
  const Function twice =
      jit([&](const Tensors& a) -> Tensors { return ++calls, Tensors{a[0] * 2, a[0]}; });
  EXPECT_THAT(values_of(twice({tensor_of({1, 2})})[0]), ElementsAre(2, 4));
  EXPECT_THAT(values_of(twice({tensor_of({3, 4})})[1]), ElementsAre(3, 4));
  EXPECT_EQ(calls, 1);
}

TEST(Tensor, AMillionOperationsEvaluateOrAreDropped) {
  constexpr int length = 1000000;
  const auto chain = [&](Tensor x) {
    for (int i = 0; i < length; ++i) x = x + 1;
    return x;
  };
  EXPECT_EQ(chain(tensor_of({0}, DType::i32)).item(), length);
  // Inside a transform nothing can be evaluated early, so the whole chain is there to take apart.
  const Function wasteful = [&](const Tensors& a) { return chain(a[0]), a; };
  EXPECT_EQ(jit(wasteful)({tensor_of({7})})[0].item(), 7);
}

}  // namespace
}  // namespace turnout::test
