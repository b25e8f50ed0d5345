#include "formats/onnx/model.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/limits.h"
#include "formats/arrays/protobuf.h"
#include "formats/arrays/quoting.h"
#include "formats/onnx/order.h"

namespace turnout::onnx {
namespace {

std::string_view normalize_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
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
    case 5: return graph;
    case 6: return reals;
    case 7: return integers;
    case 8: return texts;
    case 11: return sparse;
    default: return other;
  }
}

SparseTensorProto parse_sparse(std::string_view message) {
  SparseTensorProto tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: tensor.values = parse_tensor(field.bytes()); break;
      case 2: tensor.indices = parse_tensor(field.bytes()); break;
      case 3: field.append_integers(tensor.extents); break;
      default: field.skip();
    }
  }
  return tensor;
}

GraphProto parse_graph(std::string_view message, int depth);

AttributeProto parse_attribute(std::string_view message, int depth) {
  AttributeProto attribute;
  int64_t declared = 0;
  int64_t implied = 0;  // the first IR version declares no type
  std::set<int64_t> held;
  for (Fields field(message); field.next();) {
    // The field that holds a value of type N has the number N + 1.
    if (field.number() >= 2 && field.number() <= 9) {
      implied = field.number() - 1;
      held.insert(implied);
    }
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: attribute.real = field.real(); break;
      case 3: attribute.integer = field.integer(); break;
      case 4: attribute.text = field.bytes(); break;
      case 5: attribute.tensor = parse_tensor(field.bytes()); break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1));
        break;
      case 7: append_floats(field.fixed(sizeof(float)), attribute.reals); break;
      case 8: field.append_integers(attribute.integers); break;
      case 9: attribute.texts.push_back(field.bytes()); break;
      case 20: declared = field.integer(); break;
      case 21: attribute.reference = field.bytes(); break;
      case 22:
        attribute.sparse = std::make_shared<SparseTensorProto>(parse_sparse(field.bytes()));
        break;
      default: field.skip();
    }
  }
  // It would otherwise read as zero, or as empty.
  if (declared >= 1 && declared <= 8 && !held.empty() && !held.contains(declared)) {
    malformed(fmt::format("attribute {} declares type {}, but holds a value of type {}",
                          in_quotes(std::string(attribute.name)), declared, implied));
  }
  attribute.kind = attribute_kind(declared != 0 ? declared : implied);
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.type = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case 7: node.domain = normalize_domain(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      default: field.skip();
    }
  }
  std::set<std::string_view> names;
  for (const AttributeProto& attribute : node.attributes) {
    if (!names.insert(attribute.name).second) {
      malformed(fmt::format("node {} has attribute {} twice", in_quotes(std::string(node.label())),
                            in_quotes(std::string(attribute.name))));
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
  std::string_view type = find_bytes(message, 2).value_or("");
  const auto unwrap = [&](uint32_t number) {
    const std::optional<std::string_view> wrapper = find_bytes(type, number);
    if (wrapper) type = find_bytes(*wrapper, 1).value_or("");
    return wrapper.has_value();
  };
  value.is_optional = unwrap(9);
  value.is_sequence = unwrap(4);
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

void finish(GraphProto& graph) {
  sort_nodes(graph.nodes);
  std::set<std::string_view> known = {""};
  for (const ValueInfoProto& input : graph.inputs) known.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) known.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers)
    known.insert(tensor.values.name);
  const auto read = [&](std::string_view name) {
    if (known.insert(name).second) graph.captured.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) {
    std::ranges::for_each(node.reads(), read);
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const ValueInfoProto& output : graph.outputs) read(output.name);
}

/// A message that comes again adds to the first.
void add_fields(std::string_view message, int depth, GraphProto& graph) {
  if (depth > limits::nesting)
    fail(ErrorCode::unsupported, "subgraphs nest deeper than {}", limits::nesting);
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case 5: graph.initializers.push_back(parse_tensor(field.bytes())); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: graph.sparse_initializers.push_back(parse_sparse(field.bytes())); break;
      default: field.skip();
    }
  }
}

GraphProto parse_graph(std::string_view message, int depth) {
  GraphProto graph;
  add_fields(message, depth, graph);
  finish(graph);
  return graph;
}

void parse_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: domain = normalize_domain(field.bytes()); break;
      case 2: version = field.integer(); break;
      default: field.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);  // of several, the highest counts
}

FunctionProto parse_function(std::string_view message) {
  FunctionProto function;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: function.name = field.bytes(); break;
      case 4: function.body.inputs.push_back({field.bytes()}); break;
      case 5: function.body.outputs.push_back({field.bytes()}); break;
      case 7: function.body.nodes.push_back(parse_node(field.bytes(), 0)); break;
      case 9: parse_opset(field.bytes(), function.opsets); break;
      case 10: function.domain = normalize_domain(field.bytes()); break;
      case 11: function.defaults.push_back(parse_attribute(field.bytes(), 0)); break;
      case 13: function.overload = field.bytes(); break;
      default: field.skip();
    }
  }
  finish(function.body);
  return function;
}

void expect_distinct(const std::vector<FunctionProto>& functions) {
  std::set<std::tuple<std::string_view, std::string_view, std::string_view>> known;
  for (const FunctionProto& function : functions) {
    if (!known.emplace(function.domain, function.name, function.overload).second)
      malformed(fmt::format("function {} is defined twice", in_quotes(std::string(function.name))));
  }
}

}  // namespace

std::vector<std::string_view> NodeProto::reads() const {
  std::vector<std::string_view> names = inputs;
  for (const AttributeProto& attribute : attributes) {
    if (attribute.graph)
      names.insert(names.end(), attribute.graph->captured.begin(), attribute.graph->captured.end());
  }
  return names;
}

const FunctionProto* ModelProto::function_for(const NodeProto& node) const {
  const auto found = std::ranges::find_if(functions, [&](const FunctionProto& function) {
    return function.name == node.type && function.domain == node.domain &&
           function.overload == node.overload;
  });
  return found == functions.end() ? nullptr : &*found;
}

std::vector<const GraphProto*> ModelProto::all_graphs() const {
  std::vector<const GraphProto*> graphs = {&graph};
  const auto add_subgraphs = [&](const std::vector<AttributeProto>& attributes) {
    for (const AttributeProto& attribute : attributes) {
      if (attribute.graph) graphs.push_back(attribute.graph.get());
    }
  };
  for (const FunctionProto& function : functions) {
    graphs.push_back(&function.body);
    add_subgraphs(function.defaults);
  }
  for (std::size_t done = 0; done < graphs.size();) {
    for (const NodeProto& node : graphs[done++]->nodes) add_subgraphs(node.attributes);
  }
  return graphs;
}

Array to_dense(TensorLoader& tensors, const SparseTensorProto& sparse) {
  const Array values = tensors.load(sparse.values);
  const Array indices = tensors.load(sparse.indices);
  if (element_count(sparse.extents) > limits::sparse_elements) {
    fail(ErrorCode::unsupported, "a sparse tensor of {} has more than {} elements",
         to_string(to_shape(sparse.extents)), limits::sparse_elements);
  }
  Array dense(values.dtype(), sparse.extents);
  std::memset(dense.bytes().data(), 0, dense.bytes().size());
  // An index is a position in the whole, or one for each axis.
  const Extents limits = indices.extents().size() == 2 ? sparse.extents : Extents{dense.size()};
  if (!is_integer(indices.dtype()) || indices.size() != values.size() * std::ssize(limits)) {
    fail(ErrorCode::invalid_graph, "a sparse tensor has {} indices for {} values", indices.size(),
         values.size());
  }
  const int64_t width = byte_width(values.dtype());
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      const int64_t index = indices.integer(next++);
      if (index < 0 || index >= limit)
        fail(ErrorCode::invalid_graph, "index {} is out of range for size {}", index, limit);
      position = (position * limit) + index;
    }
    std::memcpy(dense.bytes().data() + (position * width), values.bytes().data() + (i * width),
                width);
  }
  return dense;
}

ModelProto parse_model(std::string_view file) {
  if (file.empty()) malformed("the file is empty");
  ModelProto model;
  int64_t ir_version = 0;
  for (Fields field(file); field.next();) {
    switch (field.number()) {
      case 1: ir_version = field.integer(); break;
      case 7: add_fields(field.bytes(), 0, model.graph); break;
      case 8: parse_opset(field.bytes(), model.opsets); break;
      case 25: model.functions.push_back(parse_function(field.bytes())); break;
      default: field.skip();
    }
  }
  finish(model.graph);
  if (model.graph.outputs.empty()) malformed("it has no graph with outputs, and may be truncated");
  // Models name their opsets since IR version 3.
  if (ir_version == 1 || ir_version == 2) model.opsets.emplace("", 1);
  if (model.opsets.empty()) malformed("it names no opset, and may be truncated");
  expect_distinct(model.functions);
  return model;
}

}  // namespace turnout::onnx
