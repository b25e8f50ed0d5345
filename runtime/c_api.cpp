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
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{} is null", name);
  return pointer;
}

/// Checks the lists of a run, and clears the outputs. With `keeps_state`, a null state stays
/// absent.
std::vector<std::optional<Array>> begin_run(const turnout_program* program,
                                            std::span<const DLTensor* const> inputs,
                                            std::span<DLManagedTensor*> outputs, bool keeps_state) {
  if (!outputs.empty()) std::fill_n(required(outputs.data(), "outputs"), outputs.size(), nullptr);
  required(program, keeps_state ? "session" : "program")->inputs.expect_count(inputs.size());
  program->outputs.expect_count(outputs.size());
  if (!inputs.empty()) required(inputs.data(), "inputs");
  std::vector<std::optional<Array>> arrays(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (keeps_state && inputs[i] == nullptr && program->inputs.at(i).is_state != 0) continue;
    arrays[i] = with_context(fmt::format("input '{}'", program->inputs.at(i).name),
                             [&] { return import_tensor(*required(inputs[i], "the tensor")); });
  }
  return arrays;
}

}  // namespace

const char* turnout_version() { return TURNOUT_VERSION; }

const char* turnout_last_error() { return last_error.c_str(); }

turnout_status turnout_options_create(turnout_options** options) {
  return guarded([&] {
    *required(options, "options") = nullptr;
    *options = new turnout_options();
  });
}

void turnout_options_free(turnout_options* options) { delete options; }

turnout_status turnout_options_set_devices(turnout_options* options, const char* devices) {
  return guarded([&] { required(options, "options")->device = required(devices, "devices"); });
}

turnout_status turnout_options_set_threads(turnout_options* options, int32_t threads) {
  return guarded([&] {
    if (threads < 0) fail(ErrorCode::invalid_argument, "threads is {}", threads);
    required(options, "options")->threads = threads;
  });
}

turnout_status turnout_options_set_memory_limit(turnout_options* options, const char* device,
                                                int64_t bytes) {
  return guarded([&] {
    if (bytes < 0) fail(ErrorCode::invalid_argument, "bytes is {}", bytes);
    required(options, "options")->memory_limits[required(device, "device")] = bytes;
  });
}

turnout_status turnout_options_set_mmap(turnout_options* options, int32_t mmap) {
  return guarded([&] { required(options, "options")->mmap = mmap != 0; });
}

turnout_status turnout_program_load(const char* path, const turnout_options* options,
                                    turnout_program** program) {
  return guarded([&] {
    *required(program, "program") = nullptr;
    *program = new turnout_program(
        open_plan(required(path, "path"), options != nullptr ? *options : turnout_options()));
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
      [&] { *required(port, "port") = &required(program, "program")->inputs.at(position); });
}

turnout_status turnout_program_output(const turnout_program* program, size_t position,
                                      const turnout_port** port) {
  return guarded(
      [&] { *required(port, "port") = &required(program, "program")->outputs.at(position); });
}

turnout_status turnout_program_find_input(const turnout_program* program, const char* name,
                                          size_t* position) {
  return guarded([&] {
    *required(position, "position") =
        required(program, "program")->inputs.find(required(name, "name"));
  });
}

turnout_status turnout_program_find_output(const turnout_program* program, const char* name,
                                           size_t* position) {
  return guarded([&] {
    *required(position, "position") =
        required(program, "program")->outputs.find(required(name, "name"));
  });
}

turnout_status turnout_program_run(const turnout_program* program, const DLTensor* const* inputs,
                                   size_t input_count, DLManagedTensor** outputs,
                                   size_t output_count) {
  return guarded([&] {
    std::vector<Array> arrays;
    for (const std::optional<Array>& array :
         begin_run(program, {inputs, input_count}, {outputs, output_count}, false))
      arrays.push_back(array.value_or(Array()));
    const Canceller::Watch watch(program->canceller);
    std::vector<ManagedTensor> results;
    for (const Array& array : program->program->run(arrays))
      results.push_back(export_tensor(array));
    for (size_t i = 0; i < output_count; ++i) outputs[i] = results[i].release();
  });
}

void turnout_program_cancel(const turnout_program* program) {
  if (program != nullptr) program->canceller.cancel();
}

turnout_status turnout_session_create(const turnout_program* program, turnout_session** session) {
  return guarded([&] {
    *required(session, "session") = nullptr;
    *session = new turnout_session{*required(program, "program"), KeptState(*program->program)};
  });
}

void turnout_session_free(turnout_session* session) { delete session; }

turnout_status turnout_session_run(turnout_session* session, const DLTensor* const* inputs,
                                   size_t input_count, DLManagedTensor** outputs,
                                   size_t output_count) {
  return guarded([&] {
    const turnout_program* program = session != nullptr ? &session->program : nullptr;
    std::vector<DeviceArray> arrays;
    for (const std::optional<Array>& array :
         begin_run(program, {inputs, input_count}, {outputs, output_count}, true)) {
      if (array && program->inputs.at(arrays.size()).is_state != 0)
        session->state.set(arrays.size(), *array);
      arrays.push_back({array.value_or(Array())});
    }
    const Canceller::Watch watch(program->canceller);
    std::vector<ManagedTensor> results;
    for (const DeviceArray& result : session->state.run(std::move(arrays)))
      results.push_back(program->outputs.at(results.size()).is_state != 0
                            ? nullptr
                            : export_tensor(result.array));
    for (size_t i = 0; i < output_count; ++i) outputs[i] = results[i].release();
  });
}

void turnout_tensor_free(DLManagedTensor* tensor) { FreeTensor()(tensor); }
