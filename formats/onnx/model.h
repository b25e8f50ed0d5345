#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/shape.h"

// The parts of onnx.proto that the importer reads. Every view points into the model's file.
namespace turnout::onnx {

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

struct AttributeProto {
  enum class Kind : std::uint8_t { other, real, integer, text, tensor, reals, integers };
  std::string_view name;
  Kind kind = Kind::other;
  float real = 0;
  int64_t integer = 0;
  std::string_view text;
  TensorProto tensor;
  std::vector<double> reals;
  Extents integers;
};

struct NodeProto {
  std::string_view name, type, domain;
  /// An empty name stands for an optional value that is left out.
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;

  /// What messages and dumps call the node.
  std::string_view label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
};

struct Dimension {
  int64_t value = -1;  // negative where the size is not fixed
  std::string_view name;
};

struct ValueInfoProto {
  std::string_view name;
  int64_t element_type = 0;  // 0 unless the value is a tensor
  std::optional<std::vector<Dimension>> shape;
};

struct ModelProto {
  /// By domain. The default domain is the empty one, here and in nodes.
  std::map<std::string_view, int64_t> opsets;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
};

ModelProto parse_model(std::string_view file);

}  // namespace turnout::onnx
