// What a user may choose about a compilation. The keywords of Python and the flags of the commands
// are made from the table below.
#pragma once

#include <filesystem>
#include <optional>
#include <tuple>

#include "base/array.h"

namespace turnout {

/// The bounds on a kernel's error, in ulps, that a precision stands for.
constexpr double accurate_ulps = 64;
constexpr double fast_ulps = 131072;

struct Options {
  /// `cpu`, `vulkan[:N]`, `cuda[:N]`, a comma list of those that it may use, or `auto`.
  std::string device = "auto";
  /// For the CPU; 0 is one for each core.
  int threads = 0;
  /// Bounds for the named sizes of an ONNX model. Equal bounds fix a size.
  std::map<std::string, Interval> dims;
  /// By device, the most bytes of weights and working memory.
  std::map<std::string, int64_t> memory_limits;
  /// Admits only kernels whose results repeat bit for bit.
  bool deterministic = false;
  /// `accurate`, or `fast`, which also admits kernels as rough as TF32.
  std::string precision = "accurate";
  /// In place of `precision`: the most error that a kernel's contract may state, in ulps.
  std::optional<double> max_ulps;
  /// Folders of further contract files, which may bring kernels of their own.
  std::vector<std::filesystem::path> contracts;
  /// First times the leading routes and their schedules, for this and all later compilations.
  bool tune = false;
  /// Leaves out the vendor libraries, so that CUDA needs its driver alone.
  bool driver_only = false;
  /// Inputs like those that an ONNX model will get. They settle only what cannot stay open, such as
  /// axes that are an input. Without them, `load` leaves such a model to its first run.
  std::optional<NamedArrays> examples;
  /// By input, the output that is its next value. A session keeps these on one device, and updates
  /// them in place.
  std::map<std::string, std::string> state;
  /// `f16` or `bf16`: the f32 operands of products, convolutions and attention are rounded to it.
  /// Sums, norms, inputs and outputs stay f32.
  std::optional<DType> compute;
  /// Maps the model's files instead of reading them. They must then not be written to or truncated
  /// while the model lives.
  bool mmap = false;
  /// About how long `tune` may take for each device.
  int tune_seconds = 60;

  /// What `precision` or `max_ulps` allows. Throws if they make no sense.
  double error_bound() const;
};

/// What takes an option, besides the compilation of a model.
enum OptionUse : std::uint8_t { stored_plans = 1, lazy_work = 2 };

template <typename Type>
struct Option {
  Type Options::* field;
  std::string_view keyword;
  std::string_view flag;  // with its value, if any; empty for an option that no command takes
  std::string_view help;
  int uses = 0;

  constexpr bool applies_to(OptionUse use) const { return (uses & use) != 0; }
};

constexpr std::tuple all_options{
    Option{&Options::device, "device", "--device D",
           "auto, cpu, vulkan[:N] or cuda[:N]; a comma list allows several",
           stored_plans | lazy_work},
    Option{&Options::threads, "threads", "--threads N", "CPU threads (default: all)", stored_plans},
    Option{&Options::memory_limits, "memory_limit", "--memory-limit DEVICE=SIZE",
           "The most weights and working memory on a device", stored_plans},
    Option{&Options::dims, "dims", "--dim NAME=VALUE|MIN..MAX",
           "Fixes or bounds a named size of an ONNX model"},
    Option{&Options::contracts, "contracts", "--contracts DIR",
           "A folder of further contract files", lazy_work},
    Option{&Options::deterministic, "deterministic", "--deterministic",
           "Only kernels whose results repeat bit for bit", lazy_work},
    Option{&Options::precision, "precision", "--precision accurate|fast",
           "fast also admits kernels as rough as TF32", lazy_work},
    Option{&Options::max_ulps, "max_ulps", "",
           "In place of a precision, the most error that a kernel may have", lazy_work},
    Option{&Options::compute, "compute", "--compute f16|bf16",
           "Does an f32 model's matrix work in this type", lazy_work},
    Option{&Options::tune, "tune", "--tune",
           "First time the leading routes and schedules, and keep the best", lazy_work},
    Option{&Options::tune_seconds, "tune_seconds", "--tune-seconds N",
           "About how long tuning may take (default: 60)"},
    Option{&Options::driver_only, "driver_only", "--driver-only",
           "No vendor libraries: CUDA then needs its driver alone", lazy_work},
    Option{&Options::state, "state", "",
           "By input, the output that is its next value in a session"},
    Option{&Options::examples, "examples", "",
           "Inputs that settle what an ONNX model cannot leave open", stored_plans},
    Option{&Options::mmap, "mmap", "--mmap",
           "Map the model's files instead of reading them; they must not change meanwhile",
           stored_plans},
};

template <typename Visit>
void for_each_option(const Visit& visit) {
  std::apply([&](const auto&... option) { (visit(option), ...); }, all_options);
}

/// Throws if `options` asks for anything that the plan at `path` has settled already.
void expect_none_for_compiling(const Options& options, const std::filesystem::path& path);

}  // namespace turnout
