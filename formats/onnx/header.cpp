#include "formats/onnx/header.h"

#include "formats/arrays/protobuf.h"

namespace turnout::onnx {

namespace {

/// From Python's text of a list. It has each module's full name, and then the node's own.
std::vector<std::string> modules_in(std::string_view list) {
  std::vector<std::string> modules;
  std::string around;
  for (std::size_t open = 0, close = 0; (open = list.find('\'')) != std::string_view::npos;
       list.remove_prefix(close + 1)) {
    close = list.find('\'', open + 1);
    if (close == std::string_view::npos || list.substr(close + 1).starts_with(']')) break;
    const std::string name(list.substr(open + 1, close - open - 1));
    if (name.empty()) continue;
    modules.push_back(name.starts_with(around) ? name.substr(around.size()) : name);
    around = name + '.';
  }
  return modules;
}

}  // namespace

std::map<std::string_view, std::vector<std::string>> parse_modules(std::string_view file) {
  std::map<std::string_view, std::vector<std::string>> modules;
  const auto each = [](std::string_view message, uint32_t number, const auto& visit) {
    for (Fields field(message); field.next();)
      field.number() == number ? visit(field.bytes()) : field.skip();
  };
  each(find_bytes(file, 7).value_or(""), 1, [&](std::string_view node) {
    each(node, 9, [&](std::string_view entry) {
      if (find_bytes(entry, 1) == "pkg.torch.onnx.name_scopes")
        modules[find_bytes(node, 3).value_or("")] = modules_in(find_bytes(entry, 2).value_or(""));
    });
  });
  return modules;
}

Header parse_header(std::string_view file) {
  Header header;
  const auto add_entry = [&](std::string_view entry) {
    header.metadata[std::string(find_bytes(entry, 1).value_or(""))] =
        std::string(find_bytes(entry, 2).value_or(""));
  };
  for (Fields field(file); field.next();) {
    switch (field.number()) {
      case 1: header.ir_version = field.integer(); break;
      case 2: header.producer = field.bytes(); break;
      case 3: header.producer_version = field.bytes(); break;
      case 5: header.model_version = field.integer(); break;
      case 6: header.description = field.bytes(); break;
      case 7: header.graph_name = find_bytes(field.bytes(), 2).value_or(header.graph_name); break;
      case 14: add_entry(field.bytes()); break;
      default: field.skip();
    }
  }
  return header;
}

}  // namespace turnout::onnx
