#include <turnout/turnout.h>

#include "api/models/loading.h"
#include "base/writing.h"
#include "executor/plan_file.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

class Models : public testing::Test {
 protected:
  Models() {
    write_file(text_, R"(turnout 1 symbol n graph {
      %z = input() : complex128[n]  %scale = input() : complex128[]
      %row = reshape(%scale) : complex128[1]  %all = broadcast(%row) : complex128[n]
      %y = multiply(%z, %all)  %length = abs(%z)  output %y "y"  output %length "length" })");
  }

  TemporaryFolder folder_;
  std::filesystem::path text_ = folder_.path() / "turn.tir";
  Tensor z_ = complex(full({1}, 3, DType::f64), 4);
};

TEST_F(Models, RunFromTextAndFromAPlan) {
  const std::filesystem::path plan = folder_.path() / "turn.plan";
  compile(text_, plan, {}, {.device = "cpu"});
  for (const std::filesystem::path& path : {text_, plan}) {
    const Model model = load(path, {.device = "cpu"});
    EXPECT_EQ(model.device(), "cpu");
    EXPECT_EQ(to_string(model.inputs().at(0).type), "complex128[n]");
    EXPECT_EQ(model.outputs().at(1).name, "length");
    const NamedTensors results = model.run({{"z", z_}, {"scale", std::complex(0.0, 0.1)}});
    EXPECT_EQ(results.at("length").item(), 5);
    EXPECT_EQ(real(results.at("y")).item(), -4 * 0.1);
    EXPECT_EQ(imag(results.at("y")).item(), 3 * 0.1);
  }
  EXPECT_THAT(error_of([&] { load(plan, {.deterministic = true}); }), HasSubstr("is compiled"));
}

TEST_F(Models, AreFunctions) {
  const std::filesystem::path path = folder_.path() / "scale.tir";
  write_file(path, R"(turnout 1 graph {
      %x = input() : f32[2]  %w = constant() {value = f32[2] (2, 3)} "w"
      %y = multiply(%x, %w)  output %y "y" })");
  const Model model = load(path, {.device = "cpu"});
  const Tensor x = full({2}, 5, DType::f32);
  EXPECT_EQ(sum(model.weights().at("w")).item(), 5);
  EXPECT_EQ(sum(model({{"x", x}}).at("y")).item(), 25);
  EXPECT_EQ(sum(model({{"x", x}}, {{"w", x}}).at("y")).item(), 50);
}

TEST_F(Models, NameWhatIsWrong) {
  const Model model = load(text_, {.device = "cpu"});
  EXPECT_THAT(error_of([&] { model.run({{"z", z_}}); }), HasSubstr("missing input 'scale'"));
  EXPECT_THAT(error_of([&] { model.run({{"z", real(z_)}, {"scale", 1}}); }),
              HasSubstr("input 'z': expected complex128[n], found f64[1]"));
  EXPECT_THAT(error_of([&] { load(text_, {.dims = {{"n", {3, 2}}}}); }), HasSubstr("3..2"));
  EXPECT_THAT(error_of([&] { load(text_, {.dims = {{"n", {2, 3}}}}); }), HasSubstr("own sizes"));
  EXPECT_THAT(error_of([&] { z_.item(); }), HasSubstr("complex128"));
}

TEST_F(Models, WeightsComeBackFromBothFormats) {
  const NamedTensors weights = {{"a", astype(z_, DType::complex64)}, {"b", arange(0, 3)}};
  for (const char* name : {"weights.safetensors", "weights.npz"}) {
    save_weights(folder_.path() / name, weights);
    const NamedTensors back = load_weights(folder_.path() / name);
    EXPECT_EQ(back.size(), 2);
    for (const auto& [key, tensor] : weights) EXPECT_TRUE(back.at(key).array() == tensor.array());
  }
}

}  // namespace
}  // namespace turnout::test
