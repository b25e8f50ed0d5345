#include "executor/verdict.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "base/log.h"

namespace turnout {

struct Failure {
  Error error;
  uint64_t thread;  // that queued the work
  std::atomic<bool> is_urgent;
  std::atomic<bool> is_raised = false;
};

namespace {

uint64_t this_thread() {
  static std::atomic<uint64_t> next = 0;
  thread_local const uint64_t own = next++;
  return own;
}

/// All that may still have to be told.
struct Ledger {
  Mutex mutex;
  std::vector<std::weak_ptr<Verdict>> open;
  std::vector<std::shared_ptr<Failure>> failures;
  std::atomic<bool> has_failures = false;
  uint32_t generation = process_generation();
};

/// Never destroyed. It is made after a device is open, so its report comes before the driver ends.
std::atomic<Ledger*> ledger_if_any = nullptr;

/// With its lock held. A forked child does not answer for its parent's work.
std::pair<Ledger&, std::unique_lock<Mutex>> open_ledger() {
  static Ledger* const only = [] {
    std::atexit(report_all_failures);
    return ledger_if_any = new Ledger;
  }();
  std::unique_lock lock(only->mutex);
  if (std::exchange(only->generation, process_generation()) != process_generation()) {
    only->open.clear();
    only->failures.clear();
  }
  return {*only, std::move(lock)};
}

template <typename IsDue>
void raise_if(const IsDue& is_due) {
  if (const Ledger* ledger = ledger_if_any; !ledger || !ledger->has_failures) return;
  const auto [ledger, lock] = open_ledger();
  std::optional<Error> first;
  int more = 0;
  std::erase_if(ledger.failures, [&](const std::shared_ptr<Failure>& failure) {
    const bool due = is_due(failure);  // first: its last holder may be raising it just now
    if (!due || failure->is_raised.exchange(true)) return failure->is_raised.load();
    if (first) ++more;
    if (!first) first = failure->error;
    return true;
  });
  ledger.has_failures = !ledger.failures.empty();
  if (!first) return;
  fail(first->code(), "earlier work has failed{}: {}",
       more == 0 ? "" : fmt::format(" {} times, first", more + 1), first->what());
}

}  // namespace

Verdict::Verdict(Event end, std::vector<Pointer> causes, Evidence evidence)
    : end_(end),
      causes_(std::move(causes)),
      evidence_(std::move(evidence)),
      thread_(this_thread()) {}

Verdict::Pointer Verdict::of(Event end, std::vector<Pointer> causes, Evidence evidence) {
  std::erase_if(causes, [](const Pointer& cause) { return cause->has_passed(); });
  if (!evidence.examine && causes.size() <= 1) return causes.empty() ? nullptr : causes[0];
  const auto made = std::make_shared<Verdict>(end, std::move(causes), std::move(evidence));
  {
    const auto [ledger, lock] = open_ledger();
    if (ledger.open.size() == ledger.open.capacity()) {
      std::erase_if(ledger.open, std::mem_fn(&std::weak_ptr<Verdict>::expired));
      ledger.open.reserve(2 * ledger.open.size());
    }
    ledger.open.push_back(made);
  }
  end.then([made] { made->settle(); });  // which also keeps chains of causes short
  return made;
}

/// The work must have ended, and so then has that of the causes.
void Verdict::settle() {
  if (state_ != State::open) return;
  std::vector<Pointer> causes;  // these two die after the lock is released
  Evidence evidence;
  const std::scoped_lock lock(mutex_);
  if (state_ != State::open) return;
  causes.swap(causes_);
  std::swap(evidence, evidence_);
  for (const Pointer& cause : causes) {
    cause->settle();
    if (!failure_) failure_ = cause->failure_;
  }
  try {
    if (!failure_ && evidence.examine) evidence.examine();
  } catch (const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    failure_ = std::make_shared<Failure>(error ? *error : Error(ErrorCode::internal, thrown.what()),
                                         thread_, false);
    const auto [ledger, ledger_lock] = open_ledger();
    ledger.failures.push_back(failure_);
    ledger.has_failures = true;
  }
  if (failure_ && is_urgent_) failure_->is_urgent = true;
  state_ = failure_ ? State::failed : State::passed;
}

bool Verdict::has_failed() {
  if (state_ == State::open) end_.wait();
  settle();
  return state_ == State::failed;
}

void Verdict::raise() {
  if (!has_failed()) return;
  failure_->is_raised = true;
  throw Error(failure_->error);
}

void Verdict::add_flags(const Device& device, Flags& flags) {
  if (std::ranges::count(flags.visited, this) != 0) return;
  flags.visited.push_back(this);
  std::unique_lock lock(mutex_);
  is_urgent_ = true;
  const std::vector<Pointer> causes = causes_;
  const std::optional<DeviceArray> own = evidence_.flags;
  const bool is_visible =
      state_ == State::open && (!evidence_.examine || (own && own->device == &device));
  lock.unlock();
  if (!is_visible) {
    if (!has_failed()) return;
    failure_->is_urgent = flags.has_failed = true;
    return;
  }
  if (own) flags.open.push_back(*own);
  for (const Pointer& cause : causes) cause->add_flags(device, flags);
}

void stamp(std::span<DeviceArray> results, Event end, const std::vector<bool>& independent,
           const Verdict::Pointer& verdict, const Verdict::Pointer& theirs) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i].ready = end;
    results[i].verdict = !independent.empty() && independent[i] ? theirs : verdict;
  }
}

void raise_unread_failures() {
  raise_if([](const std::shared_ptr<Failure>& failure) {
    return failure->thread == this_thread() && (failure->is_urgent || failure.use_count() == 1);
  });
}

void raise_all_failures() {
  if (!ledger_if_any) return;
  const std::vector<std::weak_ptr<Verdict>> open = open_ledger().first.open;
  for (const std::weak_ptr<Verdict>& each : open) {
    if (const Verdict::Pointer verdict = each.lock()) verdict->has_failed();
  }
  raise_if([](const std::shared_ptr<Failure>&) { return true; });
}

void report_all_failures() {
  try {
    raise_all_failures();
  } catch (const std::exception& error) {
    log(LogLevel::warning, "{}", error.what());
  }
}

}  // namespace turnout
