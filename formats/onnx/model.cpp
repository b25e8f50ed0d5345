#include "formats/onnx/model.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace turnout::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

[[noreturn]] void malformed(std::string_view cause) {
  fail(ErrorCode::invalid_file, "not a valid ONNX model: {}", cause);
}

/// Walks the fields of a message. Unlike protozero, it checks the wire type of each that is read.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() { return reader_.next(); }
  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer() {
    expect(Wire::varint);
    return reader_.get_int64();
  }

  float real() {
    expect(Wire::fixed32);
    return reader_.get_float();
  }

  std::string_view bytes() {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  void append_integers(std::vector<int64_t>& list) {
    if (reader_.wire_type() != Wire::length_delimited) return list.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }

  /// The bytes of one fixed-width number, or of a packed list of them.
  std::string_view fixed(std::size_t width) {
    if (reader_.wire_type() == Wire::length_delimited) {
      const std::string_view list = bytes();
      if (list.size() % width != 0) malformed("a list of numbers ends within a number");
      return list;
    }
    expect(width == sizeof(float) ? Wire::fixed32 : Wire::fixed64);
    const char* start = reader_.data().data();
    skip();
    return {start, width};
  }

 private:
  void expect(Wire wire) const {
    if (reader_.wire_type() != wire) malformed("a field has the wrong encoding");
  }

  protozero::pbf_reader reader_;
};

/// The last field of `message` that has this number and holds a string or a message.
std::optional<std::string_view> find_bytes(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields field(message); field.next();) {
    if (field.number() == number) {
      found = field.bytes();
    } else {
      field.skip();
    }
  }
  return found;
}

std::string_view normalize_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.append_integers(tensor.extents); break;
      case 2: tensor.element_type = field.integer(); break;
      case 4: tensor.chunks.push_back(field.fixed(sizeof(float))); break;
      case 5:
      case 7:
      case 11: field.append_integers(tensor.integers); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.chunks.push_back(field.bytes()); break;
      case 10: tensor.chunks.push_back(field.fixed(sizeof(double))); break;
      case 13: {
        const std::string_view entry = field.bytes();
        tensor.external[find_bytes(entry, 1).value_or("")] = find_bytes(entry, 2).value_or("");
        break;
      }
      case 14: tensor.is_external = field.integer() == 1; break;
      default: field.skip();
    }
  }
  return tensor;
}

void append_floats(std::string_view bytes, std::vector<double>& list) {
  for (float value = 0; !bytes.empty(); bytes.remove_prefix(sizeof value)) {
    std::memcpy(&value, bytes.data(), sizeof value);
    list.push_back(value);
  }
}

AttributeProto::Kind attribute_kind(int64_t type) {
  using enum AttributeProto::Kind;
  switch (type) {
    case 1: return real;
    case 2: return integer;
    case 3: return text;
    case 4: return tensor;
    case 6: return reals;
    case 7: return integers;
    default: return other;
  }
}

AttributeProto parse_attribute(std::string_view message) {
  AttributeProto attribute;
  int64_t declared = 0;
  int64_t implied = 0;  // the first IR version declares no type
  for (Fields field(message); field.next();) {
    // The field that holds a value of type N has the number N + 1.
    if (field.number() >= 2 && field.number() <= 8) implied = field.number() - 1;
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: attribute.real = field.real(); break;
      case 3: attribute.integer = field.integer(); break;
      case 4: attribute.text = field.bytes(); break;
      case 5: attribute.tensor = parse_tensor(field.bytes()); break;
      case 7: append_floats(field.fixed(sizeof(float)), attribute.reals); break;
      case 8: field.append_integers(attribute.integers); break;
      case 20: declared = field.integer(); break;
      default: field.skip();
    }
  }
  attribute.kind = attribute_kind(declared != 0 ? declared : implied);
  return attribute;
}

NodeProto parse_node(std::string_view message) {
  NodeProto node;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.type = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes())); break;
      case 7: node.domain = normalize_domain(field.bytes()); break;
      default: field.skip();
    }
  }
  return node;
}

Dimension parse_dimension(std::string_view message) {
  Dimension dimension;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: dimension.value = field.integer(); break;
      case 2: dimension.name = field.bytes(); break;
      default: field.skip();
    }
  }
  return dimension;
}

std::vector<Dimension> parse_shape(std::string_view message) {
  std::vector<Dimension> shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      shape.push_back(parse_dimension(field.bytes()));
    } else {
      field.skip();
    }
  }
  return shape;
}

ValueInfoProto parse_value_info(std::string_view message) {
  ValueInfoProto value{find_bytes(message, 1).value_or("")};
  const std::string_view type = find_bytes(message, 2).value_or("");
  const std::string_view tensor_type = find_bytes(type, 1).value_or("");
  for (Fields field(tensor_type); field.next();) {
    switch (field.number()) {
      case 1: value.element_type = field.integer(); break;
      case 2: value.shape = parse_shape(field.bytes()); break;
      default: field.skip();
    }
  }
  return value;
}

void parse_graph(std::string_view message, ModelProto& model) {
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: model.nodes.push_back(parse_node(field.bytes())); break;
      case 5: model.initializers.push_back(parse_tensor(field.bytes())); break;
      case 11: model.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: model.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: fail(ErrorCode::unsupported, "sparse initializers are not supported");
      default: field.skip();
    }
  }
}

void parse_opset(std::string_view message, ModelProto& model) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: domain = normalize_domain(field.bytes()); break;
      case 2: version = field.integer(); break;
      default: field.skip();
    }
  }
  model.opsets[domain] = version;
}

}  // namespace

ModelProto parse_model(std::string_view file) {
  if (file.empty()) malformed("the file is empty");
  if (file.starts_with("version https://git-lfs")) malformed("the file is a Git LFS pointer");
  ModelProto model;
  try {
    for (Fields field(file); field.next();) {
      switch (field.number()) {
        case 7: parse_graph(field.bytes(), model); break;
        case 8: parse_opset(field.bytes(), model); break;
        default: field.skip();
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    malformed("the file is truncated or of another format");
  } catch (const protozero::exception&) {
    malformed("the file is damaged or of another format");
  }
  if (model.outputs.empty()) malformed("it has no graph with outputs, and may be truncated");
  if (model.opsets.empty()) malformed("it names no opset, and may be truncated");
  return model;
}

}  // namespace turnout::onnx
