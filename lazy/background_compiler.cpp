#include "lazy/background_compiler.h"

#include <mutex>

#include "base/log.h"
#include "executor/workers.h"

namespace turnout::lazy {
namespace {

struct Compiler {
  Mutex mutex;
  std::atomic<bool> is_closed = false;
  std::unique_ptr<Workers> workers = std::make_unique<Workers>(1);
};

/// Never destroyed, since a thread may still come after the exit.
Compiler& compiler() {
  static auto* const only = new Compiler;
  return *only;
}

void shut_down(Compiler* it) {
  std::unique_ptr<Workers> ending;  // joined after the lock
  const std::scoped_lock lock(it->mutex);
  it->is_closed = true;
  ending.swap(it->workers);
}

/// The main thread's own objects go before any static one.
[[gnu::constructor]] void close_at_exit() {
  thread_local const std::unique_ptr<Compiler, decltype(&shut_down)> closer(&compiler(), shut_down);
}

}  // namespace

void compile_in_background(std::function<void()> job) {
  const std::scoped_lock lock(compiler().mutex);
  if (compiler().is_closed) return;
  compiler().workers->add([job = std::move(job)] {
    try {
      if (!compiler().is_closed) job();
    } catch (const std::exception& error) {
      log(LogLevel::info, "a compilation in the background has failed: {}", error.what());
    }
  });
}

}  // namespace turnout::lazy
