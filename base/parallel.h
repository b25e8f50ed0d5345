// The threads that compute. They are one pool for the process, and a forked child starts its own.
// A caller works too, takes up nobody else's work, and is joined only by threads that are free. So
// calls may nest, come from several threads, and be made under a lock.
#pragma once

#include <cstddef>

namespace turnout {

/// A callable that takes an index, by reference.
class IndexedWork {
 public:
  template <typename Work>
  IndexedWork(const Work& work)
      : work_(&work),
        call_([](const void* it, std::size_t index) { (*static_cast<const Work*>(it))(index); }) {}

  void operator()(std::size_t index) const { call_(work_, index); }

 private:
  const void* work_;
  void (*call_)(const void*, std::size_t);
};

/// The processors on which the process may run.
int processor_count();

/// Calls `work` for each index below `count`. The first exception ends it, and is thrown here.
void parallel_for(std::size_t count, IndexedWork work, int most_threads = processor_count());

/// Calls `work(0)`, and meanwhile `work(1)` up to `work(threads - 1)` on those threads that come in
/// time. Each call must go on until nothing is left to begin. An index tends to keep its thread.
void work_together(int threads, IndexedWork work);

}  // namespace turnout
