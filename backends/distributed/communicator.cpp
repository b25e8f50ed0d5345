#include "backends/distributed/communicator.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "backends/device.h"
#include "base/cancellation.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/stopwatch.h"

namespace turnout {
namespace {

using Kind = CollectiveArguments::Kind;
using Seconds = std::chrono::duration<double>;

constinit std::atomic<Communicator*> joined = nullptr;

template <typename T>
std::byte* bytes_at(T* address) {
  return reinterpret_cast<std::byte*>(address);
}

}  // namespace

Communicator* Communicator::current() { return joined.load(std::memory_order_acquire); }

Communicator* Communicator::join() {
  if (current()) return current();
  static constinit SlowMutex mutex;
  const std::scoped_lock lock(mutex);
  if (current()) return current();
  const std::optional<Launcher> launcher = Launcher::find();
  if (!launcher) return nullptr;
  std::optional<SharedLibrary> library;
  try {
    library = Mpi::find_library(*launcher);
  } catch (const Error&) {
    if (launcher->ranks == 1) return nullptr;  // as in any shell under srun
    throw;
  }
  // Never destroyed, since its threads run until the process ends.
  joined = new Communicator(*launcher, *library);
  on_exit([](int status, void*) { current()->leave(status); }, nullptr);
  std::thread(&Communicator::watch_transfers, current()).detach();
  return current();
}

Communicator::Communicator(const Launcher& launcher, SharedLibrary library) : mpi_(library) {
  if (size() != launcher.ranks) {
    fail(ErrorCode::device_unavailable,
         "{} has started {} ranks, but the MPI library sees {}; name the launcher's own library in "
         "TURNOUT_MPI_LIBRARY, or give srun the --mpi that the library expects",
         launcher.name, launcher.ranks, size());
  }
  meet_neighbours();
  measure_link();
  log(LogLevel::info, "rank {} of {}: a message takes {:.1f} us, and data moves at {:.2f} GB/s",
      rank(), size(), latency_seconds * 1e6, bytes_per_second / 1e9);
}

void Communicator::meet_neighbours() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  ranks_here_ = static_cast<int>(std::ranges::count(gather(host.data()), host.data()));
  std::string view = host.data();
  for (const Backend backend : gpu_backends()) {
    const char* const variable = descriptor_of(backend).visibility_variable;
    if (const char* const visible = variable ? std::getenv(variable) : nullptr)
      (view += ' ') += visible;
  }
  const std::vector<std::string> views = gather(view);
  gpu_rivals_ = static_cast<int>(std::ranges::count(views, view));
  gpu_turn_ = static_cast<int>(std::count(views.begin(), views.begin() + rank(), view));
}

/// By all-reduces, which take about log2(n) messages in a row, and move their data twice.
void Communicator::measure_link() {
  constexpr int64_t few = 2;
  constexpr int64_t many = 1 << 17;
  std::vector<double> given(many);
  std::vector<double> sums(many);
  const auto sum = [&](int64_t count) {
    mpi_.run({.dtype = DType::f64, .count = count}, bytes_at(given.data()), bytes_at(sums.data()));
  };
  const auto seconds_of = [&](int64_t count) {
    double least = INFINITY;
    for (int round = 0; round < 4; ++round) {
      const Stopwatch clock;
      sum(count);
      least = std::min(least, clock.milliseconds() / 1e3);
    }
    return std::max(least, 1e-9);
  };
  const double short_time = seconds_of(few);
  given[1] = seconds_of(many);
  given[0] = short_time;
  sum(few);
  // Each rank decides by these, so all take the first one's bits.
  mpi_.run({.kind = Kind::broadcast, .dtype = DType::f64, .count = few}, bytes_at(sums.data()),
           bytes_at(given.data()));
  const double ranks = std::max(size(), 2);
  latency_seconds = given[0] / size() / std::ceil(std::log2(ranks));
  bytes_per_second = 2 * (ranks - 1) / ranks * sizeof(double) * many / (given[1] / size());
}

/// A transfer cannot be given up, since MPI would go on writing to memory that has been freed.
void Communicator::watch_transfers() {
  for (;;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const Clock::time_point start = transfer_start_;
    if (start == Clock::time_point::max() || Clock::now() - start < Seconds(timeout_)) continue;
    fmt::print(stderr, "turnout: rank {}: a transfer has not ended in {} s, so the job ends\n",
               rank(), timeout_.load());
    _exit(EXIT_FAILURE);
  }
}

bool Communicator::can_overlap(int threads) const {
  static const auto on_host = static_cast<int>(std::thread::hardware_concurrency());
  return mpi_.allows_threads() && process_ == getpid() &&
         (ranks_here_ < size() || threads < std::min(processor_count(), on_host / ranks_here_));
}

int Communicator::count_gpus(Backend backend) {
  std::atomic<int>& count = gpu_counts_.at(static_cast<std::size_t>(backend));
  if (count != 0) return count;
  try {
    count = std::max(
        static_cast<int>(std::ranges::count(list_devices(backend), false, &DeviceInfo::software)),
        1);
  } catch (const Error&) {
    return 1;  // opening the device then says why there is none
  }
  return count;
}

int Communicator::own_gpu(Backend backend) { return gpu_turn_ % count_gpus(backend); }
bool Communicator::shares_gpu(Backend backend) { return gpu_rivals_ > count_gpus(backend); }

void Communicator::agree(const Errand& errand) {
  in_turn(errand, timeout_, [] {});
}

void Communicator::run(const Errand& errand, const std::byte* input, std::byte* output) {
  in_turn(errand, timeout_, [&] { mpi_.run(errand.call, input, output); });
}

std::vector<std::string> Communicator::share(std::string purpose, const std::string& text) {
  std::vector<std::string> texts;
  in_turn(Errand(std::move(purpose)), timeout_, [&] { texts = gather(text); });
  return texts;
}

void Communicator::in_turn(const Errand& errand, double timeout,
                           const std::function<void()>& action) {
  if (process_ != getpid())
    fail(ErrorCode::device_unavailable,
         "a forked child is no rank, and cannot take part in a collective");
  if (const int ranks = errand.call.ranks; ranks != 0 && ranks != size())
    fail(ErrorCode::invalid_argument, "the plan is for {} ranks, but the world has {}", ranks,
         size());
  if (const int only = errand.call.rank; only >= 0 && only != rank())
    fail(ErrorCode::invalid_argument, "the plan holds the parts of rank {}, but this is rank {}",
         only, rank());
  const std::scoped_lock lock(mutex_);
  if (has_left_) fail(ErrorCode::invalid_argument, "this rank has left the job");
  if (!fault_.empty()) fail(ErrorCode::io, "an earlier collective has failed: {}", fault_);
  try {
    is_in_step_ = false;
    compare(errand, timeout);
    transfer_start_ = Clock::now();
    action();
    transfer_start_ = Clock::time_point::max();
    is_in_step_ = true;
  } catch (const std::exception& error) {
    transfer_start_ = Clock::time_point::max();
    fault_ = dynamic_cast<const Error*>(&error) ? error.what() : "it was interrupted";
    throw;
  }
}

void Communicator::compare(const Errand& errand, double timeout) {
  const int64_t failures = failed_runs_;
  const uint64_t hash = errand.hash + failures;
  // A bit on which the ranks differ is 0 in both results.
  given_ = {hash, ~hash};
  await(mpi_.start_and(given_, agreed_), errand, timeout);
  if ((agreed_[0] | agreed_[1]) == UINT64_MAX) return;
  const std::vector<std::string> texts =
      gather(fmt::format("{}; failed runs so far: {}", errand.text, failures));
  is_in_step_ = true;
  fail(ErrorCode::invalid_argument, "the ranks disagree: {}", describe_difference(texts));
}

void Communicator::await(Mpi::Handle request, const Errand& errand, double timeout) const {
  const Clock::time_point start = Clock::now();
  while (!mpi_.is_done(request)) {
    const Seconds waited = Clock::now() - start;
    // Within a step, a sleep would end too late.
    if (waited < std::chrono::milliseconds(20)) {
      std::this_thread::yield();
      continue;
    }
    if (waited.count() > timeout) {
      fail(ErrorCode::io, "rank {} has waited {} s for the others at {}", rank(), timeout,
           errand.text.substr(0, errand.text.find(';')));
    }
    if (is_interrupted_) fail(ErrorCode::cancelled, "it was interrupted");
    stop_if_cancelled();
    const Idle idle;
    std::this_thread::sleep_for(std::min<Seconds>(waited / 200, std::chrono::milliseconds(10)));
  }
}

std::vector<std::string> Communicator::gather(const std::string& text) const {
  const auto of_all = [&](int64_t bytes) {
    return CollectiveArguments{.kind = Kind::all_gather, .dtype = DType::u8, .count = bytes};
  };
  int64_t length = std::ssize(text);
  Extents lengths(size());
  mpi_.run(of_all(sizeof length), bytes_at(&length), bytes_at(lengths.data()));
  const int64_t longest = std::ranges::max(lengths);
  std::string own = text;
  own.resize(longest);
  std::string all(longest * size(), '\0');
  mpi_.run(of_all(longest), bytes_at(own.data()), bytes_at(all.data()));
  std::vector<std::string> texts;
  for (int i = 0; i < size(); ++i) texts.push_back(all.substr(i * longest, lengths[i]));
  return texts;
}

void Communicator::leave(int status) {
  // A launcher ends the job when a rank exits without a word, so that serves where nothing else
  // can.
  if (process_ != getpid() || mpi_.has_ended() || !mutex_.try_lock()) return;
  mutex_.unlock();
  if (status == 0 && is_in_step_ && fault_.empty() && !has_left_) {
    try {
      in_turn(Errand("the end of its program"), INFINITY, [] {});
    } catch (const std::exception& error) {
      log(LogLevel::warning, "rank {} leaves the job: {}", rank(), error.what());
      status = EXIT_FAILURE;
      // So that a rank which has met the same error can say where.
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }
  const std::scoped_lock lock(mutex_);
  has_left_ = true;
  std::fflush(nullptr);
  if (status == 0 && is_in_step_) return mpi_.end();
  if (size() > 1) mpi_.abort(status == 0 ? EXIT_FAILURE : status);
}

}  // namespace turnout
