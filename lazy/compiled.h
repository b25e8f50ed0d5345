#pragma once

#include "executor/program.h"
#include "lazy/inputs.h"
#include "lazy/settings.h"
#include "lazy/trace.h"

namespace turnout::lazy {

/// What to compile. The plan's outputs stay on the device of `place`.
struct Request {
  const Trace& trace;
  const Inputs& inputs;  // with the trace's integers
  Allocator& place;
  const Settings* settings;
};

/// The arrays at the positions in `constants` are built in, though the graph still takes them.
Graph build_graph(const Request& request, const Pattern& pattern,
                  const std::set<int>& constants = {});
/// Whether a node of `graph` or of its subgraphs is `wanted`.
bool has_node(const Graph& graph, bool (*wanted)(const Node&));

/// See lazy/hot_calls.h.
struct CallKinds;
std::shared_ptr<CallKinds> new_call_kinds();

/// A trace as a program, for the sizes that fit `pattern`. It counts in `telemetry()`.
class Compiled {
 public:
  Compiled(const Request& request, const Pattern& pattern);
  Compiled(Graph graph, Pattern pattern, Allocator& place, const Settings* settings);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  ~Compiled();

  SymbolValues symbols_for(const Inputs& inputs) const;
  /// A symbolic plan may require more than the trace does, such as sizes that fit 32-bit indices.
  bool meets_requirements(const Inputs& inputs) const;
  double predicted_seconds(const Inputs& inputs) const;
  /// Counts a run of `trace`, and completes its inputs. The options name the lines of its checks.
  RunOptions begin_run(const Trace& trace, Inputs& inputs, Allocator& place) const;

  const Pattern pattern;
  std::unique_ptr<const Program> program;
  /// Whether a run may end early: it has a loop, a branch, or a size that depends on data.
  bool may_stop = false;
  bool has_checks = false;
  std::vector<bool> may_overwrite;  // by input
  std::vector<bool> is_weight;      // by input: whether a CPU would pack it for a product
  double compile_seconds = 0;
  std::shared_ptr<CallKinds> kinds;  // null where no call may get a plan of its own
  /// When it was last used, by the plan cache's clock.
  mutable std::atomic<uint64_t> last_use = 0;

 private:
  int64_t launches_ = 0;
  std::shared_ptr<const std::vector<Path>> check_paths_;
};
using CompiledPointer = std::shared_ptr<const Compiled>;

}  // namespace turnout::lazy
