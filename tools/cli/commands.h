#pragma once

#include "tools/cli/model.h"
#include "tools/cli/summary.h"

namespace turnout::tools {

struct BenchFlags {
  InputFlags inputs;
  double seconds = 1;
  bool steps = false;
  int requests = 0;
  bool resident = false;
};

/// For the commands that measure devices.
struct MeasureFlags : Options {
  std::vector<std::string> models;
  std::string kernel;
  bool quick = false;
  bool in_process = false;
  bool json = false;
};

struct InfoFlags {
  std::string path;
  bool all = false, json = false, mmap = false;
};

void print_info(const InfoFlags& flags);
void run_calibration(const MeasureFlags& flags);
/// Throws, after its report, if a binding fails.
void run_audit(const MeasureFlags& flags);
void bench(const ModelFlags& model, const BenchFlags& flags);

/// At the sizes of `inputs`, or typical ones.
void explain(const ModelFlags& model, const InputFlags& inputs, const ReportFlags& report);

/// What `--device` names. Here `auto` stands for every device that is present.
std::vector<std::shared_ptr<Device>> devices_to_measure(const Options& flags);
/// Removes the kernels, rates and tuned times, but keeps what audits have found.
void clear_cache();
void print_cache(bool json);
void print_devices(bool json);
void print_contracts(const BindingTable& table, bool json);

}  // namespace turnout::tools
