#include "tools/cli/compare.h"

#include <CLI/CLI.hpp>

#include "base/scanner.h"
#include "base/suggest.h"
#include "executor/devices.h"
#include "formats/arrays/archive.h"
#include "passes/passes.h"
#include "planner/compile.h"
#include "tools/cli/divergence.h"
#include "tools/common/json.h"

namespace turnout::tools {
namespace {

struct CompareFlags {
  InputFlags inputs;
  std::string expected;
  double tolerance = -1;
  bool json = false;
};

/// An infinite error, and a value that is not finite, are null.
Json to_json(const Difference& d) {
  return {{"name", d.name},         {"op", d.op},       {"type", d.type},
          {"error", d.error},       {"index", d.index}, {"found", d.found},
          {"expected", d.expected}, {"nans", d.nans},   {"expected_nans", d.expected_nans}};
}

void print_json(const Comparison& result, const std::string& route, double tolerance) {
  Json report = {
      {"device", route},
      {"tolerance", tolerance},
      {"nodes", result.nodes},
      {"rounding_noise", result.rounding_noise},
      {"first_divergence", result.first_divergence ? to_json(*result.first_divergence) : Json()},
      {"first_nan", result.first_nan ? to_json(*result.first_nan) : Json()},
      {"outputs", Json::array()}};
  for (const Difference& output : result.outputs) report["outputs"].push_back(to_json(output));
  fmt::print("{}\n", to_text(report));
}

void print_text(const Comparison& result, const std::string& route, double tolerance) {
  for (const Difference& output : result.outputs) {
    fmt::print("output {}: {}, error {:.2g}{}\n", quote(output.name), output.type, output.error,
               output.nans > 0 ? fmt::format(", {} NaN", output.nans) : "");
  }
  if (result.rounding_noise > 0) {
    fmt::print("ties in the rounding of its codes explain an error of up to {:.2g}\n",
               result.rounding_noise);
  }
  if (const auto& d = result.first_nan) {
    fmt::print("first NaN: {} {}: {} has {}, and the reference {}\n", d->op, quote(d->name),
               d->type, d->nans, d->expected_nans);
  }
  if (const auto& d = result.first_divergence) {
    fmt::print(
        "first divergence: {} {}: {}, error {:.2g}, above {:g}; at [{}] it is {:.9g} on {}, and "
        "{:.9g} in the reference\n",
        d->op, quote(d->name), d->type, d->error, tolerance, fmt::join(d->index, ", "), d->found,
        route, d->expected);
  } else {
    fmt::print("all {} nodes on {} are within {:g} of the reference\n", result.nodes, route,
               tolerance);
  }
}

void run_comparison(const ModelFlags& model, const CompareFlags& flags) {
  const Graph graph = eliminate_dead_code(unplan(model.read_graph()));
  const std::vector<Array> inputs = flags.inputs.read_or_draw(without_draws(graph.input_ports()));
  const LoadedModel loaded = model.load();
  loaded.program->warm_up(on_host(inputs));
  const Route& route = loaded.program->route_for(inputs);

  // The nodes are compared on the devices that the model really uses for these inputs.
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<std::string> names;
  for (const int device : route.devices)
    names.push_back(devices.emplace_back(loaded.program->devices()[device])->info().name);
  ModelFlags used = model;
  used.memory_limits.clear();
  used.tune = false;
  if (names.size() > 1 || (names.size() == 1 && names[0] != "cpu"))
    used.device = fmt::format("{}", fmt::join(names, ","));
  else if (!model.device.starts_with("cpu:"))
    used.device = "cpu";
  const std::vector<Destination> destinations = used.destinations();
  const Draws draws{.entropy = 0};  // every run, and the reference, gets the same random numbers
  const auto outputs_of = [&](const Program& program) {
    std::vector<Array> outputs;
    for (const DeviceArray& output : program.run(on_host(inputs), {.draws = draws}))
      outputs.push_back(output.array);
    return outputs;
  };
  const auto run = [&](const Graph& part) {
    Plan plan = compile(part, destinations, used.options()).plan;
    const auto open = devices_for(plan, devices);
    return outputs_of(Program(std::move(plan), open));
  };

  const double tolerance = flags.tolerance >= 0 ? flags.tolerance : default_tolerance(graph);
  const Comparison result = compare(graph, with_draws(graph.input_ports(), inputs, draws),
                                    outputs_of(*loaded.program), run, tolerance);
  (flags.json ? print_json : print_text)(result, route.name, tolerance);
  std::fflush(stdout);
  if (result.first_divergence)
    fail(ErrorCode::invalid_graph, "{} leaves the reference", quote(result.first_divergence->name));
  if (std::ranges::any_of(result.outputs, [](const Difference& output) { return output.nans > 0; }))
    fail(ErrorCode::invalid_graph, "an output holds NaN");
}

bool are_comparable(DType a, DType b) {
  return is_inexact(a) == is_inexact(b) && is_pair(a) == is_pair(b);
}

/// Throws unless each of `expected` can be held against the output of its name.
void check_expected(const NamedArrays& expected, const std::vector<Port>& outputs) {
  std::vector<std::string> names;
  for (const Port& output : outputs) names.push_back(output.name);
  if (expected.empty()) fail(ErrorCode::invalid_argument, "it holds no array");
  for (const auto& [name, array] : expected) {
    const auto output = std::ranges::find(outputs, name, &Port::name);
    if (output == outputs.end()) {
      fail(ErrorCode::invalid_argument, "the model has no output '{}'; its outputs are ['{}']{}",
           name, fmt::join(names, "', '"), did_you_mean(name, names));
    }
    if (!are_comparable(array.dtype(), output->type.dtype)) {
      fail(ErrorCode::invalid_argument, "'{}' is {}, but the model's output is {}", name,
           array.dtype(), output->type.dtype);
    }
  }
}

void print_against_expected(const Difference& output, double tolerance) {
  fmt::print("output {}: {}, error {:.2g}", quote(output.name), output.type, output.error);
  if (output.error > tolerance && output.found != output.expected) {
    fmt::print("; at [{}] it is {:.9g}, and {:.9g} is expected", fmt::join(output.index, ", "),
               output.found, output.expected);
  }
  fmt::print("\n");
}

/// Another engine's outputs say nothing of the nodes, so the reference does not run.
void compare_with_expected(const ModelFlags& model, const CompareFlags& flags) {
  const NamedArrays expected = read_archive(flags.expected);
  const double tolerance =
      flags.tolerance >= 0 ? flags.tolerance : default_tolerance(model.read_graph());
  const LoadedModel loaded = model.load();
  const Plan& plan = loaded.program->plan();
  with_context(flags.expected, [&] { check_expected(expected, plan.outputs); });
  const std::vector<Array> inputs = order_inputs(plan.inputs, flags.inputs.read());
  loaded.program->warm_up(on_host(inputs));
  const std::string& route = loaded.program->route_for(inputs).name;
  const std::vector<Array> found = loaded.program->run(inputs);

  Comparison result;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const std::string& name = plan.outputs[i].name;
    if (!expected.contains(name)) {
      if (!flags.json) fmt::print("output {}: not in the file, so not checked\n", quote(name));
      continue;
    }
    Difference& output = result.outputs.emplace_back(difference(found[i], expected.at(name)));
    output.name = name;
    if (!flags.json) print_against_expected(output, tolerance);
    if (!result.first_divergence && output.error > tolerance) result.first_divergence = output;
    if (!result.first_nan && output.nans > 0) result.first_nan = output;
  }
  if (flags.json) print_json(result, route, tolerance);
  if (result.first_divergence) {
    std::fflush(stdout);
    fail(ErrorCode::invalid_graph,
         "{} differs from {} by more than {:g}; without --expected, compare checks each node",
         quote(result.first_divergence->name), flags.expected, tolerance);
  }
  if (!flags.json)
    fmt::print("the outputs on {} are within {:g} of {}\n", route, tolerance, flags.expected);
}

}  // namespace

void define_compare(CLI::App& command, const ModelFlags& model) {
  const auto flags = std::make_shared<CompareFlags>();
  flags->inputs.add_to(command);
  const CLI::Option* expected =
      command
          .add_option("--expected", flags->expected,
                      "Another engine's outputs for the inputs, to check in place of the reference")
          ->type_name("OUT.npz|OUT.safetensors");
  command
      .add_option(
          "--tolerance", flags->tolerance,
          "The largest difference, as a share of a value's largest magnitude (default: by type)")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--json", flags->json, "Print JSON");
  command.callback([&model, flags, expected] {
    (*expected ? compare_with_expected : run_comparison)(model.given(flags->inputs), *flags);
  });
}

}  // namespace turnout::tools
