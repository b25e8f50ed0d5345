// What a model says about itself. None of it affects the results.
#pragma once

#include <string_view>

#include "base/metadata.h"

namespace turnout::onnx {

struct Header {
  int64_t ir_version = 0, model_version = 0;
  std::string producer, producer_version, graph_name, description;
  Metadata metadata;  // its `metadata_props`
};

Header parse_header(std::string_view file);

/// By node of the main graph, the nested modules that PyTorch's exporter says it came from, as in
/// `encoder`, `layer.0`, `attention`.
std::map<std::string_view, std::vector<std::string>> parse_modules(std::string_view file);

}  // namespace turnout::onnx
