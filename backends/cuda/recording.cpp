#include "backends/cuda/recording.h"

#include <algorithm>
#include <list>
#include <utility>

#include "backends/cuda/cusolver.h"
#include "backends/cuda/launches.h"
#include "backends/cuda/queue.h"

namespace turnout::cuda {
namespace {

/// Replays a graph, after it has given new addresses to the kernels that need them. The nodes of a
/// copy or a library cannot take any. Where those have moved, the commands are launched one by one,
/// until the same addresses come a second time and so earn a graph.
class GraphRecording : public Recording {
 public:
  GraphRecording(const Device& device, Handle context, std::vector<Command> commands)
      : context_(context), launches_(device, std::move(commands)) {
    std::map<const Memory*, Operand> found;
    for (int index = 0; const Command& command : launches_.commands()) {
      for (const Word& word : command.arguments) {
        if (!word.memory) continue;
        Operand& operand = found.try_emplace(word.memory, Operand{word.memory}).first->second;
        operand.is_fixed |= command.kind != CommandKind::kernel || command.is_timed;
        operand.kernels.push_back(index);
      }
      ++index;
    }
    for (auto& entry : found) operands_.push_back(std::move(entry.second));
    operands_.push_back({&workspace_, true});
  }

  ~GraphRecording() override { enter_quietly(context_); }

  void start(Queue& queue, const Borrow& borrow) override {
    Handle stream = static_cast<CudaQueue&>(queue).handle();
    std::shared_ptr<Memory> workspace;
    if (launches_.workspace_bytes() > 0)
      workspace_.point_to(*(workspace = borrow(launches_.workspace_bytes())));
    launches_.announce();
    // Capturing costs several launches, which sizes that come only once would never repay.
    const bool is_first = !std::exchange(has_run_, true);
    const Graph* graph = is_first || is_short() ? nullptr : graph_for_now();
    if (!graph) return launches_.launch(stream, workspace_);
    check(driver().launch_graph(graph->executable, stream), "launch a graph");
  }

  std::vector<double> stamps() override {
    enter(context_);
    return launches_.stamps();
  }

 private:
  static constexpr std::size_t most_graphs = 8;
  static constexpr std::size_t few_kernels = 8;

  struct Operand {
    const Memory* memory;
    bool is_fixed = false;
    std::vector<int> kernels;
  };
  /// Of each operand: its address, and for a fixed one which block that is.
  using Places = std::vector<std::pair<int64_t, int64_t>>;
  struct Graph : CapturedGraph {
    Places places;
  };

  /// A graph would take the host longer to update and launch.
  bool is_short() const {
    const std::vector<Command>& commands = launches_.commands();
    return commands.size() <= 2 &&
           std::ranges::count(commands, CommandKind::library, &Command::kind) == 0;
  }

  /// The kernels that `graph` has at other addresses, or nothing if it cannot serve.
  std::optional<std::vector<int>> outdated(const Graph& graph) const {
    std::vector<int> kernels;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (graph.places[i] == places_[i]) continue;
      if (operands_[i].is_fixed) return std::nullopt;
      std::ranges::copy(operands_[i].kernels, std::back_inserter(kernels));
    }
    std::ranges::sort(kernels);
    kernels.erase(std::ranges::unique(kernels).begin(), kernels.end());
    return kernels;
  }

  const Graph* graph_for_now() {
    places_.clear();
    for (const auto& [memory, is_fixed, kernels] : operands_)
      places_.emplace_back(memory->address, is_fixed ? memory->serial : 0);
    auto nearest = graphs_.end();
    std::vector<int> changes;
    for (auto graph = graphs_.begin(); graph != graphs_.end(); ++graph) {
      std::optional<std::vector<int>> own = outdated(*graph);
      if (!own || (nearest != graphs_.end() && own->size() >= changes.size())) continue;
      nearest = graph;
      changes = std::move(*own);
      if (changes.empty()) break;
    }
    if (nearest == graphs_.end() || changes.size() > few_kernels) {
      if ((has_come_before() || graphs_.empty()) && capture()) return &graphs_.front();
      if (nearest == graphs_.end()) return nullptr;
    }
    // Set aside, since an update that fails leaves it half changed.
    std::list<Graph> updated;
    updated.splice(updated.end(), graphs_, nearest);
    for (const int kernel : changes) launches_.update(*nearest, kernel);
    if (!changes.empty()) nearest->places = places_;
    graphs_.splice(graphs_.begin(), updated);
    return &graphs_.front();
  }

  bool has_come_before() {
    if (std::erase(missed_, places_) != 0) return true;
    if (missed_.size() == most_graphs) missed_.pop_back();
    missed_.push_front(places_);
    return false;
  }

  /// It does not wait for a thread that is loading kernels, which may take seconds.
  bool capture() {
    const Capturing capturing;
    if (!capturing) return false;
    std::list<Graph> made(1);
    launches_.capture(made.front(), workspace_);
    made.front().places = places_;
    graphs_.splice(graphs_.begin(), made);
    if (graphs_.size() > most_graphs) graphs_.pop_back();
    return true;
  }

  Handle context_;
  Launches launches_;
  Memory workspace_;
  std::vector<Operand> operands_;
  Places places_;
  std::list<Graph> graphs_;  // the most recently used first
  std::list<Places> missed_;
  bool has_run_ = false;
};

bool stands_alone(const Command& command) { return command.function == "cusolver"; }

/// Graphs, and between them the calls that no graph can hold.
class Sequence : public Recording {
 public:
  Sequence(const Device& device, Handle context, std::vector<Command> commands) {
    for (auto first = commands.begin(); first != commands.end();) {
      if (stands_alone(*first)) {
        parts_.push_back(record_cusolver(context, *first++));
        continue;
      }
      std::vector part(first, std::find_if(first, commands.end(), stands_alone));
      const auto finished = static_cast<int>(first - commands.begin());
      for (Command& command : part) {
        if (!command.follows) continue;
        std::erase_if(*command.follows, [&](int i) { return i < finished; });
        for (int& i : *command.follows) i -= finished;
      }
      first += std::ssize(part);
      parts_.push_back(std::make_unique<GraphRecording>(device, context, std::move(part)));
    }
  }

  void start(Queue& queue, const Borrow& borrow) override {
    for (const auto& part : parts_) part->start(queue, borrow);
  }

  std::vector<double> stamps() override {
    std::vector<double> all = {0};
    for (const auto& part : parts_) {
      const std::vector<double> own = part->stamps();
      const double start = all.back();
      for (std::size_t i = 1; i < own.size(); ++i) all.push_back(start + own[i]);
    }
    return all;
  }

 private:
  std::vector<std::unique_ptr<Recording>> parts_;
};

}  // namespace

std::unique_ptr<Recording> record(const Device& device, Handle context,
                                  std::vector<Command> commands) {
  enter(context);
  if (std::ranges::any_of(commands, stands_alone))
    return std::make_unique<Sequence>(device, context, std::move(commands));
  return std::make_unique<GraphRecording>(device, context, std::move(commands));
}

}  // namespace turnout::cuda
