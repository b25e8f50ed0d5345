#include "tools/common/run_flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include <charconv>
#include "base/error.h"
#include "base/log.h"
#include "formats/arrays/archive.h"
#include "formats/arrays/npy.h"

namespace turnout::tools {
namespace {

struct Summary {
  double low = INFINITY, high = -INFINITY, mean = 0;
  int64_t nans = 0;
  std::vector<double> first;

  explicit Summary(const Array& array) {
    const int64_t count = array.size();
    for (int64_t i = 0; i < count; ++i) {
      const double value = array.real(i);
      if (i < 6) first.push_back(value);
      nans += std::isnan(value) ? 1 : 0;
      low = std::fmin(low, value);
      high = std::fmax(high, value);
      mean += value / static_cast<double>(count);
    }
  }
};

/// As in `cuda=512M`. K, M, G and T count in 1024s, with or without a B or iB after them.
std::optional<std::pair<std::string, int64_t>> parse_limit(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) return std::nullopt;
  double amount = 0;
  const auto [rest, error] =
      std::from_chars(text.data() + equals + 1, text.data() + text.size(), amount);
  std::string unit = CLI::detail::to_lower(CLI::detail::trim_copy(rest));
  if (const std::size_t power =
          unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
      power != std::string::npos) {
    amount = std::ldexp(amount, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.ends_with("ib") ? 2 : 1);
  }
  if (error != std::errc() || !(unit.empty() || unit == "b") || !(amount >= 0 && amount < 0x1p62))
    return std::nullopt;
  return std::pair(text.substr(0, equals), static_cast<int64_t>(amount));
}

int report(std::string message, int status) {
  std::ranges::replace_if(message, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  fmt::print(stderr, "turnout: error: {}\n", message);
  return status;
}

}  // namespace

void DeviceFlags::add_to(CLI::App& command) {
  command.add_option("--device", device,
                     "auto, cpu, vulkan[:N] or cuda[:N]; a comma list allows several");
  command.add_option("--threads", threads, "CPU threads (default: all)")
      ->check(CLI::Range(1, 1 << 16));
  command.add_option("--memory-limit", limits, "The most weights and working memory on a device")
      ->type_name("DEVICE=SIZE")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return parse_limit(text) ? "" : "expected DEVICE=SIZE, as in cuda=512M";
      });
}

std::map<std::string, int64_t> DeviceFlags::memory_limits() const {
  std::map<std::string, int64_t> bytes;
  for (const std::string& limit : limits) {
    if (const auto parsed = parse_limit(limit)) bytes[parsed->first] = parsed->second;
  }
  return bytes;
}

void InputFlags::add_to(CLI::App& command) {
  command.add_option("--inputs", archives, "Arrays under the model's input names")
      ->type_name("IN.npz|IN.safetensors")
      ->allow_extra_args(false);
  command.add_option("--input", arrays, "One input")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return text.find('=') == std::string::npos ? "expected NAME=FILE.npy" : "";
      });
}

NamedArrays InputFlags::read() const {
  NamedArrays all;
  const auto add = [&](const std::string& name, const Array& array) {
    if (!all.emplace(name, array).second)
      fail(ErrorCode::invalid_argument, "input '{}' is given twice", name);
  };
  for (const std::string& archive : archives) {
    for (const auto& [name, array] : read_archive(archive)) add(name, array);
  }
  for (const std::string& entry : arrays) {
    const std::size_t equals = entry.find('=');
    add(entry.substr(0, equals), read_npy(entry.substr(equals + 1)));
  }
  return all;
}

void OutputFlags::add_to(CLI::App& command) {
  command.add_option("--output", archive, "Where to write the outputs (default: print a summary)")
      ->type_name("OUT.npz|OUT.safetensors");
  command.add_flag("--json", json, "Print the summary as JSON");
}

void OutputFlags::deliver(std::span<const Port> ports, std::span<const Array> arrays) const {
  NamedArrays named;
  nlohmann::ordered_json summaries = nlohmann::ordered_json::object();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Array& array = named[ports[i].name] = arrays[i];
    if (!archive.empty() && !json) continue;
    const Summary s(array);
    if (json) {
      summaries[ports[i].name] = {{"type", info(array.dtype()).name},
                                  {"shape", array.extents()},
                                  {"min", s.low},
                                  {"max", s.high},
                                  {"mean", s.mean},
                                  {"nans", s.nans},
                                  {"first", s.first}};
    } else if (s.first.empty()) {
      fmt::print("{}: {}\n", ports[i].name, to_string(array.type()));
    } else {
      fmt::print("{}: {}  min {:.6g}  max {:.6g}  mean {:.6g}{}  [{:.6g}{}]\n", ports[i].name,
                 to_string(array.type()), s.low, s.high, s.mean,
                 s.nans == 0 ? "" : fmt::format("  {} NaN", s.nans), fmt::join(s.first, ", "),
                 array.size() > std::ssize(s.first) ? ", ..." : "");
    }
  }
  if (!archive.empty()) write_archive(archive, named);
  if (json)
    fmt::print("{}\n", summaries.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

void add_verbose_flag(CLI::App& command) {
  command.add_flag_function(
      "-v,--verbose",
      [](int64_t count) { set_log_level(count > 1 ? LogLevel::debug : LogLevel::info); },
      "Log each stage; twice, also each pass and each choice of kernel");
}

int run_program(const char* name, const char* description, int argc, char** argv,
                const std::function<void(CLI::App&)>& define) {
  try {
    CLI::App app(description, name);
    app.set_version_flag("--version", TURNOUT_VERSION);
    define(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    }
    return std::fflush(stdout) == 0 ? 0 : report("cannot write to standard output", 1);
  } catch (const CLI::Error& error) {
    return report(fmt::format("{} (see {} --help)", error.what(), name), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}

}  // namespace turnout::tools
