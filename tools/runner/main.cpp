// turnout-run: the runtime alone. It links no LLVM.
#include <CLI/App.hpp>

#include "executor/open_plan.h"
#include "tools/common/run_flags.h"

int main(int argc, char** argv) {
  using namespace turnout;
  std::string path;
  Options options;
  tools::InputFlags inputs;
  tools::OutputFlags outputs;
  return tools::run_program(
      "turnout-run", "Runs a compiled plan once.", argc, argv, [&](CLI::App& app) {
        app.footer(
            "Examples:\n  turnout-run model.plan --inputs in.npz --output out.npz\n  turnout-run "
            "model.plan --input image=cat.npy --device cuda");
        app.add_option("PLAN", path, "A .plan file")->required();
        tools::add_option_flags(app, options, true);
        inputs.add_to(app);
        outputs.add_to(app);
        tools::add_verbose_flag(app);
        app.callback([&] {
          const auto program = open_plan(
              path, {options.device, options.threads, options.memory_limits, {}, options.mmap});
          const Plan& plan = program->plan();
          outputs.deliver(plan.outputs, program->run(order_inputs(plan.inputs, inputs.read())));
        });
      });
}
