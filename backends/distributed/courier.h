#pragma once

#include <deque>
#include <future>

#include "backends/distributed/errand.h"

namespace turnout {

/// The collectives of one run on host memory. They are carried out in order, on a thread of their
/// own where that lets kernels run meanwhile.
class Courier {
 public:
  /// `threads` is how many the kernels take.
  explicit Courier(int threads) : threads_(threads) {}
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  /// Once it returns, nothing touches the buffers any more.
  ~Courier();

  /// `errand` and the buffers must outlive this object. Unless it `may_overlap`, it returns when
  /// all is done. `number` grows from call to call.
  void send(int number, const Errand& errand, std::span<const int64_t> buffers, bool may_overlap);
  /// For those up to `number`. It throws their errors.
  void wait(int number = INT32_MAX);

 private:
  int threads_;
  std::deque<std::pair<int, std::future<void>>> under_way_;
};

class Communicator;
/// Throws unless the job has been joined.
Communicator& communicator_for(const Errand& errand);

}  // namespace turnout
