#pragma once

#include <filesystem>
#include <map>
#include <string_view>
#include <vector>

#include "base/array.h"

namespace turnout::onnx {

/// Its views point into the file.
struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  Extents extents;
  /// Little-endian elements, from raw_data, float_data or double_data.
  std::vector<std::string_view> chunks;
  /// From int32_data, int64_data or uint64_data.
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

TensorProto parse_tensor(std::string_view message);

/// The values of TensorProto.DataType that have no DType. An array has a byte for each element:
/// the value of an integer, as i8 or u8, and the code of a float, as u8.
enum class Narrow : std::uint8_t {
  none = 0,
  float8e4m3fnuz = 18,
  float8e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4e2m1 = 23,
  float8e8m0 = 24,
  uint2 = 25,
  int2 = 26,
};

struct ElementType {
  DType dtype;
  Narrow narrow = Narrow::none;

  bool operator==(const ElementType&) const = default;
};

/// For a value of TensorProto.DataType.
ElementType to_element_type(int64_t number);
/// The same, but it refuses a narrow type.
DType to_dtype(int64_t number);

/// Reads a file that holds one TensorProto.
Array read_tensor_proto(const std::filesystem::path& path, bool mmap = false);

class Files;

/// Turns a model's tensors into arrays, without a copy where a file holds the elements as they are.
class TensorLoader {
 public:
  /// `file` is the main one of `files`, which the tensors point into.
  TensorLoader(Bytes file, Files& files) : file_(std::move(file)), files_(files) {}

  Array load(const TensorProto& tensor);

 private:
  Bytes embedded(const TensorProto& tensor, DType dtype) const;
  Bytes external(const TensorProto& tensor, ElementType type);

  Bytes file_;
  Files& files_;
  std::map<std::string_view, Bytes> external_files_;
};

}  // namespace turnout::onnx
