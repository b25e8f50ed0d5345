// The parts of onnx.proto that the importer reads. Every view points into the model's file.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/arrays/tensor_proto.h"

namespace turnout::onnx {

struct GraphProto;

struct SparseTensorProto {
  TensorProto values, indices;
  Extents extents;
};

Array to_dense(TensorLoader& tensors, const SparseTensorProto& sparse);

struct AttributeProto {
  enum class Kind : std::uint8_t {
    other,
    real,
    integer,
    text,
    tensor,
    graph,
    reals,
    integers,
    texts,
    sparse
  };

  std::string_view name;
  /// Within a function, the function's own attribute that this one stands for.
  std::string_view reference;
  Kind kind = Kind::other;
  float real = 0;
  int64_t integer = 0;
  std::string_view text;
  TensorProto tensor;
  std::shared_ptr<const SparseTensorProto> sparse;
  std::shared_ptr<const GraphProto> graph;
  std::vector<double> reals;
  Extents integers;
  std::vector<std::string_view> texts;
};

struct NodeProto {
  std::string_view name, type, domain, overload;
  /// An empty name stands for an optional value that is left out.
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;

  /// What messages and dumps call the node.
  std::string_view label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
  /// Its inputs, and what its subgraphs read from outside.
  std::vector<std::string_view> reads() const;
};

struct Dimension {
  int64_t value = -1;  // negative where the size is not fixed
  std::string_view name;
};

struct ValueInfoProto {
  std::string_view name;
  int64_t element_type = 0;  // 0 unless the value is a tensor, or a sequence or optional of them
  std::optional<std::vector<Dimension>> shape;
  bool is_sequence = false;
  bool is_optional = false;
};

struct GraphProto {
  std::vector<NodeProto> nodes;  // each after those that it reads
  std::vector<TensorProto> initializers;
  std::vector<SparseTensorProto> sparse_initializers;
  std::vector<ValueInfoProto> inputs, outputs;
  std::vector<std::string_view> captured;  // the names that it reads but does not define
};

/// By domain. The default domain is the empty one, here and in nodes.
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::string_view name, domain, overload;
  Opsets opsets;
  GraphProto body;
  std::vector<AttributeProto> defaults;
};

struct ModelProto {
  Opsets opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;

  /// The function that `node` calls, or null.
  const FunctionProto* function_for(const NodeProto& node) const;
  /// The main graph, the bodies of the functions, and every subgraph of those.
  std::vector<const GraphProto*> all_graphs() const;
};

ModelProto parse_model(std::string_view file);

}  // namespace turnout::onnx
