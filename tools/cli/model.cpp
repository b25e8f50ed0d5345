#include "tools/cli/model.h"

#include <CLI/App.hpp>
#include <charconv>

#include "base/log.h"
#include "executor/plan_file.h"
#include "formats/onnx/import.h"
#include "ir/text.h"
#include "kernels/cache.h"
#include "planner/compile.h"

namespace turnout::tools {
namespace {

bool has_extension(const std::string& path, std::string_view extension) {
  return CLI::detail::to_lower(path).ends_with(extension);
}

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

/// The CPU, and each real GPU through one backend.
std::vector<std::string> automatic_candidates() {
  std::vector<std::string> names = {"cpu"};
  std::set<std::string> served;
  for (const Backend backend : {Backend::cuda, Backend::vulkan}) {
    try {
      for (const DeviceInfo& device : list_devices(backend)) {
        if (!device.software && served.insert(device.description).second)
          names.push_back(device.name);
      }
    } catch (const Error& error) {
      log(LogLevel::info, "no {} device: {}", name_of(backend), error.what());
    }
  }
  return names;
}

std::vector<std::shared_ptr<Device>> open_candidates(const DeviceFlags& flags) {
  std::vector<std::shared_ptr<Device>> devices;
  for (const std::string& name :
       flags.device == "auto" ? automatic_candidates() : CLI::detail::split(flags.device, ',')) {
    devices.push_back(open_device(name, flags.threads));
  }
  return devices;
}

std::vector<Destination> destinations_of(const std::vector<std::shared_ptr<Device>>& devices) {
  std::vector<Destination> destinations;
  for (const auto& device : devices)
    destinations.push_back({device->info().name, device->target()});
  return destinations;
}

Destination parse_target(std::string_view name, int threads) {
  if (name == "vulkan") return {"vulkan", vulkan_target()};
  constexpr std::string_view cuda = "cuda:sm_";
  constexpr int oldest = 50;
  if (const auto number =
          name.starts_with(cuda) ? parse_natural(name.substr(cuda.size())) : std::nullopt;
      number && *number >= oldest && *number < 1000) {
    return {"cuda", cuda_target(static_cast<int>(*number))};
  }
  const Target host = open_device("cpu", threads)->target();
  if (name == "cpu") return {"cpu", host};
  if (name.starts_with("cpu:"))
    return {"cpu", cpu_target(name.substr(4), threads > 0 ? threads : host.limits.units)};
  fail(ErrorCode::invalid_argument,
       "'{}' is not a target; expected cpu, cpu:ARCHITECTURE, vulkan or cuda:sm_NN", name);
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
  add_verbose_flag(command);
}

bool ModelFlags::is_plan() const { return has_extension(path, ".plan"); }

Graph ModelFlags::read_graph() const {
  if (is_plan()) fail(ErrorCode::invalid_argument, "{}: a plan holds no graph", path);
  if (has_extension(path, ".tir")) {
    if (!dims.empty())
      fail(ErrorCode::invalid_argument, "{}: a text graph bounds its own sizes; remove --dim",
           path);
    const Bytes text = Bytes::map_file(path);
    return with_context(path, [&] { return parse_graph(text.text()); });
  }
  ImportOptions import;
  for (const std::string& dim : dims) {
    if (const auto parsed = parse_dim(dim))
      import.dims.insert_or_assign(parsed->first, parsed->second);
  }
  return import_onnx(path, import);
}

CompileOptions ModelFlags::options() const {
  return {read_bindings(contract_folders), deterministic, false, kernels::Cache::default_folder()};
}

std::vector<Destination> ModelFlags::destinations(std::string_view target) const {
  if (target.empty()) return destinations_of(open_candidates(device));
  return {parse_target(target, device.threads)};
}

Loaded ModelFlags::load() const {
  if (is_plan()) {
    if (!dims.empty() || !contract_folders.empty() || deterministic) {
      fail(ErrorCode::invalid_argument,
           "{}: --dim, --contracts and --deterministic apply when a plan is compiled", path);
    }
    const Plan plan = load_plan(path);
    return {std::make_unique<Program>(plan, open_devices_for(plan, device.device, device.threads))};
  }
  Graph graph = read_graph();
  const std::vector<std::shared_ptr<Device>> candidates = open_candidates(device);
  Compilation compilation = compile(std::move(graph), destinations_of(candidates), options());
  std::vector<std::shared_ptr<Device>> devices = {candidates[compilation.destination]};
  if (compilation.plan.devices.size() > 1)
    devices.insert(devices.begin(), open_device("cpu", device.threads));
  return {std::make_unique<Program>(std::move(compilation.plan), std::move(devices)),
          compilation.compiled_kernels};
}

BindingTable read_bindings(const std::vector<std::string>& folders) {
  BindingTable table = BindingTable::built_in();
  for (const std::string& folder : folders) table.add_folder(folder);
  return table;
}

}  // namespace turnout::tools
