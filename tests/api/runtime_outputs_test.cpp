// The C API with tensors of the caller's, on the host and on a GPU.
#include <cstring>
#include <numeric>

#include "backends/cuda/driver.h"
#include "tests/api/runtime_fixture.h"

namespace turnout::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::string_view totals = R"(
    %total = input() {donated_to = [0]} : f32[2] "total"   %x = input() : f32[2] "x"
    %next = add(%total, %x)   %twice = add(%next, %next)
    output %next "next"   output %twice "twice")";

class RuntimeOutputs : public Runtime {
 protected:
  turnout_status run_into(const DLTensor& input, const DLTensor& output, uint32_t flags = 0,
                          void* stream = nullptr) const {
    return turnout_program_run_into(program_, std::array{&input}.data(), 1,
                                    std::array{&output}.data(), 1, stream, flags);
  }
};

class RuntimeOutputsFrom : public RuntimeOutputs, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    RuntimeOutputs::SetUp();
    open({GetParam(), GetParam()});
  }
};

TEST_P(RuntimeOutputsFrom, FillHostMemoryAtAnyAddressAndNoMore) {
  start(R"(%x = input() : f32[n]   %y = add(%x, %x)   output %y "y")");
  Extents shape = {1001};
  std::vector<float> x(shape[0]);
  std::iota(x.begin(), x.end(), 0);
  for (const int offset : {0, 1, 4, 36}) {
    std::vector<char> bytes((4 * x.size()) + 128, 7);
    DLTensor y = tensor_of(bytes.data(), shape);
    y.byte_offset = offset;
    ASSERT_EQ(run_into(tensor_of(x.data(), shape), y, offset % 2), TURNOUT_OK)
        << turnout_last_error();
    std::vector<float> found(x.size());
    std::memcpy(found.data(), &bytes[offset], 4 * x.size());
    for (std::size_t i = 0; i < x.size(); ++i) ASSERT_EQ(found[i], 2 * x[i]);
    bytes.erase(bytes.begin() + offset, bytes.begin() + offset + (4 * shape[0]));
    EXPECT_THAT(bytes, Each(7));
  }
  Extents none = {0};
  EXPECT_EQ(run_into(tensor_of(nullptr, none), tensor_of(nullptr, none)), TURNOUT_OK);
  EXPECT_EQ(turnout_program_wait(program_), TURNOUT_OK);
}

TEST_P(RuntimeOutputsFrom, EndWithALoneElementThatWasNarrowed) {
  for (const auto [from, to] : {std::pair(64, 32), {64, 16}, {64, 8}, {32, 16}, {32, 8}, {16, 8}}) {
    for (const int64_t length : {9, 17, 49, 65}) {
      start(fmt::format(R"(%x = input() : i{0}[{2}]   %s = add(%x, %x)
                           %y = cast(%s) : i{1}[{2}]   output %y "y")",
                        from, to, length));
      Extents shape = {length};
      std::vector<int64_t> zeros(length);
      std::vector<char> expected((length * to / 8) + 16, 7);
      std::vector<char> bytes = expected;
      DLTensor x = tensor_of(zeros.data(), shape);
      DLTensor y = tensor_of(bytes.data(), shape);
      x.dtype = {kDLInt, static_cast<uint8_t>(from), 1};
      y.dtype = {kDLInt, static_cast<uint8_t>(to), 1};
      ASSERT_EQ(run_into(x, y), TURNOUT_OK) << turnout_last_error();
      std::fill_n(expected.begin(), length * to / 8, 0);
      EXPECT_EQ(bytes, expected) << from << " to " << to << " bits, " << length << " elements";
    }
  }
}

TEST_P(RuntimeOutputsFrom, ASession) {
  start(totals);
  turnout_session* session = nullptr;
  ASSERT_EQ(turnout_session_create(program_, &session), TURNOUT_OK);
  Extents shape = {2};
  std::array<float, 2> found{};
  const DLTensor x = tensor_of(values_.data(), shape);
  const DLTensor y = tensor_of(found.data(), shape);
  const auto step = [&](const DLTensor* next) {
    const std::array<const DLTensor*, 2> inputs = {nullptr, &x};
    return turnout_session_run_into(session, inputs.data(), 2, std::array{next, &y}.data(), 2,
                                    nullptr, 0);
  };
  EXPECT_EQ(step(nullptr), TURNOUT_OK);
  expect_refusal(step(&y), ErrorCode::invalid_argument, "output 'next': the session keeps it");
  EXPECT_EQ(step(nullptr), TURNOUT_OK);
  EXPECT_THAT(found, ElementsAre(4, 8));
  turnout_session_free(session);
}

INSTANTIATE_TEST_SUITE_P(, RuntimeOutputsFrom, testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return std::string(test.param); });

TEST_F(RuntimeOutputs, MustFit) {
  std::array<float, 12> found{};
  Extents six = {6};
  Extents five = {5};
  Extents every_other = {2};
  const DLTensor y = tensor_of(found.data(), six);
  constexpr ErrorCode invalid = ErrorCode::invalid_argument;
  expect_refusal(run_into(x_, tensor_of(found.data(), five)), invalid,
                 "output 'squares' is f32[6], but the array for it is f32[5]");
  expect_refusal(run_into(x_, tensor_of(found.data(), six, {kDLInt, 32, 1})), invalid, "i32[6]");
  expect_refusal(run_into(x_, tensor_of(nullptr, six)), invalid, "data is null");
  expect_refusal(run_into(x_, tensor_of(&values_[5], six)), invalid, "overlaps");
  expect_refusal(run_into(x_, y, 2), invalid, "unknown bits");
  DLTensor strided = y;
  strided.strides = every_other.data();
  expect_refusal(run_into(x_, strided), ErrorCode::unsupported, "row-major");
  expect_refusal(turnout_program_run_into(program_, std::array{&std::as_const(x_)}.data(), 1,
                                          nullptr, 1, nullptr, 0),
                 invalid, "outputs is null");
  expect_refusal(turnout_program_wait(nullptr), invalid, "program is null");
  EXPECT_THAT(found, Each(0));
}

/// The test is the other library: it has its own memory and its own stream.
class RuntimeOnCuda : public RuntimeOutputs {
 protected:
  void SetUp() override {
    RuntimeOutputs::SetUp();
    open({"cuda", "cuda"});
    if (IsSkipped()) return;
    memory_ = device_->allocate(4 * part_bytes, Access::device_only);  // which enters its context
    cuda::create_stream(stream_.emplace(cuda::driver().destroy_stream));
  }

  static constexpr int64_t part_bytes = 1 << 24;

  DLTensor part(int number, Extents& shape, int offset = 0, DLDataType dtype = f32) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address
    DLTensor tensor = tensor_of(reinterpret_cast<void*>(memory_->address), shape, dtype);
    tensor.device = {kDLCUDA, 0};
    tensor.byte_offset = (number * part_bytes) + offset;
    return tensor;
  }

  static int64_t address_of(const DLTensor& tensor) {
    return reinterpret_cast<int64_t>(tensor.data) + static_cast<int64_t>(tensor.byte_offset);
  }

  /// On the test's stream.
  void copy(const DLTensor& to, const DLTensor& from) {
    const int64_t count = element_count(Extents(to.shape, to.shape + to.ndim));
    cuda::check(
        cuda::driver().copy(address_of(to), address_of(from), count * to.dtype.bits / 8, stream()),
        "copy");
  }

  std::vector<float> read(const DLTensor& tensor) {
    Extents shape(tensor.shape, tensor.shape + tensor.ndim);
    std::vector<float> values(element_count(shape));
    copy(tensor_of(values.data(), shape), tensor);
    cuda::check(cuda::driver().synchronize(stream()), "wait");
    return values;
  }

  void* stream() const { return *stream_; }  // NOLINT(bugprone-unchecked-optional-access)

  std::unique_ptr<Memory> memory_;
  std::optional<cuda::Owned> stream_;
};

TEST_F(RuntimeOnCuda, TakesAndFillsDeviceTensorsAtAnyAddress) {
  start(R"(%x = input() : f32[n, 2]   %y = add(%x, %x)   output %y "y")");
  std::array<float, 6> found{};
  for (const uint32_t flags : {0, 1}) {
    for (const int offset : {0, 4}) {
      values_[0] += 1;
      const auto doubled = ElementsAre(2 * values_[0], 4, 6, 8, 10, 12);
      const DLTensor x = part(0, shape_, offset);
      copy(x, x_);
      ASSERT_EQ(run_into(x, part(1, shape_, offset), flags, stream()), TURNOUT_OK)
          << turnout_last_error();
      EXPECT_THAT(read(part(1, shape_, offset)), doubled);
      ASSERT_EQ(run_into(x_, part(2, shape_, offset), flags, stream()), TURNOUT_OK);
      EXPECT_THAT(read(part(2, shape_, offset)), doubled);
      ASSERT_EQ(run_into(x, tensor_of(found.data(), shape_), flags, stream()), TURNOUT_OK);
      EXPECT_THAT(found, doubled);
      EXPECT_THAT(elements_of(run(x)), doubled);
    }
  }
  Extents by_columns = {1, 3};
  DLTensor wrong = part(0, shape_);
  copy(wrong, x_);
  wrong.strides = by_columns.data();
  EXPECT_THAT(elements_of(run(wrong)), ElementsAre(2 * values_[0], 8, 4, 10, 6, 12));
  expect_refusal(run_into(part(1, shape_), wrong), ErrorCode::unsupported, "row-major");
  expect_refusal(run_into(part(0, shape_), part(0, shape_, 8)), ErrorCode::invalid_argument,
                 "overlaps");
  wrong = part(0, shape_);
  wrong.device.device_id = 99;
  expect_refusal(run_into(wrong, part(1, shape_)), ErrorCode::unsupported, "number 99");
}

TEST_F(RuntimeOnCuda, QueuedRunsKeepTheOrderOfTheStream) {
  start(R"(%x = input() : f32[n]   %y = negative(%x)   output %y "y")");
  Extents shape = {part_bytes / 4};
  std::vector<float> ones(shape[0], 1);
  copy(part(1, shape), tensor_of(ones.data(), shape));
  for (int round = 0; round < 501; ++round) {
    copy(part(0, shape), part(1, shape));
    ASSERT_EQ(run_into(part(0, shape), part(2, shape), TURNOUT_NO_WAIT, stream()), TURNOUT_OK)
        << turnout_last_error();
    copy(part(1, shape), part(2, shape));
  }
  EXPECT_EQ(std::ranges::count(read(part(1, shape)), -1), shape[0]);
  EXPECT_EQ(turnout_program_wait(program_), TURNOUT_OK);
}

TEST_F(RuntimeOnCuda, TheErrorOfAQueuedRunComesOnceFromWait) {
  start(R"(%i = input() : i32[1]   %table = constant() {value = f32[3] (10, 20, 30)}
           %y = gather(%table, %i) {axis = [0]} "lookup"   output %y)");
  Extents one = {1};
  for (int32_t index : {1, 7, 8, 2}) {
    ASSERT_EQ(
        run_into(tensor_of(&index, one, {kDLInt, 32, 1}), part(0, one), TURNOUT_NO_WAIT, stream()),
        TURNOUT_OK)
        << turnout_last_error();
  }
  expect_refusal(turnout_program_wait(program_), ErrorCode::out_of_range, "index 7 is out");
  EXPECT_EQ(turnout_program_wait(program_), TURNOUT_OK);
  EXPECT_THAT(read(part(0, one)), ElementsAre(30));
}

TEST_F(RuntimeOnCuda, ASessionMixesQueuedRunsWithOthers) {
  start(totals);
  turnout_session* session = nullptr;
  ASSERT_EQ(turnout_session_create(program_, &session), TURNOUT_OK);
  Extents shape = {2};
  const DLTensor x = part(0, shape);
  const DLTensor y = part(1, shape);
  copy(x, tensor_of(values_.data(), shape));
  for (int round = 0; round < 100; ++round) {
    const std::array<const DLTensor*, 2> inputs = {round == 0 ? &x : nullptr, &x};
    const std::array<const DLTensor*, 2> outputs = {nullptr, &y};
    ASSERT_EQ(turnout_session_run_into(session, inputs.data(), 2, outputs.data(), 2, stream(),
                                       round % 7 == 0 ? 0 : TURNOUT_NO_WAIT),
              TURNOUT_OK)
        << turnout_last_error();
  }
  EXPECT_THAT(read(y), ElementsAre(202, 404));
  turnout_session_free(session);
}

}  // namespace
}  // namespace turnout::test
