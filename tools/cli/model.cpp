#include "tools/cli/model.h"

#include <CLI/App.hpp>

#include "api/models/targets.h"
#include "planner/measure/tune.h"

namespace turnout::tools {

void ModelFlags::add_to(CLI::App& command) {
  command.add_option("MODEL", path, "An .onnx file, a text graph (.tir) or a .plan")->required();
  add_option_flags(command, *this);
  add_verbose_flag(command);
}

void ModelFlags::add_targets_to(CLI::App& command) {
  command
      .add_option("--target", targets,
                  "cpu, cpu:ARCHITECTURE, vulkan, vulkan:matrices or cuda:sm_NN, which need not be "
                  "present; may be repeated")
      ->allow_extra_args(false)
      ->excludes("--device");
}

ModelFlags ModelFlags::given(const InputFlags& inputs) const {
  ModelFlags flags = *this;
  if (!inputs.empty() && names_onnx(path)) flags.examples = inputs.read();
  return flags;
}

bool ModelFlags::is_plan() const { return names_plan(path); }

Graph ModelFlags::read_graph() const { return turnout::read_graph(path, *this); }

CompileOptions ModelFlags::options() const { return compile_options(*this); }

std::vector<Destination> ModelFlags::destinations() const {
  std::vector<Destination> found = destinations_for(targets, *this)[0];
  if (tune) turnout::tune(read_graph(), found, options());
  return found;
}

LoadedModel ModelFlags::load() const { return load_model(path, *this); }

}  // namespace turnout::tools
