#pragma once

#include <functional>
#include <memory>

#include "base/mutex.h"

namespace turnout {

/// Threads that start jobs in the order given. They mostly wait for a device, so they are not among
/// those that compute. Destruction waits for all jobs. A forked child starts with none of them.
class Workers {
 public:
  explicit Workers(std::size_t most_threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// `job` must not throw. It runs `Busy`.
  void add(std::function<void()> job);

 private:
  struct Crew;

  void forget_inherited_crew();
  void serve(Crew& crew);

  std::size_t most_threads_;
  Mutex mutex_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace turnout
