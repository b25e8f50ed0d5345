#include "tools/cli/model.h"

#include <CLI/App.hpp>
#include <charconv>

#include "api/models/targets.h"
#include "planner/measure/tune.h"
#include "planner/selection/user_contracts.h"

namespace turnout::tools {
namespace {

std::optional<int64_t> parse_natural(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number >= 0 ? std::optional(number)
                                                                  : std::nullopt;
}

std::optional<std::pair<std::string, Interval>> parse_dim(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) return std::nullopt;
  const std::string_view range = text.substr(equals + 1);
  const std::size_t dots = range.find("..");
  const std::optional<int64_t> low = parse_natural(range.substr(0, dots));
  const std::optional<int64_t> high =
      dots == std::string_view::npos ? low : parse_natural(range.substr(dots + 2));
  if (!low || !high || *low > *high) return std::nullopt;
  return std::pair(std::string(text.substr(0, equals)), Interval{*low, *high});
}

}  // namespace

void ModelFlags::add_to(CLI::App& command) {
  command.add_option("MODEL", path, "An .onnx file, a text graph (.tir) or a .plan")->required();
  device.add_to(command);
  command.add_option("--dim", dims, "Fixes or bounds a named size of an ONNX model")
      ->type_name("NAME=VALUE|MIN..MAX")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return parse_dim(text) ? "" : "expected NAME=VALUE or NAME=MIN..MAX";
      });
  command.add_option("--contracts", contract_folders, "A folder of further contract files")
      ->type_name("DIR")
      ->allow_extra_args(false);
  command.add_flag("--deterministic", deterministic,
                   "Only kernels whose results repeat bit for bit");
  command.add_option("--precision", precision, "fast also admits kernels as rough as TF32")
      ->type_name("accurate|fast")
      ->check([](const std::string& text) {
        return text == "accurate" || text == "fast" ? "" : "expected accurate or fast";
      });
  command.add_option("--compute", compute, "Does an f32 model's matrix work in this type")
      ->type_name("f16|bf16")
      ->check([](const std::string& text) {
        return text == "f16" || text == "bf16" ? "" : "expected f16 or bf16";
      });
  command.add_flag("--tune", tune,
                   "First time the leading routes and tile shapes, and keep the best");
  command.add_flag("--driver-only", driver_only,
                   "No vendor libraries: CUDA then needs its driver alone");
  add_mmap_flag(command, mmap);
  add_verbose_flag(command);
}

void ModelFlags::add_targets_to(CLI::App& command) {
  command
      .add_option(
          "--target", targets,
          "cpu, cpu:ARCHITECTURE, vulkan or cuda:sm_NN, which need not be present; may be repeated")
      ->allow_extra_args(false)
      ->excludes("--device");
}

ModelFlags ModelFlags::given(const InputFlags& inputs) const {
  ModelFlags flags = *this;
  if (!inputs.empty() && names_onnx(path)) flags.examples = inputs.read();
  return flags;
}

bool ModelFlags::is_plan() const { return names_plan(path); }

LoadOptions ModelFlags::load_options() const {
  LoadOptions result{.device = device.device,
                     .threads = device.threads,
                     .memory_limits = device.memory_limits(),
                     .deterministic = deterministic,
                     .precision = precision};
  result.tune = tune;
  result.mmap = mmap;
  if (!compute.empty()) result.compute = parse_dtype(compute);
  result.examples = examples;
  result.driver_only = driver_only;
  result.contracts.assign(contract_folders.begin(), contract_folders.end());
  for (const std::string& dim : dims) {
    if (const auto parsed = parse_dim(dim))
      result.dims.insert_or_assign(parsed->first, parsed->second);
  }
  return result;
}

Graph ModelFlags::read_graph() const { return turnout::read_graph(path, load_options()); }

CompileOptions ModelFlags::options() const {
  return compile_options(load_options(), read_bindings(contract_folders));
}

std::vector<Destination> ModelFlags::destinations() const {
  std::vector<Destination> found = destinations_for(targets, load_options())[0];
  if (tune) turnout::tune(read_graph(), found, options());
  return found;
}

LoadedModel ModelFlags::load() const {
  if (is_plan() &&
      (!dims.empty() || !contract_folders.empty() || deterministic || precision != "accurate")) {
    fail(ErrorCode::invalid_argument,
         "{}: --dim, --precision, --contracts and --deterministic apply when a plan is compiled",
         path);
  }
  return load_model(path, load_options());
}

BindingTable read_bindings(const std::vector<std::string>& folders) {
  return load_bindings(std::vector<std::filesystem::path>(folders.begin(), folders.end()));
}

}  // namespace turnout::tools
