#include "turnout/runtime.h"

#include <array>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/writing.h"
#include "executor/plan_file.h"
#include "tests/api/runtime_fixture.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::ElementsAre;

TEST_F(Runtime, AnotherThreadCancelsAnEndlessLoop) {
  start(R"(%x = input() : f32[] "x"
           %y = while(%x) {count = [1000000000000000], body = graph {
             %s = input() : f32[]  %next = sin(%s)  output %next }}
           output %y)");
  const std::jthread canceller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) turnout_program_cancel(program_);
  });
  float x = 1;
  Extents shape;
  const DLTensor input = tensor_of(&x, shape);
  Output output;
  expect_refusal(try_run(&input, output), ErrorCode::cancelled, "cancelled");
}

TEST_F(Runtime, DescribesItsPorts) {
  EXPECT_THAT(turnout_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
  EXPECT_EQ(turnout_program_input_count(program_), 1);
  EXPECT_EQ(turnout_program_output_count(program_), 1);
  const turnout_port* port = nullptr;
  ASSERT_EQ(turnout_program_input(program_, 0, &port), TURNOUT_OK);
  EXPECT_STREQ(port->name, "x");
  EXPECT_EQ(std::memcmp(&port->dtype, &f32, sizeof f32), 0);
  EXPECT_THAT(Extents(port->shape, port->shape + port->ndim), ElementsAre(-1, 2));
  EXPECT_STREQ(port->size_names[0], "n");
  EXPECT_EQ(port->size_names[1], nullptr);
  ASSERT_EQ(turnout_program_output(program_, 0, &port), TURNOUT_OK);
  EXPECT_STREQ(port->name, "squares");
  EXPECT_STREQ(port->size_names[0], "2*n");
}

TEST_F(Runtime, FindsPortsByName) {
  start(R"(%a = input() : f32[] "a"   %b = input() : f32[] "b"   %c = subtract(%a, %b)
           output %a "same"   output %c "difference")");
  std::size_t b = 0, difference = 0;
  ASSERT_EQ(turnout_program_find_input(program_, "b", &b), TURNOUT_OK);
  ASSERT_EQ(turnout_program_find_output(program_, "difference", &difference), TURNOUT_OK);
  ASSERT_EQ(b, 1);
  ASSERT_EQ(difference, 1);

  Extents scalar;
  const std::array tensors = {tensor_of(&values_[5], scalar), tensor_of(&values_[1], scalar)};
  const std::array inputs = {&tensors.front(), &tensors.back()};
  std::array<DLManagedTensor*, 2> outputs{};
  ASSERT_EQ(turnout_program_run(program_, inputs.data(), 2, outputs.data(), 2), TURNOUT_OK);
  values_.fill(0);  // no output may be a view of an input
  EXPECT_THAT(elements_of(Output(outputs[0])), ElementsAre(6));
  EXPECT_THAT(elements_of(Output(outputs[1])), ElementsAre(4));

  expect_refusal(turnout_program_find_input(program_, "c", &b), ErrorCode::invalid_argument,
                 "the plan has no input 'c'; its inputs are ['a', 'b']");
  const turnout_port* port = nullptr;
  expect_refusal(turnout_program_output(program_, 2, &port), ErrorCode::out_of_range,
                 "there is no output 2; the plan has 2");
}

TEST_F(Runtime, OutputsOutliveTheProgram) {
  const Output output = run(x_);
  turnout_program_free(std::exchange(program_, nullptr));
  EXPECT_THAT(elements_of(output), ElementsAre(1, 4, 9, 16, 25, 36));
  EXPECT_EQ(output->dl_tensor.device.device_type, kDLCPU);
  EXPECT_EQ(output->dl_tensor.strides[0], 1);
}

TEST_F(Runtime, HonoursStridesAndOffsets) {
  const auto squares = [&](Extents strides, uint64_t first) {
    x_.strides = strides.data();
    x_.byte_offset = first * sizeof(float);
    return elements_of(run(x_));
  };
  EXPECT_THAT(squares({1, 3}, 0), ElementsAre(1, 16, 4, 25, 9, 36));
  EXPECT_THAT(squares({-2, -1}, 5), ElementsAre(36, 25, 16, 9, 4, 1));
  EXPECT_THAT(squares({0, 1}, 2), ElementsAre(9, 16, 9, 16, 9, 16));
  shape_[0] = 2;
  EXPECT_THAT(squares({2, 1}, 1), ElementsAre(4, 9, 16, 25));
}

TEST_F(Runtime, TakesUnalignedAndEmptyTensors) {
  alignas(float) std::array<std::byte, 1 + sizeof values_> bytes{};
  std::memcpy(&bytes[1], values_.data(), sizeof values_);
  x_.data = bytes.data();
  x_.byte_offset = 1;
  EXPECT_THAT(elements_of(run(x_)), ElementsAre(1, 4, 9, 16, 25, 36));
  shape_[0] = 0;
  const Output empty = run(tensor_of(nullptr, shape_));
  EXPECT_EQ(empty->dl_tensor.shape[0], 0);
  EXPECT_EQ(empty->dl_tensor.data, nullptr);
}

TEST_F(Runtime, TakesPinnedHostMemory) {
  for (const DLDeviceType place : {kDLCUDAHost, kDLROCMHost}) {
    x_.device.device_type = place;
    EXPECT_THAT(elements_of(run(x_)), ElementsAre(1, 4, 9, 16, 25, 36));
  }
}

TEST_F(Runtime, ExchangesEachTypeThatDLPackHas) {
  const std::vector<std::pair<std::string, DLDataType>> types = {
      {"bool", {6, 8, 1}},    {"i16", {0, 16, 1}},       {"u64", {1, 64, 1}},
      {"f16", {2, 16, 1}},    {"bf16", {4, 16, 1}},      {"f8e4m3", {10, 8, 1}},
      {"f8e5m2", {12, 8, 1}}, {"complex64", {5, 64, 1}},
  };
  for (const auto& [name, dtype] : types) {
    start(fmt::format(R"(%x = input() : {}[]   output %x "y")", name));
    uint64_t bits = 1;
    Extents scalar;
    const Output output = run(tensor_of(&bits, scalar, dtype));
    EXPECT_EQ(std::memcmp(&output->dl_tensor.dtype, &dtype, sizeof dtype), 0) << name;
    EXPECT_EQ(std::memcmp(output->dl_tensor.data, &bits, dtype.bits / 8), 0) << name;
  }
  save(R"(%x = input() : complex_i8[2] "x"   output %x "y")");
  expect_refusal(reload(), ErrorCode::unsupported, "input 'x': DLPack has no type for complex_i8");
}

TEST_F(Runtime, ServesManyThreadsAndKeepsTheirErrorsApart) {
  std::vector<std::jthread> threads;
  for (int64_t rows = 1; rows <= 16; ++rows) {
    threads.emplace_back([this, rows] {
      EXPECT_STREQ(turnout_last_error(), "");
      const turnout_port* port = nullptr;
      EXPECT_EQ(turnout_program_input(program_, rows, &port), TURNOUT_OUT_OF_RANGE);
      Extents shape = {rows * 100, 2};
      for (int round = 0; round < 50; ++round) {
        const auto value = static_cast<float>((rows * 50) + round);
        std::vector<float> values(rows * 200, value);
        EXPECT_EQ(elements_of(run(tensor_of(values.data(), shape))),
                  std::vector<float>(rows * 200, value * value));
      }
      EXPECT_EQ(turnout_last_error(), fmt::format("there is no input {}; the plan has 1", rows));
    });
  }
}

TEST_F(Runtime, RefusesBadTensorsAndGoesOn) {
  const auto refuse = [&](const auto& change, const std::string& message,
                          ErrorCode code = ErrorCode::invalid_argument) {
    Extents shape = shape_;
    DLTensor input = tensor_of(values_.data(), shape);
    change(input);
    Output output;
    expect_refusal(try_run(&input, output), code, "input 'x': " + message);
  };
  refuse([](DLTensor& x) { x.data = nullptr; }, "data is null");
  refuse([](DLTensor& x) { x.shape = nullptr; }, "shape is null");
  refuse([](DLTensor& x) { x.ndim = -1; }, "ndim is -1");
  refuse([](DLTensor& x) { x.ndim = 1; }, "expected f32[n, 2], found f32[3]");
  refuse([](DLTensor& x) { x.shape[1] = 1; }, "expected f32[n, 2] = [3, 2], found f32[3, 1]");
  refuse([](DLTensor& x) { x.shape[0] = -3; }, "[-3, 2] has a negative size");
  refuse([](DLTensor& x) { x.shape[0] = INT64_MAX; }, "", ErrorCode::out_of_range);
  refuse([](DLTensor& x) { x.dtype.code = kDLInt; }, "expected f32[n, 2], found i32[3, 2]");
  refuse([](DLTensor& x) { x.dtype.lanes = 4; },
         "no element type has DLPack code 2, 32 bits and 4");
  refuse([](DLTensor& x) { x.device.device_type = kDLCUDA; },
         "expected host memory or a CUDA device of the program", ErrorCode::unsupported);
  EXPECT_THAT(elements_of(run(x_)), ElementsAre(1, 4, 9, 16, 25, 36));
}

TEST_F(Runtime, RefusesNullArgumentsAndWrongNumbers) {
  const auto refuse = [](turnout_status status, const std::string& message) {
    expect_refusal(status, ErrorCode::invalid_argument, message);
  };
  const DLTensor* input = &x_;
  const DLTensor* absent = nullptr;
  DLManagedTensor* output = nullptr;
  turnout_program* other = nullptr;
  const turnout_port* port = nullptr;
  std::size_t position = 0;
  refuse(turnout_options_create(nullptr), "options is null");
  refuse(turnout_options_set_devices(settings_, nullptr), "devices is null");
  refuse(turnout_options_set_threads(nullptr, 1), "options is null");
  refuse(turnout_options_set_threads(settings_, -1), "threads is -1");
  refuse(turnout_options_set_memory_limit(settings_, nullptr, 1), "device is null");
  refuse(turnout_options_set_memory_limit(settings_, "cpu", -1), "bytes is -1");
  refuse(turnout_program_load(nullptr, nullptr, &other), "path is null");
  refuse(turnout_program_load(path_.c_str(), nullptr, nullptr), "program is null");
  refuse(turnout_program_input(nullptr, 0, &port), "program is null");
  refuse(turnout_program_output(program_, 0, nullptr), "port is null");
  refuse(turnout_program_find_input(program_, nullptr, &position), "name is null");
  refuse(turnout_program_find_output(program_, "squares", nullptr), "position is null");
  refuse(turnout_program_run(nullptr, &input, 1, &output, 1), "program is null");
  refuse(turnout_program_run(program_, nullptr, 1, &output, 1), "inputs is null");
  refuse(turnout_program_run(program_, &absent, 1, &output, 1), "input 'x': the tensor is null");
  refuse(turnout_program_run(program_, &input, 1, nullptr, 1), "outputs is null");
  refuse(turnout_program_run(program_, &input, 0, &output, 1), "input_count is 0, but the plan");
  refuse(turnout_program_run(program_, &input, 1, &output, 0), "output_count is 0, but the plan");
  EXPECT_EQ(turnout_program_input_count(nullptr), 0);
  turnout_options_free(nullptr);
  turnout_program_free(nullptr);
  turnout_tensor_free(nullptr);
}

TEST_F(Runtime, RefusesBadFiles) {
  write_file(path_, "This text is long enough for the header of a plan, which it does not have.");
  expect_refusal(reload(), ErrorCode::invalid_file, "model.plan");
  EXPECT_EQ(program_, nullptr);
  std::filesystem::remove(path_);
  expect_refusal(reload(), ErrorCode::io, "model.plan");
}

TEST_F(Runtime, MapsAPlanOnlyOnRequest) {
  const auto is_mapped = [&] {
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    return maps.str().find(folder_.path().filename()) != std::string::npos;
  };
  EXPECT_FALSE(is_mapped());
  ASSERT_EQ(turnout_options_set_mmap(settings_, 1), TURNOUT_OK);
  ASSERT_EQ(reload(), TURNOUT_OK);
  EXPECT_TRUE(is_mapped());
  EXPECT_THAT(elements_of(run(x_)), ElementsAre(1, 4, 9, 16, 25, 36));
}

TEST_F(Runtime, ObeysItsOptions) {
  ASSERT_EQ(turnout_options_set_devices(settings_, "cuda:99"), TURNOUT_OK);
  EXPECT_EQ(reload(), TURNOUT_DEVICE_UNAVAILABLE);
  ASSERT_EQ(turnout_options_set_devices(settings_, "cpu"), TURNOUT_OK);
  ASSERT_EQ(turnout_options_set_threads(settings_, 1), TURNOUT_OK);
  ASSERT_EQ(turnout_options_set_memory_limit(settings_, "cpu", 1 << 16), TURNOUT_OK);
  start(R"(%x = input() : f32[n, 2]   %turned = permute(%x) {axes = [1, 0]}
           %square = matmul(%x, %turned)   %y = matmul(%square, %x)   output %y "y")");
  EXPECT_THAT(elements_of(run(x_)), ElementsAre(123, 156, 281, 356, 439, 556));

  std::vector<float> many(2000);
  Extents shape = {1000, 2};
  const DLTensor large = tensor_of(many.data(), shape);
  Output output;
  expect_refusal(try_run(&large, output), ErrorCode::out_of_memory, "working memory on cpu");
  ASSERT_EQ(turnout_options_set_memory_limit(settings_, "vulkan", 1), TURNOUT_OK);
  expect_refusal(reload(), ErrorCode::invalid_argument, "a memory limit for 'vulkan'");
}

TEST_F(Runtime, RunsOnVulkan) {
  open({"vulkan", "vulkan"});
  if (IsSkipped()) return;
  start(R"(%x = input() : f32[n, 2]   %y = add(%x, %x)   output %y "y")");
  EXPECT_THAT(elements_of(run(x_)), ElementsAre(2, 4, 6, 8, 10, 12));
}

TEST_F(Runtime, ASessionKeepsItsState) {
  turnout_session* session = nullptr;
  expect_refusal(turnout_session_create(program_, &session), ErrorCode::invalid_argument,
                 "not compiled with a state");
  start(R"(%total = input() {donated_to = [0]} : f32[2] "total"   %x = input() : f32[2] "x"
           %next = add(%total, %x)   %twice = add(%next, %next)   output %next "next"   output %twice "twice")");
  ASSERT_EQ(turnout_session_create(program_, &session), TURNOUT_OK);
  std::array<float, 2> values = {1, 2};
  Extents shape = {2};
  const DLTensor x = tensor_of(values.data(), shape);
  const auto step = [&](const DLTensor* total) {
    std::array<DLManagedTensor*, 2> outputs{};
    EXPECT_EQ(turnout_session_run(session, std::array{total, &x}.data(), 2, outputs.data(), 2),
              TURNOUT_OK);
    EXPECT_EQ(outputs[0], nullptr);
    return elements_of(Output(outputs[1]));
  };
  EXPECT_THAT(step(nullptr), ElementsAre(2, 4));
  EXPECT_THAT(step(nullptr), ElementsAre(4, 8));
  EXPECT_THAT(step(nullptr), ElementsAre(6, 12));
  EXPECT_THAT(step(&x), ElementsAre(4, 8));
  EXPECT_THAT(values, ElementsAre(1, 2));
  turnout_session_free(session);
}

}  // namespace
}  // namespace turnout::test
