#include "formats/arrays/safetensors.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/writing.h"
#include "formats/arrays/archive.h"
#include "formats/arrays/npy.h"

namespace turnout {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string length_field(uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof(length)};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return length_field(header.size()) + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype,
                     shape, offsets);
}

/// Counts down from all ones, so floats start with a NaN that has a payload.
Array patterned(DType dtype, const Extents& extents) {
  Array array(dtype, extents);
  for (std::size_t i = 0; i < array.bytes().size(); ++i) {
    array.bytes().data()[i] = static_cast<std::byte>(dtype == DType::boolean ? i % 2 : ~(i / 3));
  }
  return array;
}

class SafetensorsFiles : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path path(std::string_view name = "arrays") const { return folder_ / name; }
  std::string content() const { return std::string(Bytes::map_file(path()).text()); }

  auto refuses(const std::string& cause) const {
    return ThrowsMessage<Error>(
        AllOf(HasSubstr(path().string()), HasSubstr(cause), Not(HasSubstr("\n"))));
  }

  void expect_bad_file(const std::string& file, const std::string& cause) const {
    write_file(path(), file);
    EXPECT_THAT([&] { read_safetensors(path()); }, refuses(cause));
  }

  void expect_bad_entries(const std::string& entries, const std::string& cause) const {
    expect_bad_file(file_of("{" + entries + "}", "1234"), cause);
  }

 private:
  std::filesystem::path folder_ =
      fmt::format("{}turnout-safetensors-{}", testing::TempDir(), getpid());
};

TEST_F(SafetensorsFiles, EveryTypeRoundTripsAligned) {
  using enum DType;
  NamedArrays arrays;
  for (const auto& [dtype, name] : {std::pair{boolean, "BOOL"},
                                    {u8, "U8"},
                                    {u16, "U16"},
                                    {u32, "U32"},
                                    {u64, "U64"},
                                    {i8, "I8"},
                                    {i16, "I16"},
                                    {i32, "I32"},
                                    {i64, "I64"},
                                    {f16, "F16"},
                                    {bf16, "BF16"},
                                    {f32, "F32"},
                                    {f64, "F64"},
                                    {complex64, "C64"},
                                    {f8e4m3, "F8_E4M3"},
                                    {f8e5m2, "F8_E5M2"}}) {
    for (const Extents& extents : {Extents{}, {2, 0}, {3, 5}, {1}}) {
      arrays[fmt::format("{}.{}", name, arrays.size())] = patterned(dtype, extents);
    }
    write_safetensors(path(), {{"x", patterned(dtype, {})}});
    EXPECT_THAT(content(), HasSubstr(fmt::format(R"("dtype":"{}")", name)));
  }
  write_safetensors(path(), arrays);
  const NamedArrays read = read_safetensors(path());
  EXPECT_TRUE(read == arrays);
  for (const auto& [name, array] : read) {
    const auto address = reinterpret_cast<std::uintptr_t>(array.bytes().data());
    EXPECT_EQ(address % byte_width(array.dtype()), 0U) << name;
  }
}

TEST_F(SafetensorsFiles, NamesRoundTrip) {
  const Array one = patterned(DType::u8, {});
  for (const NamedArrays& arrays : {NamedArrays{}, {{"", one}, {"größe\n\"\\\0"s, one}}}) {
    write_safetensors(path(), arrays);
    EXPECT_TRUE(read_safetensors(path()) == arrays);
  }
}

TEST_F(SafetensorsFiles, ReadsMetadataApartFromTheTensors) {
  write_file(path(), file_of(R"({"__metadata__":{"format":"pt","é\t":""}})"));
  EXPECT_TRUE(read_safetensors(path()).empty());
  EXPECT_EQ(read_safetensors_metadata(path()),
            (SafetensorsMetadata{{"format", "pt"}, {"é\t", ""}}));
}

TEST_F(SafetensorsFiles, WritesWideTypesFirstAfterAPaddedHeader) {
  const Array letter(DType::u8, {1}, Bytes::copy_of("a"));
  write_safetensors(path(),
                    {{"a", letter}, {"b", letter}, {"c", {DType::i16, {}, Bytes::copy_of("cc")}}});
  EXPECT_EQ(content(),
            file_of("{" + entry("c", "I16", "", "0,2") + "," + entry("a", "U8", "1", "2,3") + "," +
                        entry("b", "U8", "1", "3,4") + "}   ",
                    "ccaa"));
}

TEST_F(SafetensorsFiles, ReadsUnalignedDataInPlace) {
  write_file(path(), file_of(R"({"__metadata__":null,)" + entry("a", "I16", "1", "1,3") + "," +
                                 entry("b", "U8", "", "0,1") + "}",
                             "\7\1\2"));
  const NamedArrays arrays = read_safetensors(path());
  EXPECT_EQ(arrays.at("a").integer(0), 0x201);
  EXPECT_EQ(arrays.at("b").integer(0), 7);
  EXPECT_EQ(arrays.at("a").bytes().data(), arrays.at("b").bytes().data() + 1);
}

TEST_F(SafetensorsFiles, SavingOverTheMappedFileLosesNothing) {
  NamedArrays expected{{"weight", patterned(DType::bf16, {300, 301})}};
  write_safetensors(path(), expected);
  NamedArrays mapped = read_safetensors(path());
  mapped["first"] = expected["first"] = patterned(DType::f64, {5});  // moves `weight` in the file
  write_safetensors(path(), mapped);
  EXPECT_TRUE(mapped == expected);
  EXPECT_TRUE(read_safetensors(path()) == expected);
}

TEST_F(SafetensorsFiles, RefusesABadHeader) {
  expect_bad_file("", "only 0 bytes");
  expect_bad_file("1234567", "only 7 bytes");
  expect_bad_file(length_field(100'000'001), "over the limit");
  expect_bad_file(length_field(UINT64_MAX), "over the limit");
  expect_bad_file(length_field(3) + "{}", "truncated");
  for (const std::string& text : {""s, "{"s, "{} x"s, "{}\0x"s, "{\"\xff\":1}"s, "[1e999]"s}) {
    expect_bad_file(file_of(text), "not valid JSON");
  }
  expect_bad_file(file_of("[]"), "not a JSON object");
  expect_bad_entries(R"("x":)" + std::string(100'000, '['), "tensor 'x': the header is nested");
  expect_bad_entries(R"("__metadata__":[])", "__metadata__: expected an object");
  expect_bad_entries(R"("__metadata__":{"k":1})", "__metadata__: 'k' is not a string");
  expect_bad_entries(R"("__metadata__":{"k":"","k":""})", "__metadata__: 'k' appears twice");
}

TEST_F(SafetensorsFiles, RefusesABadTensor) {
  expect_bad_entries(R"("x\n":1)", "tensor 'x?': expected an object");
  expect_bad_entries(R"("x":{"dtype":1})", "tensor 'x': expected a string as 'dtype'");
  expect_bad_entries(R"("x":{"dtype":"U8"})", "tensor 'x': expected a list as 'shape'");
  expect_bad_entries(entry("x", "F4", "8", "0,4"), "tensor 'x': type 'F4' is not supported");
  for (const char* shape : {"-4", "4.0", "null", "9223372036854775808", "18446744073709551616"}) {
    expect_bad_entries(entry("x", "U8", shape, "0,4"), "tensor 'x': 'shape' holds");
  }
  expect_bad_entries(entry("x", "U8", "4294967296,4294967296", "0,0"), "overflows");
  expect_bad_entries(entry("x", "F32", "4611686018427387905", "0,4"), "overflows");
  expect_bad_entries(entry("x", "F32", "2", "0,4"), "tensor 'x': f32[2] needs 8 bytes, found 4");
  expect_bad_entries(entry("x", "U8", "4", "-1,3"), "tensor 'x': 'data_offsets' holds -1");
  expect_bad_entries(entry("x", "U8", "4", "1,5"), "tensor 'x': truncated");
  for (const char* offsets : {"4,0", "4", "0,4,4"}) {
    expect_bad_entries(entry("x", "U8", "4", offsets), "tensor 'x': expected a start");
  }
}

TEST_F(SafetensorsFiles, RefusesTensorsThatDoNotShareOutTheData) {
  const std::string first = entry("x", "U8", "2", "0,2");
  expect_bad_entries(first + "," + entry("x", "U8", "2", "2,4"), "'x' appears twice");
  expect_bad_entries(first + "," + entry("y", "U8", "3", "1,4"), "'y': it overlaps tensor 'x'");
  expect_bad_entries(first + "," + entry("y", "U8", "1", "3,4"), "'y': the 1 bytes before it");
  expect_bad_entries(first, "the last 2 bytes belong to no tensor");
}

TEST_F(SafetensorsFiles, AFailedWriteKeepsTheOlderFile) {
  write_file(path(), "older");
  const auto writing = [&](const std::string& name, DType dtype) {
    return [=, this] { write_safetensors(path(), {{name, patterned(dtype, {})}}); };
  };
  EXPECT_THAT(writing("x", DType::complex128), refuses("'x': safetensors has no type"));
  EXPECT_THAT(writing("__metadata__", DType::u8), refuses("reserved"));
  EXPECT_THAT(writing("\xff", DType::u8), refuses("UTF-8"));
  EXPECT_EQ(content(), "older");
}

TEST_F(SafetensorsFiles, TheExtensionChoosesTheFormatInAnyCase) {
  const NamedArrays arrays{{"x", patterned(DType::f32, {3})}};
  for (const std::string_view name : {"a.safetensors", "a.npz.SafeTensors", "a.safetensors.NPZ"}) {
    write_archive(path(name), arrays);
    EXPECT_TRUE(read_archive(path(name)) == arrays) << name;
    EXPECT_TRUE(arrays ==
                (name.ends_with("NPZ") ? read_npz(path(name)) : read_safetensors(path(name))))
        << name;
  }
}

}  // namespace
}  // namespace turnout
