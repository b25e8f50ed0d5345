/* Loads a compiled plan and runs it on DLPack tensors. Link with -lturnout_runtime.
 *
 * A function that can fail returns a status, and then leaves a message for turnout_last_error().
 * A pointer may be null only where that is stated. No function keeps a pointer that it was given.
 */
#ifndef TURNOUT_RUNTIME_H
#define TURNOUT_RUNTIME_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C */
#include <stddef.h>
#include <stdint.h>

/* Any DLPack from 0.6 on will do. An installation has one for programs that bring none. */
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include "bundled/dlpack/dlpack.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The values are those of turnout::ErrorCode. A later release may add more. */
typedef int32_t turnout_status;
enum {
  TURNOUT_OK = 0,
  TURNOUT_INVALID_ARGUMENT = 1,
  TURNOUT_INVALID_GRAPH = 2,
  TURNOUT_INVALID_FILE = 3,
  TURNOUT_UNSUPPORTED = 4,
  TURNOUT_DEVICE_UNAVAILABLE = 5,
  TURNOUT_DEVICE_FAILURE = 6,
  TURNOUT_OUT_OF_RANGE = 7,
  TURNOUT_OUT_OF_MEMORY = 8,
  TURNOUT_IO = 9,
  TURNOUT_INTERNAL = 10,
  TURNOUT_CANCELLED = 12
};

/* The release of the library, as in "0.1.0". */
const char* turnout_version(void);

/* One line on this thread's latest failure, or "" before the first. It lasts until the next. */
const char* turnout_last_error(void);

/* How to load a plan. Several threads may load with the same options while none changes them. */
typedef struct turnout_options turnout_options;

turnout_status turnout_options_create(turnout_options** options);
/* Accepts null. */
void turnout_options_free(turnout_options* options);
/* "cpu", "vulkan[:N]", "cuda[:N]" or a comma list. The default, "auto", is those of the plan. */
turnout_status turnout_options_set_devices(turnout_options* options, const char* devices);
/* The threads that work on the CPU. The default, 0, is one for each core. */
turnout_status turnout_options_set_threads(turnout_options* options, int32_t threads);
/* The most bytes of weights and working memory on one device of the plan. */
turnout_status turnout_options_set_memory_limit(turnout_options* options, const char* device,
                                                int64_t bytes);
/* Unless `mmap` is 0, the default, the plan is mapped instead of read. Its file must then not be
 * written to or truncated while the program lives. */
turnout_status turnout_options_set_mmap(turnout_options* options, int32_t mmap);

/* A plan on its devices. Any number of threads may use one at once. */
typedef struct turnout_program turnout_program;

/* `options` may be null, for the defaults. On failure `*program` is null. */
turnout_status turnout_program_load(const char* path, const turnout_options* options,
                                    turnout_program** program);
/* Accepts null. No other call may be using the program. */
void turnout_program_free(turnout_program* program);

/* An input or output. It belongs to its program, and a later release may add fields at its end. */
typedef struct turnout_port {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  /* By axis, the size, or -1 where each run decides it. */
  const int64_t* shape;
  /* By axis, null for a fixed size, and else a name or formula, as in "batch" or "2*batch". */
  const char* const* size_names;
  /* Not 0 if it is a part of the state that a session keeps. */
  int32_t is_state;
} turnout_port;

/* A null program has none. */
size_t turnout_program_input_count(const turnout_program* program);
size_t turnout_program_output_count(const turnout_program* program);

turnout_status turnout_program_input(const turnout_program* program, size_t position,
                                     const turnout_port** port);
turnout_status turnout_program_output(const turnout_program* program, size_t position,
                                      const turnout_port** port);

turnout_status turnout_program_find_input(const turnout_program* program, const char* name,
                                          size_t* position);
turnout_status turnout_program_find_output(const turnout_program* program, const char* name,
                                           size_t* position);

/* Computes every output, and returns when they are complete. Both lists are in the order of the
 * ports and have the program's counts; an empty one may be null.
 *
 * The inputs are only read. Those in host memory may have any strides and offset. Those on a CUDA
 * device of the program are row-major, and are read after the work on its default stream. Each
 * output is a new row-major tensor in host memory, which the caller owns and which may outlive the
 * program. On failure every output is null. */
turnout_status turnout_program_run(const turnout_program* program, const DLTensor* const* inputs,
                                   size_t input_count, DLManagedTensor** outputs,
                                   size_t output_count);

enum { TURNOUT_NO_WAIT = 1 };

/* As turnout_program_run, but it fills the caller's tensors, in host memory or on a CUDA device of
 * the program. They are row-major, have the outputs' types and shapes, and overlap no other tensor
 * of the call. After a failure their elements are unspecified.
 *
 * The tensors on a GPU are all on the same one, and the run begins after the work that `stream` has
 * been given. That is a cudaStream_t, or null for the default stream.
 *
 * `flags` is 0 or TURNOUT_NO_WAIT. With that, a run that is all on that GPU and has its outputs
 * there returns once it is queued, and the stream's later work begins after it. The GPU memory must
 * stay valid until then. turnout_program_wait gives the errors that the GPU finds. */
turnout_status turnout_program_run_into(const turnout_program* program,
                                        const DLTensor* const* inputs, size_t input_count,
                                        const DLTensor* const* outputs, size_t output_count,
                                        void* stream, uint32_t flags);

/* Waits for the queued runs of the program and its sessions. Returns the first error among them
 * since the last such call. */
turnout_status turnout_program_wait(const turnout_program* program);

/* Ends the runs in progress, its sessions' too, at their next pass through a loop, with
 * TURNOUT_CANCELLED. Any thread or signal handler may call it. Accepts null. */
void turnout_program_cancel(const turnout_program* program);

/* One sequence of runs of a program that was compiled with a state, such as a KV cache. The state
 * stays on its device, and begins as zeros. The program must outlive its sessions. */
typedef struct turnout_session turnout_session;

/* On failure `*session` is null. */
turnout_status turnout_session_create(const turnout_program* program, turnout_session** session);
/* Accepts null. */
void turnout_session_free(turnout_session* session);

/* As turnout_program_run, but it updates the state in place, and those outputs are null. An input
 * of the state is null too, unless it is to replace what the session has. */
turnout_status turnout_session_run(turnout_session* session, const DLTensor* const* inputs,
                                   size_t input_count, DLManagedTensor** outputs,
                                   size_t output_count);

/* As turnout_program_run_into, with the state as in turnout_session_run. */
turnout_status turnout_session_run_into(turnout_session* session, const DLTensor* const* inputs,
                                        size_t input_count, const DLTensor* const* outputs,
                                        size_t output_count, void* stream, uint32_t flags);

/* Calls the tensor's deleter, which any thread may do. Accepts null. */
void turnout_tensor_free(DLManagedTensor* tensor);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
