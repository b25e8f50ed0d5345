#pragma once

#include <functional>

#include "ir/planning.h"
#include "planner/options.h"

namespace turnout {

/// What ranking needs to know of a fused group.
struct Problem {
  Problem(const Graph& body, const Target& target);

  std::string operation;  // as contracts name it
  std::vector<DType> types;
  std::set<DType> all_types;
  bool has_epilogue = false;
  bool rounds = false;  // false where a generated kernel is exact, whatever its contract allows
  Facts facts;

  /// Where the group is one operation that a user's kernel may compute: its name and its types.
  std::string whole;
  std::vector<DType> whole_types;
  bool has_scattered_rows = false;

  /// What a route asks of its kernel: that it be a user's, and a bound in place of the options'.
  bool users_only = false;
  std::optional<double> max_ulps;
  /// The bound of the operation itself, which holds unless the options state one.
  std::optional<double> own_ulps;
  /// Finds the node among the tunings of a destination; empty where it has none.
  std::string tuning_key;
};

struct Choice {
  const Contract* contract = nullptr;
  Size nanoseconds;
  Size for_layouts;  // the part of that which goes to Contiguize nodes
  std::vector<Rejection> rejected;
};

/// The nanoseconds that it takes to bring the operands into the layouts of a contract.
using LayoutPrice = std::function<Size(const Contract&)>;

/// Why `contract` cannot serve, whatever its price.
std::optional<std::string> objection(const Contract& contract, const Problem& problem,
                                     const Destination& destination, const CompileOptions& options);

/// As `rank`, but where no binding applies the choice has no contract.
Choice try_rank(const Problem& problem, const Destination& destination,
                const CompileOptions& options, const LayoutPrice& layout_price = {});
/// Throws `unsupported`, with each rejection.
[[noreturn]] void refuse(const Problem& problem, Backend backend,
                         std::span<const Rejection> rejected);
/// The reason of a loser, as in `it would take 1.5 us`.
std::string too_slow(const Size& nanoseconds);

/// Chooses the cheapest binding that applies. Throws, with each rejection, if none does.
Choice rank(const Problem& problem, const Destination& destination, const CompileOptions& options,
            const LayoutPrice& layout_price = {});

}  // namespace turnout
