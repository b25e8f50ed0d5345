#pragma once

#include <deque>
#include <map>

#include "backends/cuda/library_call.h"

namespace turnout::cuda {

struct CudaModule : Module {
  explicit CudaModule(Handle context) : context(context) {}
  ~CudaModule() override { enter_quietly(context); }

  Handle context;
  Owned module{driver().unload_module};
  Handle function = nullptr;
  KernelTraits traits;
};

/// A CUDA graph.
struct CapturedGraph {
  Owned source{driver().destroy_graph};
  Owned executable{driver().destroy_executable};
  std::vector<std::vector<Handle>> last_nodes;  // by command
};

/// Commands with their library calls prepared. Each function takes the addresses of the moment.
class Launches {
 public:
  Launches(const Device& device, std::vector<Command> commands);

  const std::vector<Command>& commands() const { return commands_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  /// Before each run, however it is launched.
  void announce();
  /// One after another.
  void launch(Handle stream, const Memory& workspace);
  /// Commands that do not follow each other become parallel branches.
  void capture(CapturedGraph& graph, const Memory& workspace);
  /// Gives one kernel of `graph` its arguments anew. Runs that are queued keep theirs.
  void update(const CapturedGraph& graph, int kernel);

  std::vector<double> stamps() const;

 private:
  void capture_nodes(CapturedGraph& graph, Handle stream, const Memory& workspace);
  void enqueue(std::size_t index, Handle stream, const Memory& workspace, bool follows_kernels);
  void resolve(const Command& command);
  KernelNode kernel_of(const Command& command);
  void stamp(std::size_t event, Handle stream, bool is_captured) const;

  const Device& device_;
  std::vector<Command> commands_;
  std::map<std::string_view, std::unique_ptr<Library>> libraries_;
  std::vector<std::unique_ptr<LibraryCall>> calls_;  // null for the other commands
  std::vector<LibraryCall*> collectives_;
  int64_t workspace_bytes_ = 0;
  std::deque<Owned> timers_;
  // Of the command at hand.
  std::vector<int64_t> words_;
  std::vector<void*> pointers_;
};

}  // namespace turnout::cuda
