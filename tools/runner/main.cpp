// turnout-run: the runtime alone. It links no LLVM.
#include <CLI/App.hpp>

#include "executor/devices.h"
#include "executor/plan_file.h"
#include "executor/program.h"
#include "tools/common/run_flags.h"

int main(int argc, char** argv) {
  using namespace turnout;
  std::string path;
  tools::DeviceFlags device;
  tools::InputFlags inputs;
  tools::OutputFlags outputs;
  return tools::run_program(
      "turnout-run", "Runs a compiled plan once.", argc, argv, [&](CLI::App& app) {
        app.add_option("PLAN", path, "A .plan file")->required();
        device.add_to(app);
        inputs.add_to(app);
        outputs.add_to(app);
        tools::add_verbose_flag(app);
        app.callback([&] {
          Plan plan = load_plan(path);
          set_memory_limits(plan, device.memory_limits());
          const std::vector<Array> arrays = order_inputs(plan.inputs, inputs.read());
          const auto devices = open_devices_for(plan, device.device, [&](std::string_view name) {
            return open_device(name, device.threads);
          });
          const Program program(plan, devices);
          outputs.deliver(plan.outputs, program.run(arrays));
        });
      });
}
