#include "python/bindings/interpreter.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>

#include "base/cancellation.h"
#include "executor/verdict.h"

namespace turnout::python {
namespace {

namespace nb = nanobind;

std::atomic<unsigned long> main_thread;
std::atomic<bool> is_finalized = false;

bool is_main_thread() { return PyThread_get_thread_ident() == main_thread; }

bool is_finalizing() { return Py_IsInitialized() == 0; }

void sleep_if_exiting() {
  if (!is_finalizing() || is_main_thread()) return;
  const Idle idle;
  for (;;) pause();
}

/// Apart from its caller, since nothing need be unwound in a function that cannot throw.
[[gnu::noinline]] void restore(PyThreadState* state) {
  const ExitBarrier barrier;
  PyEval_RestoreThread(state);
}

[[gnu::noinline]] void drop(PyObject* object) {
  if (is_finalized) return;
  const HeldGil held;
  const ExitBarrier barrier;
  Py_DECREF(object);
}

/// Lets Ctrl-C stop a loop. Python runs signal handlers only on its main thread, with the GIL.
void check_signals() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point due;
  if (Clock::now() < due || is_finalizing()) return;
  due = Clock::now() + std::chrono::milliseconds(50);
  if (has_gil()) {
    const ReleasedGil released;  // the main thread may be here too, and waiting
  }
  if (!is_main_thread()) return;
  const HeldGil held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

bool has_gil() {
#if PY_VERSION_HEX >= 0x030C0000
  // The stable ABI lacks the check below. From 3.12 on, only the GIL's owner has a current state.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

ExitBarrier::~ExitBarrier() { sleep_if_exiting(); }

ReleasedGil::~ReleasedGil() {
  Busy::leave();
  const Idle idle;
  restore(state_);
}

HeldGil::HeldGil() {
  sleep_if_exiting();
  const ExitBarrier barrier;
  state_ = PyGILState_Ensure();
}

std::shared_ptr<PyObject> share(nb::handle object) { return {object.inc_ref().ptr(), drop}; }

void watch_interpreter() {
  main_thread = nb::cast<unsigned long>(call_in("threading", "main_thread").attr("ident"));
  const auto adopt_main_thread = [] { main_thread = PyThread_get_thread_ident(); };
  call_in("os", "register_at_fork",
          nb::arg("after_in_child") = nb::cpp_function(adopt_main_thread));
  call_in("atexit", "register", nb::cpp_function(adopt_main_thread));  // any thread may finalize
  set_interrupt_check(check_signals);
  // Being registered last, the halt comes before every static destructor.
  Py_AtExit([] {
    is_finalized = true;
    report_all_failures();  // which may wait for another thread
    std::atexit(halt_other_threads);
  });
}

}  // namespace turnout::python
