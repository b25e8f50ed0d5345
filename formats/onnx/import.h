#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ir/graph.h"

namespace turnout {

struct ImportOptions {
  /// Bounds for the inputs' symbolic sizes, by name. Equal bounds make a size a constant.
  std::map<std::string, Interval> dims;
};

/// The graph's constants point into the mapped files, and keep them mapped.
Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options = {});

}  // namespace turnout
