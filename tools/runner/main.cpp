// turnout-run: the runtime alone. It links no LLVM.
#include <CLI/App.hpp>

#include "executor/open_plan.h"
#include "tools/common/run_flags.h"

int main(int argc, char** argv) {
  using namespace turnout;
  std::string path;
  bool mmap = false;
  tools::DeviceFlags device;
  tools::InputFlags inputs;
  tools::OutputFlags outputs;
  return tools::run_program(
      "turnout-run", "Runs a compiled plan once.", argc, argv, [&](CLI::App& app) {
        app.footer(
            "Examples:\n  turnout-run model.plan --inputs in.npz --output out.npz\n  turnout-run "
            "model.plan --input image=cat.npy --device cuda");
        app.add_option("PLAN", path, "A .plan file")->required();
        device.add_to(app);
        inputs.add_to(app);
        outputs.add_to(app);
        tools::add_mmap_flag(app, mmap);
        tools::add_verbose_flag(app);
        app.callback([&] {
          const auto program =
              open_plan(path, {device.device, device.threads, device.memory_limits(), {}, mmap});
          const Plan& plan = program->plan();
          outputs.deliver(plan.outputs, program->run(order_inputs(plan.inputs, inputs.read())));
        });
      });
}
