#include "tools/inspect/dump.h"

#include <CLI/CLI.hpp>
#include <filesystem>

#include "base/writing.h"
#include "executor/route.h"
#include "tools/inspect/description.h"
#include "tools/inspect/escape.h"
#include "tools/inspect/graph_text.h"
#include "tools/inspect/listing.h"
#include "tools/inspect/page.h"

namespace turnout::tools {
namespace {

constexpr const char* examples = R"(Examples:
  turnout dump model.onnx --format html -o model.html    a page to explore
  turnout dump model.onnx --profile -o model.html        with a timeline and a roofline
  turnout dump model.onnx --after simplify               the graph after one pass
  turnout dump model.onnx --after all -o stages          a file for each stage, which runs
  turnout dump model.plan --format dot | dot -Tsvg > model.svg
  turnout dump model.onnx --target cuda:sm_90 --kernel /fc/Gemm    the PTX of one node)";

struct DumpFlags {
  std::string after = "route";
  std::string format;
  std::string kernel;
  std::string file;
  bool profile = false;
  InputFlags inputs;

  bool all() const { return after == "all"; }
  std::string extension() const {
    return CLI::detail::to_lower(std::filesystem::path(file).extension());
  }
  bool wants_binary() const {
    return extension() == ".spv" || extension() == ".o" || extension() == ".bin";
  }
};

/// The one that the file's name or another flag implies.
std::string default_format(const DumpFlags& flags) {
  static const std::map<std::string, std::string> formats = {{".json", "json"}, {".dot", "dot"},
                                                             {".html", "html"}, {".mlir", "mlir"},
                                                             {".s", "asm"},     {".ptx", "asm"}};
  if (const auto found = formats.find(flags.extension()); found != formats.end())
    return found->second;
  if (flags.profile) return "html";
  return flags.wants_binary() || !flags.kernel.empty() ? "asm" : "text";
}

void check(const DumpFlags& flags) {
  const bool shows_kernels = flags.format == "mlir" || flags.format == "asm";
  if ((shows_kernels || flags.format == "plan") && flags.after != "route")
    fail(ErrorCode::invalid_argument, "the {} format exists only after routing", flags.format);
  if (!flags.kernel.empty() && !shows_kernels)
    fail(ErrorCode::invalid_argument, "--kernel goes with --format asm or mlir");
  if (flags.profile && flags.format != "html")
    fail(ErrorCode::invalid_argument, "--profile goes with --format html");
  if ((flags.profile || !flags.inputs.empty()) && flags.after != "route" && !flags.all())
    fail(ErrorCode::invalid_argument, "--profile and inputs apply only after routing");
}

void deliver(const DumpFlags& flags, std::string_view text) {
  if (flags.file.empty()) {
    fmt::print("{}", text);
  } else {
    write_file(flags.file, text);
  }
}

void dump_graphs(const Inspection& inspection, const DumpFlags& flags) {
  const bool is_dot = flags.format == "dot";
  const auto render = [&](const Stage& stage) {
    return is_dot ? dot_of(stage)
                  : text_of(stage, !flags.file.empty());  // a terminal has no use for weights
  };
  if (!flags.all()) {
    deliver(flags, render(inspection.stages.back()));
    return;
  }
  const std::filesystem::path folder = flags.file;
  if (std::error_code error;
      !folder.empty() && !std::filesystem::create_directories(folder, error) && error)
    fail(ErrorCode::io, "cannot make the folder '{}': {}", flags.file, error.message());
  int number = 0;
  for (const Stage& stage : inspection.stages) {
    if (folder.empty()) {
      fmt::print("{} after {}\n{}\n", is_dot ? "//" : "#", stage.name, render(stage));
    } else {
      write_file(folder / fmt::format("{:02}-{}.{}", number++, stage.name, is_dot ? "dot" : "tir"),
                 render(stage));
    }
  }
}

std::string json_of(const Inspection& inspection, bool all) {
  Json stages = Json::array();
  for (const Stage& stage : std::span(inspection.stages).last(all ? inspection.stages.size() : 1))
    stages.push_back(describe_stage(inspection, stage));
  Json document = {{"model", inspection.title},
                   {"vanished", describe_fates(inspection.stages.back().lineage)}};
  if (inspection.has_plan()) document["plan"] = describe_plan(inspection);
  if (all) {
    document["stages"] = std::move(stages);
  } else {
    document["stage"] = stages[0]["name"];
    document["outputs"] = std::move(stages[0]["outputs"]);
    document["nodes"] = std::move(stages[0]["nodes"]);
  }
  return to_text(document) + '\n';
}

std::string kernels_of(const Inspection& inspection, const DumpFlags& flags) {
  const std::set<int> kernels = find_kernels(inspection, flags.kernel);
  if (flags.format == "mlir") return mlir_of(inspection, kernels);
  if (!flags.wants_binary()) return assembly_of(inspection, kernels);
  if (kernels.size() != 1) {
    fail(ErrorCode::invalid_argument, "a binary holds one kernel; give --kernel one of [{}]",
         fmt::join(kernels, ", "));
  }
  const int kernel = *kernels.begin();
  const Target& target = inspection.targets[inspection.plan.code[kernel].device];
  if (flags.extension() != ".bin" &&
      target.descriptor().code !=
          (flags.extension() == ".o" ? CodeFormat::object : CodeFormat::spirv)) {
    fail(ErrorCode::invalid_argument, "kernel {} is for {}, and so makes no {} file", kernel,
         target.architecture, flags.extension());
  }
  return code_of(inspection, kernel);
}

std::string steps_of(Plan plan) {
  for (Plan::Step& step : plan.steps) step.node = printable(step.node);
  return summarize(plan);
}

/// The page then shows the route and the sizes that were measured.
Profile measure(const ModelFlags& model, const InputFlags& inputs, Inspection& inspection) {
  Profile profile = profile_model(model, inputs);
  inspection.predict_at(profile.sizes);
  const std::vector<Route> routes = routes_of(inspection.plan);
  for (std::size_t i = 0; i < routes.size(); ++i) {
    if (routes[i].name == profile.route && routes[inspection.route].name != profile.route)
      inspection.take_route(i);
  }
  return profile;
}

void dump(const ModelFlags& named, DumpFlags flags) {
  const ModelFlags model = named.given(flags.inputs);
  if (flags.format.empty()) flags.format = default_format(flags);
  check(flags);
  Inspection inspection = inspect(model, flags.inputs, flags.all() ? "route" : flags.after);
  if (flags.format == "text" || flags.format == "dot") {
    dump_graphs(inspection, flags);
  } else if (flags.format == "json") {
    deliver(flags, json_of(inspection, flags.all()));
  } else if (flags.format == "plan") {
    deliver(flags, steps_of(inspection.plan));
  } else if (flags.format == "html") {
    std::optional<Profile> profile;
    if (flags.profile) profile = measure(model, flags.inputs, inspection);
    deliver(flags, page_of(model, inspection, profile));
  } else {
    deliver(flags, kernels_of(inspection, flags));
  }
}

}  // namespace

void define_dump(CLI::App& command, const ModelFlags& model) {
  const auto flags = std::make_shared<DumpFlags>();
  std::vector<std::string> stages = stage_names();
  stages.emplace_back("all");
  command
      .add_option("--after", flags->after,
                  "The last stage to run (default: route), or each in turn")
      ->check(CLI::IsMember(stages));
  command
      .add_option("--format", flags->format,
                  "The graph, its kernels (mlir, asm) or its steps (plan); by default as -o "
                  "suggests, or text")
      ->check(CLI::IsMember({"text", "json", "dot", "html", "mlir", "asm", "plan"}));
  command
      .add_option("--kernel", flags->kernel,
                  "Only the kernel of this node or contract, or with this number")
      ->type_name("NAME|NUMBER");
  command
      .add_option(
          "-o,--output", flags->file,
          "Write to a file, where text has its weights and runs; .spv and .o get a kernel's binary")
      ->type_name("FILE");
  command
      .add_flag("--profile", flags->profile,
                "Run the model, and add a timeline and a roofline to the page")
      ->excludes("--target");
  flags->inputs.add_to(command);
  command.footer(examples);
  command.callback([&model, flags] { dump(model, *flags); });
}

}  // namespace turnout::tools
