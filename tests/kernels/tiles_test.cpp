// AMX, on the processor's own registers or else on an emulation of them.
#include "planner/compile.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"
#include "tests/support/tile_emulator.h"

namespace turnout::test {
namespace {

using enum DType;
using B = CaseBuilder;

std::vector<Case> cases_in(DType left) {
  const DType right = left == u8 ? i8 : left;
  // Random bytes are small, so this spreads them over all codes.
  const auto in = [](B& b, const Shape& shape, DType dtype) {
    return dtype == bf16 ? b.in(shape, dtype) : b.apply(Op::multiply, b.in(shape, dtype), 29);
  };
  const auto product = [=](B& b, Value x, Value w) {
    return Values{left == u8 ? b.integer_matmul(x, w) : b.apply(Op::tanh, {b.matmul(x, w)})};
  };
  const auto convolve = [=](B& b, const Shape& image, const Extents& window, int64_t stride,
                            int64_t padding) {
    const Sliding sliding{{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}};
    const Value x = in(b, image, left);
    const Value w = b.weights(window, right);
    return Values{left == u8 ? b.integer_conv(x, w, sliding) : b.conv(x, w, sliding)};
  };
  // clang-format off
  return {
    {"whole_tiles", [=](B& b) { return product(b, in(b, {b.n, 128}, left), b.weights({128, 128}, right)); }},
    {"several_slabs", [=](B& b) { return product(b, in(b, {b.n, 1100}, left), b.weights({1100, 40}, right)); }},
    {"computed_right", [=](B& b) { return product(b, in(b, {2, b.n, 4 * b.k}, left), in(b, {2, 4 * b.k, b.m}, right)); }},
    {"turned_right", [=](B& b) { return product(b, in(b, {b.n, 4 * b.k}, left), b.permute(in(b, {b.m, 4 * b.k}, right), {1, 0})); }},
    {"conv", [=](B& b) { return convolve(b, {1, b.n, 2, 120}, {1, 3, 3, 120, 16}, 1, 1); }},
    {"conv_grouped", [=](B& b) { return convolve(b, {2, b.n, 3, 24}, {2, 3, 3, 12, 20}, 2, 1); }},
    {"conv_unpadded", [=](B& b) { return convolve(b, {1, b.n + 1, 4, 64}, {1, 2, 3, 64, 32}, 1, 0); }},
  };
  // clang-format on
}

bool uses_tiles(const Graph& graph, const Target& target, const CompileOptions& options = {}) {
  const Destination destination{"cpu", target};
  const Plan plan = compile(graph, {&destination, 1}, options).plan;
  return std::ranges::count(plan.devices[0].features, "amx") != 0;
}

class Tiles : public DeviceTest {
 protected:
  void SetUp() override {
    open({"cpu_tiles", "cpu"});
    Target& target = device_->target();
    if (!target.has("vnni") || !target.has("bf16"))
      GTEST_SKIP() << "the rest of a kernel for AMX needs AVX-512 with VNNI and BF16";
    target.features.insert("amx");
    std::vector<Contract> contracts = options_.bindings.contracts();
    for (Contract& contract : contracts) {
      if (contract.entry == "cpu_tile_contraction") contract.launches = -1e8;
    }
    options_.bindings.add(std::move(contracts));
  }

  TileEmulator emulator_;
};

TEST_F(Tiles, MatchTheReference) {
  for (const DType left : {bf16, u8}) {
    for (const Case& tested : cases_in(left)) {
      SCOPED_TRACE(fmt::format("{} in {}", tested.name, left));
      EXPECT_TRUE(uses_tiles(tested.symbolic_graph(), device_->target(), options_));
      check(tested.symbolic_graph(), {{{"n", 1}, {"m", 1}, {"k", 1}},
                                      {{"n", 17}, {"m", 70}, {"k", 32}},
                                      {{"n", 35}, {"m", 3}, {"k", 141}},
                                      {{"n", 3}, {"m", 2}, {"k", 0}}});
    }
  }
}

TEST_F(Tiles, MatchItWhereTheWeightsOutgrowTheCache) {
  device_->target().limits.units = 1;
  check_schedules(cases_in(bf16)[3].graph(40, 250, 530), "cpu_tile_contraction");
}

TEST_F(Tiles, MatchItInEverySchedule) {
  device_->target().limits.units = 1;  // so that a task has several panels and strips
  check_schedules(cases_in(bf16)[3].graph(70, 330, 10), "cpu_tile_contraction");
}

/// With widths that fill no tile.
Values ragged_attention(B& b) {
  const Values inputs = {b.in({1, b.k, 1, 40}, bf16),
                         b.in({1, b.m, 1, 40}, bf16),
                         b.in({1, b.m, 1, 100}, bf16),
                         b.full({boolean, {1, 1, b.k, b.m}}, 1),
                         b.full({f32, {1, 1}}, 0),
                         b.full({i64, {1}}, 0),
                         b.broadcast_to(b.sizes({b.m}, {}), {1})};
  return {b.add(Op::attention, inputs, op::Attention{.scale = 0.125})};
}

TEST_F(Tiles, ServeAttention) {
  std::vector<Case> cases = decoder_cases();
  std::erase_if(cases, [](const Case& each) {
    return each.name != "attention_bf16" && each.name != "attention_gradients_bf16";
  });
  cases.push_back({"ragged", ragged_attention});
  ASSERT_EQ(cases.size(), 3);
  for (const Case& tested : cases) {
    SCOPED_TRACE(tested.name);
    EXPECT_TRUE(uses_tiles(tested.symbolic_graph(), device_->target(), options_));
    check(tested.symbolic_graph(),
          {{{"n", 1}, {"m", 5}, {"k", 17}}, {{"n", 1}, {"m", 131}, {"k", 70}}});
  }
}

TEST(TilesOfAnAbsentProcessor, AreChosenWhereTheyPay) {
  const Target target = cpu_target("x86-64-v4+vnni+bf16+amx", 2);
  for (const DType left : {bf16, u8}) {
    const Case layer{"", [=](B& b) {
                       const Value x = b.in({b.n, 768}, left);
                       return Values{left == u8 ? b.integer_matmul(x, b.weights({768, 768}, i8))
                                                : b.matmul(x, b.weights({768, 768}, left))};
                     }};
    EXPECT_TRUE(uses_tiles(layer.graph(64, 1, 1), target));
    EXPECT_FALSE(uses_tiles(layer.graph(1, 1, 1), target));
  }
}

}  // namespace
}  // namespace turnout::test
