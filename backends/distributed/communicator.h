// This process as one rank of a job. MPI would hang, or mix up data, if the ranks' calls differed.
// So before each collective they compare a hash of it, and wait for that with a time limit.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>

#include "backends/distributed/errand.h"
#include "backends/distributed/mpi.h"
#include "base/mutex.h"

namespace turnout {

/// After any error it is broken, and each later collective throws.
class Communicator {
 public:
  /// Joins the job, or gives the same object again. Null if there is no launcher.
  static Communicator* join();
  /// Null until the job has been joined.
  static Communicator* current();

  int rank() const { return mpi_.rank(); }
  int size() const { return mpi_.size(); }
  void set_timeout(double seconds) { timeout_ = seconds; }

  /// As measured on joining.
  double latency_seconds = 0, bytes_per_second = 0;
  /// Whether a second thread can carry a collective without taking a core from the kernels.
  bool can_overlap(int threads) const;

  /// The number of the GPU that this rank takes by default. Ranks that see the same GPUs take them
  /// in turn.
  int own_gpu(Backend backend);
  bool shares_gpu(Backend backend);

  /// Returns once all ranks have come to the same errand.
  void agree(const Errand& errand);
  /// The same, and then it moves the data.
  void run(const Errand& errand, const std::byte* input, std::byte* output);
  /// The text of each rank. All must give the same `purpose`.
  std::vector<std::string> share(std::string purpose, const std::string& text);

  /// The others may have taken garbage from such a run. They get an error at their next collective,
  /// unless they have failed as often.
  void note_failed_run() { ++failed_runs_; }
  /// From any thread: ends a wait for the other ranks.
  void interrupt() { is_interrupted_ = true; }
  /// At the end of the program. With a `status` other than 0, it ends all ranks.
  void leave(int status);
  /// Whether the program itself ends MPI, so that `leave` must come earlier than the exit.
  bool is_guest() const { return mpi_.is_borrowed(); }

 private:
  using Clock = std::chrono::steady_clock;

  explicit Communicator(const Launcher& launcher, SharedLibrary library);
  void meet_neighbours();
  void measure_link();
  void watch_transfers();
  int count_gpus(Backend backend);

  /// Calls `action` once the ranks agree.
  void in_turn(const Errand& errand, double timeout, const std::function<void()>& action);
  void compare(const Errand& errand, double timeout);
  void await(Mpi::Handle request, const Errand& errand, double timeout) const;
  std::vector<std::string> gather(const std::string& text) const;

  Mpi mpi_;
  pid_t process_ = getpid();
  std::atomic<double> timeout_ = 600;
  int ranks_here_ = 1;
  int gpu_turn_ = 0, gpu_rivals_ = 1;             // among the ranks that see the same GPUs
  std::array<std::atomic<int>, 8> gpu_counts_{};  // by backend; 0 until it is known

  SlowMutex mutex_;
  std::array<uint64_t, 2> given_{}, agreed_{};  // MPI may write here after a wait has been given up
  std::string fault_;
  bool is_in_step_ = true;  // whether MPI has no call outstanding, on any rank
  bool has_left_ = false;
  std::atomic<int64_t> failed_runs_ = 0;
  std::atomic<bool> is_interrupted_ = false;
  std::atomic<Clock::time_point> transfer_start_ = Clock::time_point::max();
};

}  // namespace turnout
