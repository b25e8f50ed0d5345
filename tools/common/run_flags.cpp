#include "tools/common/run_flags.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/settings.h"
#include "base/suggest.h"
#include "executor/plan.h"
#include "formats/arrays/archive.h"
#include "tools/common/json.h"

namespace turnout::tools {
namespace {

/// Elements are JSON numbers, which keep every digit of an integer.
struct Summary {
  Json low = INFINITY, high = -INFINITY;
  double mean = 0;
  int64_t nans = 0;
  std::vector<Json> first;

  explicit Summary(const Array& array) {
    if (is_unsigned(array.dtype())) {
      add(array, [&](int64_t i) { return static_cast<uint64_t>(array.integer(i)); });
    } else if (is_signed(array.dtype())) {
      add(array, [&](int64_t i) { return array.integer(i); });
    } else {
      add(array, [&](int64_t i) { return array.real(i); });
    }
  }

 private:
  template <typename Read>
  void add(const Array& array, Read element) {
    std::optional<std::pair<decltype(element(0)), decltype(element(0))>> range;
    const int64_t count = array.size();
    for (int64_t i = 0; i < count; ++i) {
      const auto value = element(i);
      if (i < 6) first.emplace_back(value);
      mean += static_cast<double>(value) / static_cast<double>(count);
      if (std::isnan(value)) {
        ++nans;
      } else if (range) {
        range = {std::min(range->first, value), std::max(range->second, value)};
      } else {
        range = {value, value};
      }
    }
    if (range) std::tie(low, high) = *range;
  }
};

std::string text_of(const Json& number) {
  return number.is_number_float() ? fmt::format("{:.6g}", number.get<double>()) : number.dump();
}

// Each `read_value` puts one value of a flag into its field, or says what it expected. `form` is
// how the help shows the value.
using Expected = std::optional<std::string>;

std::optional<int64_t> parse_natural(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number >= 0 ? std::optional(number)
                                                                  : std::nullopt;
}

Expected read_value(std::string& field, const std::string& text, const std::string& form) {
  const std::vector<std::string> choices = CLI::detail::split(form, '|');
  if (choices.size() > 1 && std::ranges::count(choices, text) == 0)
    return fmt::format("{}", fmt::join(choices, " or "));
  field = text;
  return {};
}

Expected read_value(int& field, const std::string& text, const std::string& /*form*/) {
  constexpr int64_t most = 1 << 16;
  const int64_t count = parse_natural(text).value_or(0);
  if (count < 1 || count > most) return fmt::format("a number from 1 to {}", most);
  field = static_cast<int>(count);
  return {};
}

Expected read_value(std::optional<DType>& field, const std::string& text, const std::string& form) {
  std::string name;
  if (Expected expected = read_value(name, text, form)) return expected;
  field = parse_dtype(name);
  return {};
}

Expected read_value(std::vector<std::filesystem::path>& field, const std::string& text,
                    const std::string& /*form*/) {
  field.emplace_back(text);
  return {};
}

Expected read_value(std::map<std::string, int64_t>& field, const std::string& text,
                    const std::string& form) {
  const std::size_t equals = text.find('=');
  const std::optional<int64_t> bytes = parse_byte_count(text.substr(equals + 1));
  if (equals == std::string::npos || !bytes) return form + ", as in cuda=512M";
  field[text.substr(0, equals)] = *bytes;
  return {};
}

Expected read_value(std::map<std::string, Interval>& field, const std::string& text,
                    const std::string& /*form*/) {
  const std::size_t equals = text.rfind('=');
  const std::string range = text.substr(equals + 1);
  const std::size_t dots = range.find("..");
  const std::optional<int64_t> low = parse_natural(range.substr(0, dots));
  const std::optional<int64_t> high =
      dots == std::string::npos ? low : parse_natural(range.substr(dots + 2));
  if (equals == std::string::npos || !low || !high || *low > *high)
    return "NAME=VALUE or NAME=MIN..MAX";
  field[text.substr(0, equals)] = {*low, *high};
  return {};
}

template <typename Type>
void add_flag(CLI::App& command, Options& options, const Option<Type>& option) {
  if (option.flag.empty()) return;
  const std::vector<std::string> words = CLI::detail::split(std::string(option.flag), ' ');
  Type& field = options.*option.field;
  if constexpr (std::is_same_v<Type, bool>) {
    command.add_flag(words[0], field, std::string(option.help));
  } else if constexpr (requires { read_value(field, words[0], words[1]); }) {
    const auto read_all = [&field, words](const std::vector<std::string>& values) {
      for (const std::string& value : values) {
        if (const Expected expected = read_value(field, value, words[1]))
          throw CLI::ValidationError(words[0], "expected " + *expected);
      }
      return true;
    };
    CLI::Option& added =
        *command.add_option(words[0], read_all, std::string(option.help))->type_name(words[1]);
    if constexpr (std::ranges::range<Type> && !std::is_same_v<Type, std::string>) added.take_all();
  } else {
    fail(ErrorCode::internal, "no value of {} can be read", words[0]);
  }
}

/// The parser's complaint, with the name that the user may have meant.
std::string complaint(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands()[0];
  const std::vector<std::string> unknown = app.remaining(true);
  std::vector<std::string> known;
  if (!unknown.empty() && unknown[0].starts_with('-')) {
    for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
    const std::string flag = unknown[0].substr(0, unknown[0].find('='));
    return fmt::format("there is no flag {}{}", flag, did_you_mean(flag, known));
  }
  for (const CLI::App* offered : command.get_subcommands({})) known.push_back(offered->get_name());
  if (!unknown.empty() && !known.empty())
    return fmt::format("'{}' is not a command{}", unknown[0], did_you_mean(unknown[0], known));
  // A value that is not among the choices is reported as `--flag: value not in {a,b}`.
  std::string message = error.what();
  const std::size_t value = message.find(": ");
  const std::size_t choices = message.rfind(" not in {");
  if (value > choices || choices == std::string::npos) return message;
  const std::size_t first = message.find('{', choices) + 1;
  return message +
         did_you_mean(message.substr(value + 2, choices - value - 2),
                      CLI::detail::split(message.substr(first, message.size() - first - 1), ','));
}

int report(std::string message, int status) {
  std::ranges::replace_if(message, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  fmt::print(stderr, "turnout: error: {}\n", message);
  return status;
}

}  // namespace

void add_option_flags(CLI::App& command, Options& options, bool only_for_plans) {
  for_each_option([&](const auto& option) {
    if (option.applies_to(stored_plans) || !only_for_plans) add_flag(command, options, option);
  });
}

void add_option_flag(CLI::App& command, Options& options, std::string_view keyword) {
  for_each_option([&](const auto& option) {
    if (option.keyword == keyword) add_flag(command, options, option);
  });
}

void InputFlags::add_to(CLI::App& command) {
  command.add_option("--inputs", archives, "Arrays under the model's input names")
      ->type_name("IN.npz|IN.safetensors")
      ->allow_extra_args(false);
  command.add_option("--input", arrays, "One input")
      ->type_name("NAME=FILE.npy|.pb")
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
    add(entry.substr(0, equals), read_array(entry.substr(equals + 1)));
  }
  return all;
}

std::vector<Array> InputFlags::read_or_draw(std::span<const Port> ports) const {
  if (!empty()) return order_inputs(ports, read());
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): runs must be comparable
  std::normal_distribution<double> normal;
  std::vector<Array> drawn;
  for (const auto& [name, type] : ports) {
    Array& array = drawn.emplace_back(type.dtype, typical_extents(type.shape));
    // Integers are 0 or 1, which are valid as indices and as masks.
    for (int64_t i = 0, count = array.size(); i < count; ++i)
      array.set_real(
          i, is_inexact(type.dtype) ? normal(generator) : static_cast<double>(generator() % 2));
  }
  return drawn;
}

void OutputFlags::add_to(CLI::App& command) {
  command.add_option("--output", archive, "Where to write the outputs (default: print a summary)")
      ->type_name("OUT.npz|OUT.safetensors|OUT.npy");
  command.add_flag("--json", json, "Print the summary as JSON");
}

void OutputFlags::deliver(std::span<const Port> ports, std::span<const Array> arrays) const {
  NamedArrays named;
  Json summaries = Json::object();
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
      std::vector<std::string> first;
      for (const Json& number : s.first) first.push_back(text_of(number));
      fmt::print("{}: {}  min {}  max {}  mean {:.6g}{}  [{}{}]\n", ports[i].name,
                 to_string(array.type()), text_of(s.low), text_of(s.high), s.mean,
                 s.nans == 0 ? "" : fmt::format("  {} NaN", s.nans), fmt::join(first, ", "),
                 array.size() > std::ssize(s.first) ? ", ..." : "");
    }
  }
  SourceGuard::release_arrays();  // the outputs of one run may become the inputs of the next
  if (!archive.empty()) write_archive(archive, named);
  if (json) fmt::print("{}\n", to_text(summaries));
}

void add_verbose_flag(CLI::App& command) {
  command.add_flag_function(
      "-v,--verbose",
      [](int64_t count) {
        set_log_level(count > 1 ? LogLevel::debug : LogLevel::info);
        Progress::enable(false);
      },
      "Log each stage; twice, also each pass and each choice of kernel");
}

int run_program(const char* name, const char* description, int argc, char** argv,
                const std::function<void(CLI::App&)>& define) {
  try {
    const SourceGuard guard;
    CLI::App app(description, name);
    app.set_version_flag("--version", TURNOUT_VERSION);
    define(app);
    Progress::enable(isatty(STDERR_FILENO) != 0);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    } catch (const CLI::ParseError& error) {
      return report(fmt::format("{} (see {} --help)", complaint(app, error), name), 2);
    }
    return std::fflush(stdout) == 0 ? 0 : report("cannot write to standard output", 1);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}

}  // namespace turnout::tools
