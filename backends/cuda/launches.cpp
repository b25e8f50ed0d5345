#include "backends/cuda/launches.h"

#include <set>

#include "backends/abi.h"
#include "backends/cuda/libraries.h"

namespace turnout::cuda {

Launches::Launches(const Device& device, std::vector<Command> commands)
    : device_(device), commands_(std::move(commands)), calls_(commands_.size()) {
  for (std::size_t i = 0; i < commands_.size(); ++i) {
    if (commands_[i].kind != CommandKind::library) continue;
    const LibrarySetup lock;
    const LibraryEntry& entry = entry_for(commands_[i]);
    std::unique_ptr<Library>& library = libraries_[entry.name];
    if (!library) library = entry.open();
    calls_[i] = library->prepare(*commands_[i].call,
                                 commands_[i].spares_memory ? 0 : Library::most_workspace_bytes);
    if (as_collective(commands_[i].call)) collectives_.push_back(calls_[i].get());
    workspace_bytes_ = std::max(workspace_bytes_, calls_[i]->workspace_bytes);
  }
  while (!commands_.empty() && commands_[0].is_timed && timers_.size() <= commands_.size())
    check(driver().create_event(timers_.emplace_back(driver().destroy_event).receive(), 0),
          "create an event");
}

void Launches::announce() {
  for (LibraryCall* call : collectives_) call->announce();
}

void Launches::launch(Handle stream, const Memory& workspace) {
  stamp(0, stream, false);
  for (std::size_t i = 0; i < commands_.size(); ++i) {
    enqueue(i, stream, workspace, i > 0 && commands_[i - 1].kind == CommandKind::kernel);
    stamp(i + 1, stream, false);
  }
}

void Launches::capture(CapturedGraph& graph, const Memory& workspace) {
  constexpr int this_thread_only = 1;
  Owned stream(driver().destroy_stream);
  create_stream(stream);
  check(driver().begin_capture(stream, this_thread_only), "record a graph");
  try {
    capture_nodes(graph, stream, workspace);
  } catch (...) {
    driver().end_capture(stream, graph.source.receive());
    throw;
  }
  check(driver().end_capture(stream, graph.source.receive()), "record a graph");
  check(driver().instantiate(graph.executable.receive(), graph.source, 0), "instantiate a graph");
}

void Launches::capture_nodes(CapturedGraph& graph, Handle stream, const Memory& workspace) {
  std::set<int> unfollowed;
  stamp(0, stream, true);
  for (int index = 0; index < std::ssize(commands_); ++index) {
    std::vector<Handle> before;
    bool follows_kernels = true;
    for (const int i :
         commands_[index].follows.value_or(std::vector(unfollowed.begin(), unfollowed.end()))) {
      before.insert(before.end(), graph.last_nodes[i].begin(), graph.last_nodes[i].end());
      unfollowed.erase(i);
      follows_kernels &= commands_[i].kind == CommandKind::kernel;
    }
    constexpr unsigned replace = 1;
    if (!before.empty())
      check(driver().set_dependencies(stream, before.data(), before.size(), replace),
            "record a graph");
    enqueue(index, stream, workspace, follows_kernels);
    stamp(index + 1, stream, true);
    int status = 0;
    const Handle* nodes = nullptr;
    std::size_t count = 0;
    check(driver().capture_info(stream, &status, nullptr, nullptr, &nodes, &count),
          "record a graph");
    unfollowed.insert(index);
    graph.last_nodes.emplace_back(nodes, nodes + count);
  }
}

void Launches::update(const CapturedGraph& graph, int kernel) {
  const KernelNode node = kernel_of(commands_[kernel]);
  check(driver().update_kernel(graph.executable, graph.last_nodes[kernel].at(0), &node),
        "update a graph");
}

void Launches::resolve(const Command& command) {
  words_.clear();
  for (const Word& word : command.arguments) words_.push_back(word.resolve());
}

KernelNode Launches::kernel_of(const Command& command) {
  resolve(command);
  pointers_.clear();
  for (int64_t& word : words_) pointers_.push_back(&word);
  const abi::Grid grid = abi::fold_grid(command.tasks, device_.target().limits.max_groups);
  const auto& module = *static_cast<const CudaModule*>(command.module);
  return {module.function,
          {grid.width, grid.height, 1},
          {static_cast<unsigned>(command.group_size), 1, 1},
          static_cast<unsigned>(module.traits.shared_bytes),
          pointers_.data()};
}

void Launches::enqueue(std::size_t index, Handle stream, const Memory& workspace,
                       bool follows_kernels) {
  const Command& command = commands_[index];
  if (command.kind != CommandKind::kernel) {
    resolve(command);
    if (calls_[index]) return calls_[index]->enqueue(stream, words_, workspace);
    return check(driver().copy(words_[1], words_[0], words_[2], stream), "copy memory");
  }
  const KernelNode kernel = kernel_of(command);
  const bool starts_early = follows_kernels && timers_.empty() &&
                            static_cast<const CudaModule*>(command.module)->traits.waits_by_itself;
  const LaunchAttribute early{LaunchAttribute::starts_early, {1}};
  const LaunchSettings settings{kernel.grid, kernel.group, kernel.shared_bytes,
                                stream,      &early,       starts_early ? 1U : 0U};
  check(driver().launch(&settings, kernel.function, kernel.arguments, nullptr), "launch a kernel");
}

void Launches::stamp(std::size_t event, Handle stream, bool is_captured) const {
  constexpr unsigned as_a_node = 1;
  if (!timers_.empty())
    check(driver().record_event(timers_[event], stream, is_captured ? as_a_node : 0),
          "record a timer");
}

std::vector<double> Launches::stamps() const {
  std::vector<double> microseconds;
  for (const Owned& timer : timers_) {
    float milliseconds = 0;
    check(driver().elapsed_milliseconds(&milliseconds, timers_[0], timer), "read a timer");
    microseconds.push_back(1e3 * milliseconds);
  }
  return microseconds;
}

}  // namespace turnout::cuda
