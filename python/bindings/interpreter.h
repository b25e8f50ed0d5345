// Letting go of the GIL, and calling into Python, in ways that a fork and an exit survive.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>

#include "base/process.h"

namespace turnout::python {

/// Whether this thread holds it.
bool has_gil();

/// An interpreter that exits ends its daemon threads with `pthread_exit`, which C++ frames do not
/// survive. One of these around a call that may take the GIL makes such a thread sleep instead.
struct ExitBarrier {
  ExitBarrier() = default;
  ExitBarrier(const ExitBarrier&) = delete;
  ExitBarrier& operator=(const ExitBarrier&) = delete;
  ~ExitBarrier();
};

/// The thread is `Busy` meanwhile, since Python may then fork or exit.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) { Busy::enter(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

/// For a thread that may have the GIL already. It is `Idle` meanwhile, since a fork holds the GIL.
class HeldGil {
 public:
  HeldGil();
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  Idle idle_;
  PyGILState_STATE state_;
};

/// For any callable that may run Python code or release the GIL.
template <typename... Arguments>
nanobind::object call_python(nanobind::handle callable, Arguments&&... arguments) {
  const ExitBarrier barrier;
  return callable(std::forward<Arguments>(arguments)...);
}

/// The same for a function of a module.
template <typename... Arguments>
nanobind::object call_in(const char* module, const char* function, Arguments&&... arguments) {
  const nanobind::object callable = nanobind::module_::import_(module).attr(function);
  return call_python(callable, std::forward<Arguments>(arguments)...);
}

/// A reference that any thread may copy and drop.
std::shared_ptr<PyObject> share(nanobind::handle object);

/// Prepares for Ctrl-C, forks and the exit.
void watch_interpreter();

}  // namespace turnout::python

/// In place of nanobind's own, for the sake of `HeldGil` and `call_python`.
template <typename Result, typename... Arguments>
struct nanobind::detail::type_caster<std::function<Result(Arguments...)>> {
  using Function = std::function<Result(Arguments...)>;
  NB_TYPE_CASTER(Function, const_name("collections.abc.Callable[[") +
                               concat(make_caster<Arguments>::Name...) + const_name("], ") +
                               make_caster<Result>::Name + const_name("]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!PyCallable_Check(source.ptr())) return false;
    value = [callable = turnout::python::share(source)](Arguments... arguments) {
      const turnout::python::HeldGil held;
      return cast<Result>(
          turnout::python::call_python(callable.get(), std::forward<Arguments>(arguments)...));
    };
    return true;
  }

  static handle from_cpp(const Function& function, rv_policy, cleanup_list*) noexcept {
    return cpp_function(function).release();
  }
};
