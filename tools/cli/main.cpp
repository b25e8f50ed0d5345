#include <CLI/CLI.hpp>

#include "ir/reference.h"
#include "tools/cli/commands.h"
#include "tools/cli/compare.h"
#include "tools/cli/profile.h"
#include "tools/inspect/dump.h"

namespace turnout::tools {
namespace {

/// What each command's help ends with.
std::map<std::string, std::vector<std::string>> examples() {
  return {
      {"",
       {"run model.onnx --inputs in.npz --output out.npz", "compile model.onnx -o model.plan",
        "dump model.onnx --format html -o model.html", "profile --help"}},
      {"run",
       {"run model.onnx --inputs in.npz --output out.npz",
        "run model.plan --input image=cat.npy --device cuda"}},
      {"compile",
       {"compile model.onnx -o model.plan --dim batch=1..64",
        "compile model.onnx -o model.plan --target cpu --target vulkan --target cuda:sm_90"}},
      {"bench", {"bench model.onnx --dim batch=1 --threads 2"}},
      {"info", {"info model.onnx", "info model.gguf --mmap --all"}},
      {"explain",
       {"explain model.onnx --device cpu,cuda --inputs in.npz", "explain model.onnx --all"}},
      {"profile", {"profile model.onnx --inputs in.npz --trace trace.json"}},
      {"compare",
       {"compare model.onnx --inputs in.npz --device cuda --precision fast",
        "compare model.onnx --inputs in.npz --expected out.npz"}},
      {"calibrate", {"calibrate --device cuda", "calibrate --check model.onnx"}},
      {"audit", {"audit --quick", "audit --contracts kernels --kernel my.softmax"}},
      {"cache", {"cache", "cache clear"}},
      {"devices", {"devices --json"}},
      {"contracts", {"contracts --contracts kernels"}},
  };
}

/// The flags of all commands, of which one runs.
class CommandLine {
 public:
  void define(CLI::App& app) {
    app.require_subcommand(1);
    define_info(*app.add_subcommand("info", "Shows what a model, a plan or a weights file holds"));
    define_run(with_model(app, "run", "Runs a model once"));
    define_compile(
        with_model(app, "compile", "Writes a plan, which turnout-run runs without the compiler"));
    define_bench(with_model(app, "bench", "Times a model, and prints JSON"));
    CLI::App& dump = with_model(app, "dump", "Prints the IR");
    model_.add_targets_to(dump);
    define_dump(dump, model_);
    define_explain(with_model(app, "explain", "Says where each node runs and why"));

    define_profile(
        with_model(app, "profile", "Times each kernel, beside its prediction and its roofline"),
        model_);
    define_compare(
        with_model(app, "compare",
                   "Checks the results against the reference, or against another engine's"),
        model_);
    define_calibrate(measuring(app, "calibrate", "Measures the rates that the planner relies on"));
    define_audit(
        measuring(app, "audit", "Checks each kernel's contract, and bars those that fail"));

    define_cache(*app.add_subcommand("cache", "Shows the cache's place, size and limit"));

    CLI::App& devices = *app.add_subcommand("devices", "Lists the hardware");
    devices.add_flag("--json", json_, "Print JSON");
    devices.callback([this] { print_devices(json_); });

    CLI::App& contracts =
        *app.add_subcommand("contracts", "Lists the kernels that the planner may choose");
    add_option_flag(contracts, model_, "contracts");
    contracts.add_flag("--json", json_, "Print JSON");
    contracts.callback([this] { print_contracts(model_.options().bindings, json_); });
    for (const auto& [name, lines] : examples())
      (name.empty() ? &app : app.get_subcommand(name))
          ->footer(fmt::format("Examples:\n  turnout {}", fmt::join(lines, "\n  turnout ")));
  }

 private:
  CLI::App& with_model(CLI::App& app, const std::string& name, const std::string& description) {
    CLI::App& command = *app.add_subcommand(name, description);
    model_.add_to(command);
    return command;
  }

  CLI::App& measuring(CLI::App& app, const std::string& name, const std::string& description) {
    CLI::App& command = *app.add_subcommand(name, description);
    for (const char* keyword : {"device", "threads", "memory_limit", "contracts"})
      add_option_flag(command, measure_, keyword);
    command.get_option("--device")
        ->description("A comma list of cpu, vulkan[:N] and cuda[:N] (default: all present)");
    command.add_flag("--json", measure_.json, "Print JSON");
    add_verbose_flag(command);
    return command;
  }

  void define_calibrate(CLI::App& command) {
    command
        .add_option("--check", measure_.models,
                    "Keep the stored rates, and compare these models' predicted and measured times")
        ->type_name("MODEL");
    command.callback([this] { run_calibration(measure_); });
  }

  void define_audit(CLI::App& command) {
    command.add_flag("--quick", measure_.quick, "Fewer types and shapes, and no timing");
    command.add_option("--kernel", measure_.kernel, "Only the contract of this name")
        ->type_name("NAME");
    command.add_flag("--in-process", measure_.in_process)->needs("--kernel")->group("");
    command.callback([this] { run_audit(measure_); });
  }

  void define_cache(CLI::App& command) {
    const CLI::Option* action =
        command.add_option("ACTION", "clear empties it first, and keeps what audits have found")
            ->check(CLI::IsMember({"clear"}));
    command.add_flag("--json", json_, "Print JSON");
    command.callback([this, action] {
      if (*action) clear_cache();
      print_cache(json_);
    });
  }

  void define_info(CLI::App& command) {
    command.add_option("FILE", info_.path, "A model, a plan, or a file of arrays")->required();
    command.add_flag("--all", info_.all, "List every tensor, and long values in full");
    command.add_flag("--json", info_.json, "Print JSON");
    command.add_flag("--mmap", info_.mmap, "Map the file instead of reading it");
    command.callback([this] { print_info(info_); });
  }

  void define_run(CLI::App& command) {
    inputs_.add_to(command);
    outputs_.add_to(command);
    command.add_flag("--reference", reference_, "Use the slow reference interpreter")
        ->excludes("--device");
    command.callback([this] {
      if (reference_) {
        const Graph graph = model_.given(inputs_).read_graph();
        const std::vector<Port> ports = graph.input_ports();
        const std::vector<Array> given = order_inputs(without_draws(ports), inputs_.read());
        outputs_.deliver(graph.output_ports(), evaluate_graph(graph, with_draws(ports, given)));
        return;
      }
      const LoadedModel loaded = model_.given(inputs_).load();
      const Plan& plan = loaded.program->plan();
      outputs_.deliver(plan.outputs,
                       loaded.program->run(order_inputs(plan.inputs, inputs_.read())));
    });
  }

  void define_compile(CLI::App& command) {
    command.add_option("-o,--output", plan_path_, "The file to write")
        ->type_name("OUT.plan")
        ->required();
    model_.add_targets_to(command);
    inputs_.add_to(command);
    command.callback(
        [this] { compile(model_.path, plan_path_, model_.targets, model_.given(inputs_)); });
  }

  void define_bench(CLI::App& command) {
    bench_.inputs.add_to(command);
    command.add_option("--seconds", bench_.seconds, "How long to time each set of inputs")
        ->check(CLI::NonNegativeNumber);
    command
        .add_option("--requests", bench_.requests,
                    "Also time a stream of this many submitted requests")
        ->check(CLI::Range(1, 1 << 20));
    command.add_flag("--steps", bench_.steps, "Also time each step by itself");
    command.add_flag("--resident", bench_.resident, "Keep the inputs and outputs on the device")
        ->excludes("--steps", "--requests");
    command.add_flag("--json", json_, "Print JSON, as it does anyway");
    command.callback([this] { bench(model_, bench_); });
  }

  void define_explain(CLI::App& command) {
    inputs_.add_to(command);
    model_.add_targets_to(command);
    report_.add_to(command, "After the summary, list each node with its rejected kernels");
    command.callback([this] { explain(model_.given(inputs_), inputs_, report_); });
  }

  ModelFlags model_;
  InputFlags inputs_;
  OutputFlags outputs_;
  BenchFlags bench_;
  InfoFlags info_;
  ReportFlags report_;

  MeasureFlags measure_;
  std::string plan_path_;

  bool reference_ = false;
  bool json_ = false;
};

}  // namespace
}  // namespace turnout::tools

int main(int argc, char** argv) {
  turnout::tools::CommandLine line;
  return turnout::tools::run_program("turnout",
                                     "Compiles and runs tensor graphs on CPU, Vulkan and CUDA.",
                                     argc, argv, [&](CLI::App& app) { line.define(app); });
}
