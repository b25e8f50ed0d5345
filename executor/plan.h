#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "backends/device.h"
#include "base/signature.h"

namespace turnout {

/// A compiled program as plain data. Its sizes are expressions, so one Plan serves every shape that
/// its inputs allow. Entries refer to each other by position in these lists.
struct Plan {
  /// What the device at the same position must offer. Device 0 is the host.
  struct DeviceNeeds {
    std::string name;
    Backend backend = Backend::cpu;
    std::string architecture;
    std::set<std::string> features;
    int64_t submission_nanoseconds = 0;  // predicted, for each stretch of steps
    int64_t memory_limit = INT64_MAX;    // for constants and working memory
  };

  /// `draws` is the input that executor/draws.h describes.
  enum class Storage : std::uint8_t { input, output, constant, arena, checks, draws };
  static constexpr auto storage_names =
      std::to_array<std::string_view>({"input", "output", "constant", "arena", "checks", "draws"});

  struct Buffer {
    Storage storage = Storage::arena;
    int device = 0;
    Size bytes;
    int source = 0;  // which input, output or constant
  };

  /// Where an arena buffer lies: at the lowest offset that clears all of `above`, which are placed
  /// before it. That holds apart the buffers that are live together, whatever their sizes.
  struct Placement {
    int buffer = 0;
    std::vector<int> above;
  };

  /// Symbols that take the values of a small integer input.
  struct ValueBinding {
    int input = 0;
    Shape symbols;
  };

  /// An index that a kernel checks. It owns one abi::CheckSlot of the `checks` buffer.
  struct Check {
    std::string node;
    Size extent;
  };

  struct Code {
    int device = 0;
    Bytes bytes;
    KernelTraits traits;
  };

  /// The address `value` bytes into `buffer`, or where that is negative the integer `value`.
  struct Argument {
    int buffer = -1;
    Size value;
    bool written = false;
  };

  /// Those from `repeat` on govern the `span` steps that follow them. Their one argument, if any,
  /// is a boolean on the host.
  enum class Kind : std::uint8_t {
    kernel,
    library,
    copy,    // its arguments are the source, the destination and a count of bytes
    repeat,  // runs them `tasks` times
    when,    // runs them if the boolean is true
    unless,
    loop,   // runs them for as long as the boolean is true
    route,  // one of several ways to run the whole plan; with no `tasks` it is not taken
    /// Gives `symbols` the integers in its argument, on the host. It governs no step, but the rest
    /// of its stretch is only made ready once it has run.
    bind,
  };

  static constexpr auto kind_names = std::to_array<std::string_view>(
      {"kernel", "library", "copy", "repeat", "when", "unless", "loop", "route", "bind"});

  struct Step {
    Kind kind = Kind::kernel;
    int device = 0;
    std::string node;      // the user's name for what it computes
    std::string contract;  // the binding that was chosen
    int code = 0;
    std::string function;  // of a library
    /// What that takes besides `arguments`, which are then all buffers.
    std::shared_ptr<const LibraryArguments> call;
    std::vector<Argument> arguments;
    Size tasks = 1;  // with none, the step is skipped
    int group_size = 1;
    Size work;         // arithmetic operations
    Size bytes;        // that it must read and write
    Size nanoseconds;  // predicted
    /// Whether the kernel only copies, and so is skipped where both sides are one buffer.
    bool copies = false;
    /// For a batch, the tasks of each member. `arguments` holds theirs in turn.
    Shape members;
    Shape symbols;
    DType element = DType::i64;  // of the integers that it binds
    int span = 0;
    std::vector<Requirement> requirements;  // of the steps that it governs, if they run

    bool governs() const { return kind >= Kind::repeat; }
    bool launches() const { return kind <= Kind::library; }
  };

  /// An output that may take over the buffer of an input, if the caller gives that up.
  struct Donation {
    int input = 0;
    int output = 0;
  };

  std::vector<DeviceNeeds> devices;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<ValueBinding> value_bindings;
  std::vector<Donation> donations;
  std::vector<Requirement> requirements;
  std::vector<Check> checks;
  std::vector<Bytes> constants;
  std::vector<Code> code;
  std::vector<Buffer> buffers;
  std::vector<Placement> placements;
  std::vector<Step> steps;
  /// By route, the graph that it was made from, for the tools alone. See planner/plan/outline.h.
  std::vector<Bytes> outlines;
  bool deterministic = false;  // whether the choice of a route must not depend on timings
};

/// Checks `inputs` against the plan, and returns the values that they give to its symbols. Those
/// that only a run determines are typical.
SymbolValues bind_symbols(const Plan& plan, std::span<const Array> inputs);

/// `symbols`, with a typical value for each that a step binds.
SymbolValues with_guesses(const Plan& plan, SymbolValues symbols);

/// For an input that is made up to measure with.
Extents typical_extents(const Shape& shape);

/// A typical value for each symbol.
SymbolValues typical_symbols(const Plan& plan);

struct ArenaLayout {
  std::vector<int64_t> offsets;  // by buffer
  std::vector<int64_t> bytes;    // by device
};

/// Leaves out the buffers that `used` marks false, if it is given. With `block_bytes` for each
/// device, no buffer that fits a block of that size lies across two.
ArenaLayout lay_out_arenas(const Plan& plan, const SymbolValues& symbols,
                           const std::vector<bool>& used = {},
                           std::span<const int64_t> block_bytes = {});

/// Throws unless every reference in `plan` is sound, and no two buffers that are live at the same
/// time can overlap. It shares no logic with the memory planner.
void validate(const Plan& plan);

/// The contract of a step that launches, and otherwise its kind.
std::string_view label_of(const Plan::Step& step);

/// A line for each step.
std::string summarize(const Plan& plan);

}  // namespace turnout
