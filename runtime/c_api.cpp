// The functions of <turnout/runtime.h>. They check their arguments, and turn errors into statuses.
#include <algorithm>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "base/cancellation.h"
#include "base/error.h"
#include "executor/kept_state.h"
#include "executor/open_plan.h"
#include "executor/program.h"
#include "runtime/exchange.h"
#include "runtime/ports.h"
#include "runtime/stream.h"
#include "turnout/runtime.h"

using namespace turnout;
using namespace turnout::runtime;

struct turnout_options : OpenOptions {};

struct turnout_program {
  explicit turnout_program(std::unique_ptr<Program> opened)
      : program(std::move(opened)),
        inputs("input", program->plan().inputs,
               std::bind_front(is_state_input, std::cref(program->plan()))),
        outputs("output", program->plan().outputs,
                std::bind_front(is_state_output, std::cref(program->plan()))) {}

  std::unique_ptr<const Program> program;
  Ports inputs;
  Ports outputs;
  mutable Canceller canceller;
  mutable QueuedRuns queued;
};

struct turnout_session {
  const turnout_program& program;
  KeptState state;
};

namespace {

thread_local std::string last_error;

// With no default, a new code does not compile cleanly until C has a name for it.
turnout_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return TURNOUT_INVALID_ARGUMENT;
    case ErrorCode::invalid_graph: return TURNOUT_INVALID_GRAPH;
    case ErrorCode::invalid_file: return TURNOUT_INVALID_FILE;
    case ErrorCode::unsupported: return TURNOUT_UNSUPPORTED;
    case ErrorCode::device_unavailable: return TURNOUT_DEVICE_UNAVAILABLE;
    case ErrorCode::device_failure: return TURNOUT_DEVICE_FAILURE;
    case ErrorCode::out_of_range: return TURNOUT_OUT_OF_RANGE;
    case ErrorCode::out_of_memory: return TURNOUT_OUT_OF_MEMORY;
    case ErrorCode::io: return TURNOUT_IO;
    case ErrorCode::cancelled: return TURNOUT_CANCELLED;
    case ErrorCode::needs_inputs:  // only the compiler throws it
    case ErrorCode::internal: break;
  }
  return TURNOUT_INTERNAL;
}

turnout_status report(ErrorCode code, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // short enough to need no allocation
  }
  return status_of(code);
}

template <typename Action>
turnout_status guarded(const Action& action) noexcept {
  try {
    const Busy busy;
    action();
    return TURNOUT_OK;
  } catch (const Error& error) {
    return report(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return report(ErrorCode::out_of_memory, "out of memory");
  } catch (const std::exception& error) {
    return report(ErrorCode::internal, error.what());
  } catch (...) {
    return report(ErrorCode::internal, "an unknown exception");
  }
}

template <typename T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{} is null", name);
  return pointer;
}

/// One call that runs a program, or a session of it.
class Run {
 public:
  Run(const turnout_program& program, KeptState* state, void* stream)
      : program_(program), state_(state), stream_(*program.program, stream) {}

  /// The outputs have been cleared.
  void giving(std::span<const DLTensor* const> inputs, std::span<DLManagedTensor*> outputs) {
    take(inputs, outputs.size());
    std::vector<ManagedTensor> results;
    for (const DeviceArray& result : run({})) {
      results.push_back(is_kept(program_.outputs.at(results.size())) ? nullptr
                                                                     : export_tensor(result.array));
    }
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = results[i].release();
  }

  void into(std::span<const DLTensor* const> inputs, std::span<const DLTensor* const> outputs,
            uint32_t flags) {
    if ((flags & ~uint32_t{TURNOUT_NO_WAIT}) != 0)
      fail(ErrorCode::invalid_argument, "flags is {}, which has unknown bits", flags);
    take(inputs, outputs.size());
    if (!outputs.empty()) not_null(outputs.data(), "outputs");
    RunOptions options;
    for (const DLTensor* tensor : outputs) {
      const turnout_port& port = program_.outputs.at(options.outputs.size());
      std::optional<DeviceArray>& array = options.outputs.emplace_back();
      with_context(fmt::format("output '{}'", port.name), [&] {
        if (!is_kept(port)) array = stream_.output(*not_null(tensor, "the tensor"));
        if (is_kept(port) && tensor != nullptr)
          fail(ErrorCode::invalid_argument, "the session keeps it, so the tensor must be null");
      });
    }
    if ((flags & TURNOUT_NO_WAIT) != 0 && stream_.gpu()) {
      options.allocator = &program_.queued.allocator_on(stream_.gpu());
      options.waits = false;
    }
    program_.queued.add(run(options));
  }

 private:
  bool is_kept(const turnout_port& port) const { return state_ != nullptr && port.is_state != 0; }

  void take(std::span<const DLTensor* const> inputs, size_t output_count) {
    program_.inputs.expect_count(inputs.size());
    program_.outputs.expect_count(output_count);
    if (!inputs.empty()) not_null(inputs.data(), "inputs");
    inputs_.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const turnout_port& port = program_.inputs.at(i);
      if (is_kept(port) && inputs[i] == nullptr) continue;
      inputs_[i] = with_context(fmt::format("input '{}'", port.name),
                                [&] { return stream_.input(*not_null(inputs[i], "the tensor")); });
      if (is_kept(port)) replaced_.push_back(i);
    }
  }

  std::vector<DeviceArray> run(const RunOptions& options) {
    for (const size_t i : replaced_) state_->set(i, inputs_[i].download());
    const Canceller::Watch watch(program_.canceller);
    std::vector<DeviceArray> results = state_ != nullptr ? state_->run(std::move(inputs_), options)
                                                         : program_.program->run(inputs_, options);
    stream_.hand_over();
    return results;
  }

  const turnout_program& program_;
  KeptState* state_;
  Stream stream_;
  std::vector<DeviceArray> inputs_;
  std::vector<size_t> replaced_;  // the parts of the state that are given
};

void clear(DLManagedTensor** outputs, size_t count) {
  if (count != 0) std::fill_n(not_null(outputs, "outputs"), count, nullptr);
}

}  // namespace

const char* turnout_version() { return TURNOUT_VERSION; }

const char* turnout_last_error() { return last_error.c_str(); }

turnout_status turnout_options_create(turnout_options** options) {
  return guarded([&] {
    *not_null(options, "options") = nullptr;
    *options = new turnout_options();
  });
}

void turnout_options_free(turnout_options* options) { delete options; }

turnout_status turnout_options_set_devices(turnout_options* options, const char* devices) {
  return guarded([&] { not_null(options, "options")->device = not_null(devices, "devices"); });
}

turnout_status turnout_options_set_threads(turnout_options* options, int32_t threads) {
  return guarded([&] {
    if (threads < 0) fail(ErrorCode::invalid_argument, "threads is {}", threads);
    not_null(options, "options")->threads = threads;
  });
}

turnout_status turnout_options_set_memory_limit(turnout_options* options, const char* device,
                                                int64_t bytes) {
  return guarded([&] {
    if (bytes < 0) fail(ErrorCode::invalid_argument, "bytes is {}", bytes);
    not_null(options, "options")->memory_limits[not_null(device, "device")] = bytes;
  });
}

turnout_status turnout_options_set_mmap(turnout_options* options, int32_t mmap) {
  return guarded([&] { not_null(options, "options")->mmap = mmap != 0; });
}

turnout_status turnout_program_load(const char* path, const turnout_options* options,
                                    turnout_program** program) {
  return guarded([&] {
    *not_null(program, "program") = nullptr;
    *program = new turnout_program(
        open_plan(not_null(path, "path"), options != nullptr ? *options : turnout_options()));
  });
}

void turnout_program_free(turnout_program* program) { delete program; }

size_t turnout_program_input_count(const turnout_program* program) {
  return program != nullptr ? program->inputs.size() : 0;
}

size_t turnout_program_output_count(const turnout_program* program) {
  return program != nullptr ? program->outputs.size() : 0;
}

turnout_status turnout_program_input(const turnout_program* program, size_t position,
                                     const turnout_port** port) {
  return guarded(
      [&] { *not_null(port, "port") = &not_null(program, "program")->inputs.at(position); });
}

turnout_status turnout_program_output(const turnout_program* program, size_t position,
                                      const turnout_port** port) {
  return guarded(
      [&] { *not_null(port, "port") = &not_null(program, "program")->outputs.at(position); });
}

turnout_status turnout_program_find_input(const turnout_program* program, const char* name,
                                          size_t* position) {
  return guarded([&] {
    *not_null(position, "position") =
        not_null(program, "program")->inputs.find(not_null(name, "name"));
  });
}

turnout_status turnout_program_find_output(const turnout_program* program, const char* name,
                                           size_t* position) {
  return guarded([&] {
    *not_null(position, "position") =
        not_null(program, "program")->outputs.find(not_null(name, "name"));
  });
}

turnout_status turnout_program_run(const turnout_program* program, const DLTensor* const* inputs,
                                   size_t input_count, DLManagedTensor** outputs,
                                   size_t output_count) {
  return guarded([&] {
    clear(outputs, output_count);
    Run(*not_null(program, "program"), nullptr, nullptr)
        .giving({inputs, input_count}, {outputs, output_count});
  });
}

turnout_status turnout_program_run_into(const turnout_program* program,
                                        const DLTensor* const* inputs, size_t input_count,
                                        const DLTensor* const* outputs, size_t output_count,
                                        void* stream, uint32_t flags) {
  return guarded([&] {
    Run(*not_null(program, "program"), nullptr, stream)
        .into({inputs, input_count}, {outputs, output_count}, flags);
  });
}

turnout_status turnout_program_wait(const turnout_program* program) {
  return guarded([&] { not_null(program, "program")->queued.finish(); });
}

void turnout_program_cancel(const turnout_program* program) {
  if (program != nullptr) program->canceller.cancel();
}

turnout_status turnout_session_create(const turnout_program* program, turnout_session** session) {
  return guarded([&] {
    *not_null(session, "session") = nullptr;
    *session = new turnout_session{*not_null(program, "program"), KeptState(*program->program)};
  });
}

void turnout_session_free(turnout_session* session) { delete session; }

turnout_status turnout_session_run(turnout_session* session, const DLTensor* const* inputs,
                                   size_t input_count, DLManagedTensor** outputs,
                                   size_t output_count) {
  return guarded([&] {
    clear(outputs, output_count);
    not_null(session, "session");
    Run(session->program, &session->state, nullptr)
        .giving({inputs, input_count}, {outputs, output_count});
  });
}

turnout_status turnout_session_run_into(turnout_session* session, const DLTensor* const* inputs,
                                        size_t input_count, const DLTensor* const* outputs,
                                        size_t output_count, void* stream, uint32_t flags) {
  return guarded([&] {
    not_null(session, "session");
    Run(session->program, &session->state, stream)
        .into({inputs, input_count}, {outputs, output_count}, flags);
  });
}

void turnout_tensor_free(DLManagedTensor* tensor) { FreeTensor()(tensor); }
