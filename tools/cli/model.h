#pragma once

#include "api/models/loading.h"
#include "tools/common/run_flags.h"

namespace turnout::tools {

/// The flags that say which model to compile, and how.
struct ModelFlags : Options {
  std::string path;
  std::vector<std::string> targets;

  void add_to(CLI::App& command);
  void add_targets_to(CLI::App& command);
  /// With `inputs`, if there are any, as the examples for an ONNX model.
  ModelFlags given(const InputFlags& inputs) const;

  bool is_plan() const;
  Graph read_graph() const;
  CompileOptions options() const;
  /// What `--target` names, which need not be present, or without one what `--device` admits.
  std::vector<Destination> destinations() const;
  LoadedModel load() const;
};

}  // namespace turnout::tools
