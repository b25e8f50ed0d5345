#pragma once

#include <string>
#include <vector>

#include "backends/device.h"
#include "ir/graph.h"

namespace turnout::kernels {

/// A right operand that is cut along its last axis, with each piece contiguous.
struct Panels {
  int64_t width = 0;     // 0 where the operand is not packed
  int64_t together = 1;  // steps of the depth that lie side by side
  auto operator<=>(const Panels&) const = default;
};

/// Where the elements of a contraction's operand lie in its buffer.
struct OperandLayout {
  Shape strides;
  Size offset;
  Size extent;        // the elements in the buffer
  int64_t panel = 0;  // if not 0, the operand is packed in panels this wide and has no strides
  int64_t together = 1;
};

/// A fused group to generate code for.
struct Request {
  const Graph& body;
  /// Of the first two inputs, where the body has a contraction. All other inputs are dense.
  std::vector<OperandLayout> layouts;
  const Target& target;
  /// Asks for GPU kernels that read their arguments from a table, as abi.h describes.
  bool batched = false;
  /// The text of a schedule to take where it is a candidate, in place of the best estimate.
  std::string schedule;
  /// Asks a GPU without `wide_index` for 64-bit addresses, with all counting still in 32 bits.
  bool has_far_addresses = false;
  /// Asks a loop nest to take its sizes as arguments, so that many groups share its kernel.
  bool passes_sizes = false;
  bool lists_candidates = false;
};

/// A buffer of the routine, or where `buffer` is `none` the integer `value`. An input begins
/// `value` bytes in. Buffers from 0 on are the inputs of the body, then its outputs.
struct Argument {
  static constexpr int none = -1;
  static constexpr int scratch = -2;
  static constexpr int checks = -3;

  int buffer = none;
  Size value;
  bool operator==(const Argument&) const = default;
};

struct Launch {
  CommandKind kind = CommandKind::kernel;
  std::string source;  // MLIR, or the name of a library
  std::vector<Argument> arguments;
  Size tasks = 1;
  int group_size = 1;
  Size work;
  bool copies = false;  // whether it only copies the one buffer that it reads
  /// Whether the launches from here on run instead of the earlier ones, for other sizes.
  bool is_alternative = false;
  KernelTraits traits;
  std::shared_ptr<const LibraryArguments> call;  // of a library, whose `arguments` are its buffers
  std::set<std::string> features;                // the extensions of a CPU that it uses
};

struct IndexCheck {
  std::string node;
  Size extent;
};

/// The launches that compute one fused group.
struct Routine {
  std::vector<Launch> launches;
  Size scratch_bytes;
  std::vector<IndexCheck> checks;
  std::vector<Requirement> requirements;
  std::set<std::string> features;  // that the device must have
  /// As text: those that its launches have, and if asked for, all valid ones in the order of their
  /// estimates.
  std::vector<std::string> schedules, candidates;

  void note_schedule(std::string text);
};

/// Adds to `routine` the launches of `few` for runs in which `count` is at most `most`, and those
/// of `many` for the others. Each is only called if it may be needed.
void add_by_size(Routine& routine, const Size& count, int64_t most,
                 const std::function<void()>& few, const std::function<void()>& many);

/// Runs the generator that a contract names as its `entry`.
Routine generate(std::string_view entry, const Request& request);

/// The width of the panels in which kernels for `target` read a right operand of this type.
int64_t panel_width(const Target& target, const TensorType& right);

/// How many steps of the depth one instruction of `target` takes, for operands of these types.
int dot_steps(const Target& target, DType left, DType right);
/// Whether that instruction is the processor's own for u8 by i8.
bool multiplies_bytes(const Target& target);

/// The rows up to which a GPU multiplies by each column on its own, instead of in tiles.
constexpr int64_t few_rows = 4;

/// The attention that `body` ends in, or null. Further outputs are its companions.
const Node* find_attention(const Graph& body);
/// Whether that is a forward pass of fixed lengths, with no option but a causal mask and shared
/// heads, on operands that a library can read where they lie.
bool is_plain_attention(const Graph& body);

/// The elements that `body` reduces for each result, if it has one reduction, over a small window
/// of fixed size. Else 0.
int64_t window_places(const Graph& body);

/// At typical sizes, the indices of a scatter in `body` that adds updates which may meet. Else 0.
int64_t added_updates(const Graph& body);

/// The scan in `body` that `is_long_scan`, or null.
const Node* find_long_scan(const Graph& body);

/// The opaque operation that is all of `body`, or null.
const Node* find_opaque(const Graph& body);

/// Whether each launch of its routine writes another part of the result, so that none need wait.
bool has_independent_launches(const Graph& body);

/// Its nodes, with those of a loop in it.
std::vector<const Node*> members_of(const Graph& body);

/// The matmul or convolution in `body`, or null.
const Node* find_contraction(const Graph& body);
/// The inputs of `body` that may lie in the same buffer as this result.
std::vector<int> overwritable_inputs(const Graph& body, int result);
/// The input that `body` begins by copying whole into its result, as a scatter does.
std::optional<int> copied_input(const Graph& body);

/// The arithmetic in `body`, its contraction aside.
Size scalar_operations(const Graph& body);

}  // namespace turnout::kernels
