#pragma once

#include <array>
#include <memory>
#include <stdexcept>

#include "executor/plan_file.h"
#include "tests/support/support.h"
#include "turnout/runtime.h"

namespace turnout::test {

constexpr DLDataType f32 = {kDLFloat, 32, 1};

using Output =
    std::unique_ptr<DLManagedTensor,
                    decltype([](DLManagedTensor* tensor) { turnout_tensor_free(tensor); })>;

template <typename T = float>
std::vector<T> elements_of(const Output& output) {
  const DLTensor& tensor = output->dl_tensor;
  const T* first = static_cast<const T*>(tensor.data);
  return {first, first + element_count(Extents(tensor.shape, tensor.shape + tensor.ndim))};
}

inline DLTensor tensor_of(void* data, Extents& shape, DLDataType dtype = f32) {
  return {data, {kDLCPU, 0}, static_cast<int>(shape.size()), dtype, shape.data()};
}

inline void expect_refusal(turnout_status status, ErrorCode code, const std::string& message) {
  EXPECT_EQ(status, static_cast<int>(code)) << message;
  EXPECT_THAT(turnout_last_error(), testing::HasSubstr(message));
}

/// Plans come from libturnout.so, so each test also has both libraries in one process.
class Runtime : public DeviceTest {
 protected:
  void SetUp() override {
    open({"cpu", "cpu"});
    ASSERT_EQ(turnout_options_create(&settings_), TURNOUT_OK);
    start(R"(%x = input() : f32[n, 2] "x"   %squares = multiply(%x, %x)
             %flat = reshape(%squares) : f32[2*n]   output %flat "squares")");
  }

  void TearDown() override {
    turnout_program_free(program_);
    turnout_options_free(settings_);
  }

  void save(std::string_view body) const { save_plans({&load(graph_of(body))->plan(), 1}, path_); }

  void start(std::string_view body) {
    save(body);
    ASSERT_EQ(reload(), TURNOUT_OK) << turnout_last_error();
  }

  turnout_status reload() {
    turnout_program_free(program_);
    return turnout_program_load(path_.c_str(), settings_, &program_);
  }

  turnout_status try_run(const DLTensor* input, Output& output) const {
    DLManagedTensor stale{};
    DLManagedTensor* result = &stale;
    const turnout_status status = turnout_program_run(program_, &input, 1, &result, 1);
    EXPECT_EQ(result == nullptr, status != TURNOUT_OK);
    if (status == TURNOUT_OK) output.reset(result);
    return status;
  }

  Output run(const DLTensor& input) const {
    Output output;
    if (try_run(&input, output) != TURNOUT_OK) throw std::runtime_error(turnout_last_error());
    return output;
  }

  TemporaryFolder folder_;
  std::string path_ = folder_.path() / "model.plan";
  turnout_options* settings_ = nullptr;
  turnout_program* program_ = nullptr;
  std::array<float, 6> values_ = {1, 2, 3, 4, 5, 6};
  Extents shape_ = {3, 2};
  DLTensor x_ = tensor_of(values_.data(), shape_);
};

}  // namespace turnout::test
