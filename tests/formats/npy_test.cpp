#include "formats/arrays/npy.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "base/error.h"
#include "base/writing.h"

namespace turnout {
namespace {

using namespace std::string_literals;

class ArrayFiles : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path path() const { return folder_ / "arrays"; }
  std::string content() const { return std::string(Bytes::map_file(path()).text()); }

  void write_by_hand(char version, const std::string& header, const std::string& elements) const {
    std::string length(version == 1 ? 2 : 4, '\0');
    length[0] = static_cast<char>(header.size());
    write_file(path(), "\x93NUMPY"s + version + '\0' + length + header + elements);
  }

  template <typename Action>
  void expect_refusal(Action action, std::string_view cause) const {
    try {
      action(path());
      ADD_FAILURE() << "expected an error about " << cause;
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_NE(message.find(path().string()), std::string::npos) << message;
      EXPECT_NE(message.find(cause), std::string::npos) << message;
    }
  }

 private:
  std::filesystem::path folder_ = fmt::format("{}turnout-arrays-{}", testing::TempDir(), getpid());
};

NamedArrays samples() {
  return {{"scalar", Array::of_reals(DType::f64, {}, {0.1})},
          {"empty", Array(DType::f32, {2, 0})},
          {"layer/0.mask", Array::of_integers(DType::boolean, {3}, {1, 0, 1})},
          {"größe", Array::of_integers(DType::u16, {2, 2}, {1, 2, 3, 65535})},
          {"half", Array::of_reals(DType::f16, {1, 1, 2}, {-1.5, 2})}};
}

TEST_F(ArrayFiles, NpzRoundTrips) {
  for (const NamedArrays& arrays : {samples(), NamedArrays{}}) {
    write_npz(path(), arrays);
    EXPECT_TRUE(read_npz(path()) == arrays);
  }
}

TEST_F(ArrayFiles, ReadsBigEndianFortranOrderInEveryVersion) {
  for (const char version : {'\1', '\2', '\3'}) {
    write_by_hand(version, "{'shape': (2, 3), 'fortran_order': True, 'descr': '>i2'}\n",
                  "\0\1\0\4\0\2\0\5\0\3\1\0"s);
    EXPECT_TRUE(read_npy(path()) == Array::of_integers(DType::i16, {2, 3}, {1, 2, 3, 4, 5, 256}));
  }
}

TEST_F(ArrayFiles, RefusesWhatIsNotAnArrayOfNumbers) {
  const auto read_one = [](const std::filesystem::path& file) { read_npy(file); };
  expect_refusal(read_one, "cannot read");
  write_by_hand(1, "{'descr': '|O', 'fortran_order': False, 'shape': ()}", "");
  expect_refusal(read_one, "'|O'");
  write_by_hand(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "");
  expect_refusal(read_one, "damaged");
  write_by_hand(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}", "1234");
  expect_refusal(read_one, "truncated");
  expect_refusal(read_npz, "it is an npy file");
}

TEST_F(ArrayFiles, NoticesADamagedElement) {
  write_npz(path(), {{"x", Array(DType::u8, {8}, Bytes::copy_of("elements"))}});
  std::string damaged = content();
  damaged[damaged.find("elements")] = 'E';
  write_file(path(), damaged);
  expect_refusal(read_npz, "array 'x': its data is damaged");
}

TEST_F(ArrayFiles, AFailedWriteKeepsTheOlderFile) {
  write_file(path(), "older");
  const Array array = Array::of_reals(DType::bf16, {}, {1});
  expect_refusal([&](const auto& to) { write_npz(to, {{"x", array}}); }, "bf16");
  EXPECT_EQ(content(), "older");
}

}  // namespace
}  // namespace turnout
