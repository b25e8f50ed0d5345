#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/bytes.h"
#include "base/dtype.h"
#include "base/size.h"

namespace turnout {

/// How a kernel needs an operand to lie in memory.
enum class Layout : std::uint8_t {
  any,            // any chain of views
  strided,        // one stride an axis, which may be zero or negative
  contiguous,     // row-major without gaps
  panels,         // the last axis cut into panels as wide as the kernel's tile, each contiguous
  columns,        // the last axis outermost: panels of width one
  matrices,       // contiguous, or so once its last two axes are exchanged
  interleaved,    // panels in which the steps of one dot-product instruction lie side by side
  joined_groups,  // the first axis next to the last
};

std::string_view name_of(Layout layout);

/// What is known of one node on one device, under the names that docs/reference/contracts.md lists.
/// The formulas of contracts are written in these names.
using Facts = std::map<std::string, Size, std::less<>>;

/// A comparison of two formulas, as in `groups == 1`.
struct Condition {
  std::string text;
  Size slack;  // holds where this is not negative
};

/// A kernel that a contract brings with it, and how to launch it. See docs/reference/contracts.md.
struct UserKernel {
  struct Argument {
    enum class Kind : std::uint8_t { input, output, scratch, formula };
    Kind kind;
    Size value;  // which input, or the formula
  };

  std::filesystem::path file;
  Bytes content;  // CUDA source, SPIR-V or a shared library
  std::vector<Argument> arguments;
  Size tasks;
  int group_size = 1;
  Size scratch_bytes;
};

/// What one kernel promises. docs/reference/contracts.md describes the file that it is read from.
struct Contract {
  std::string name;
  std::string operation;
  Backend backend = Backend::cpu;
  std::string entry;  // a generator, or the name of the user's function
  std::optional<UserKernel> user_kernel;
  std::vector<std::vector<DType>> types;
  std::vector<Condition> conditions;
  std::vector<Layout> layouts;  // one an operand; the last one serves any further operands
  bool fuses_epilogue = true;
  /// Whether a result may lie in the buffer of an operand that is read only at the same index.
  bool in_place = false;

  Size operations;
  Size bytes;
  bool on_matrix_units = false;
  double efficiency = 1;  // the share of that unit's rate that the kernel reaches
  double launches = 1;

  double error_ulps = 0;
  bool repeatable = false;

  std::string source;                             // the file, for messages
  std::map<std::string, int, std::less<>> lines;  // of its fields there

  /// Where `field` was written, as in `mine.toml:7: kernel 'mine': cost.bytes`.
  std::string place_of(std::string_view field) const;
  Layout layout(std::size_t operand) const {
    return layouts[std::min(operand, layouts.size() - 1)];
  }
  /// The first condition that does not hold for every size that `facts` allow.
  std::optional<std::string> unmet_condition(const Facts& facts) const;
};

Size evaluate_formula(const Size& formula, const Facts& facts);

/// The contracts in one TOML file. `source` is its path, beside which users' kernels are found.
std::vector<Contract> parse_contracts(std::string_view text, const std::string& source);

}  // namespace turnout
