#include "tools/inspect/declarations.h"

#include "base/error.h"

namespace turnout::tools {

DeclaredElement declared_element(int64_t number) {
  static const std::map<int64_t, DeclaredElement> foreign = {
      {8, {"string", 0}},  {18, {"f8e4m3fnuz", 8}}, {20, {"f8e5m2fnuz", 8}},
      {21, {"u4", 4}},     {22, {"i4", 4}},         {23, {"f4e2m1", 4}},
      {24, {"f8e8m0", 8}}, {25, {"u2", 2}},         {26, {"i2", 2}}};
  if (const auto found = foreign.find(number); found != foreign.end()) return found->second;
  try {
    const DType dtype = onnx::to_dtype(number);
    return {std::string(info(dtype).name), 8 * byte_width(dtype)};
  } catch (const Error&) {
    return {fmt::format("type{}", number)};  // the rest of the file is still worth showing
  }
}

std::string type_text(const onnx::TensorProto& tensor) {
  return fmt::format("{}[{}]", declared_element(tensor.element_type).name,
                     fmt::join(tensor.extents, ", "));
}

std::string type_text(const onnx::ValueInfoProto& value) {
  std::string text = value.element_type == 0 ? "maps or values of no declared type"
                                             : declared_element(value.element_type).name;
  if (value.shape) {
    std::vector<std::string> sizes;
    for (const auto& [number, name] : *value.shape)
      sizes.push_back(number >= 0 ? fmt::to_string(number)
                                  : std::string(name.empty() ? "?" : name));
    text += fmt::format("[{}]", fmt::join(sizes, ", "));
  } else if (value.element_type != 0) {
    text += "[...]";
  }
  return fmt::format("{}{}{}", value.is_optional ? "optional " : "",
                     value.is_sequence ? "sequence of " : "", text);
}

}  // namespace turnout::tools
