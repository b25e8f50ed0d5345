// What `turnout` and `turnout-run` share. It needs no compiler.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/options.h"
#include "base/signature.h"

namespace CLI {
class App;
}

namespace turnout::tools {

/// Adds the flags of all options, or only of those that apply to plans.
void add_option_flags(CLI::App& command, Options& options, bool only_for_plans = false);
void add_option_flag(CLI::App& command, Options& options, std::string_view keyword);

struct InputFlags {
  std::vector<std::string> archives;  // .npz or .safetensors files
  std::vector<std::string> arrays;    // NAME=FILE.npy
  void add_to(CLI::App& command);
  bool empty() const { return archives.empty() && arrays.empty(); }
  NamedArrays read() const;
  /// In the order of `ports`. If none is given, seeded random ones of typical sizes.
  std::vector<Array> read_or_draw(std::span<const Port> ports) const;
};

struct OutputFlags {
  std::string archive;
  bool json = false;
  void add_to(CLI::App& command);
  /// Writes the archive, or without one prints a summary of each array.
  void deliver(std::span<const Port> ports, std::span<const Array> arrays) const;
};

void add_verbose_flag(CLI::App& command);

/// Parses the command line, whose callbacks do the work, and returns the exit status: 0 for done,
/// 1 for refused or failed, 2 for wrong usage.
int run_program(const char* name, const char* description, int argc, char** argv,
                const std::function<void(CLI::App&)>& define);

}  // namespace turnout::tools
