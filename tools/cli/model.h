#pragma once

#include "api/models/loading.h"
#include "tools/common/run_flags.h"

namespace turnout::tools {

/// The flags that say which model to compile, and how.
struct ModelFlags {
  std::string path;
  DeviceFlags device;
  std::vector<std::string> dims;
  std::vector<std::string> contract_folders;
  std::vector<std::string> targets;
  bool deterministic = false;
  bool tune = false;
  bool driver_only = false;
  bool mmap = false;
  std::string precision = "accurate";
  std::string compute;
  std::optional<NamedArrays> examples;

  void add_to(CLI::App& command);
  void add_targets_to(CLI::App& command);
  /// With `inputs`, if there are any, as the examples for an ONNX model.
  ModelFlags given(const InputFlags& inputs) const;

  bool is_plan() const;
  LoadOptions load_options() const;
  Graph read_graph() const;
  CompileOptions options() const;
  /// What `--target` names, which need not be present, or without one what `--device` admits.
  std::vector<Destination> destinations() const;
  LoadedModel load() const;
};

BindingTable read_bindings(const std::vector<std::string>& folders);

}  // namespace turnout::tools
