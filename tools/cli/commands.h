#pragma once

#include "tools/cli/model.h"

namespace turnout::tools {

struct BenchFlags {
  InputFlags inputs;
  double seconds = 1;
  bool steps = false;
  int requests = 0;
};

struct DumpFlags {
  std::string after;
  std::string format = "text";
  std::string target;
  std::string file;
};

void bench(const ModelFlags& model, const BenchFlags& flags);
void dump(const ModelFlags& model, const DumpFlags& flags);
/// At the sizes of `inputs`, or typical ones. `target` is as for `dump`.
void explain(const ModelFlags& model, const InputFlags& inputs, const std::string& target);
/// The stages that `dump --after` takes, in order.
std::vector<std::string> stage_names();
void print_devices(bool json);
void print_contracts(const BindingTable& table, bool json);

}  // namespace turnout::tools
