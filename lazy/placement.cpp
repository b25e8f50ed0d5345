#include "lazy/placement.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>

#include "lazy/residence.h"

namespace turnout::lazy {
namespace {

/// What it costs the host to queue a run on a GPU, and twice that to wait for it too.
double least_gpu_seconds(bool waits) { return waits ? 10e-6 : 5e-6; }

struct Ledgers {
  Mutex mutex;
  std::unordered_map<Extents, std::shared_ptr<Ledger>, ExtentsHash> by_key;
};

Ledgers& ledgers() {
  static auto* const all = new Ledgers;
  return *all;
}

/// Four classes to each doubling.
int64_t rounded(int64_t size) {
  if (size < 0) return -rounded(-(size + 1)) - 1;
  const int dropped =
      std::max(static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) - 3, 0);
  return size >> dropped << dropped;
}

}  // namespace

std::shared_ptr<Ledger> Ledger::of(const Collected& found, const Settings& settings, bool waits) {
  constexpr std::size_t most_ledgers = 4096;
  // The same work must get the same device, whichever sizes came before.
  const bool is_exact = settings.options.deterministic;
  thread_local Extents key;
  key.assign({reinterpret_cast<int64_t>(&settings), waits && !is_exact ? 1 : 0});
  found.trace.write_key(key);
  const auto add = [&](const Size& size) {
    key.push_back(is_exact ? size.value() : rounded(size.value()));
  };
  for (const Tensor& leaf : found.leaves) {
    const ArrayType& type = *leaf.state()->type;
    key.push_back((std::ssize(type.shape) << 8) + static_cast<int64_t>(type.dtype));
    std::ranges::for_each(type.shape, add);
  }
  std::ranges::for_each(found.trace.integers, add);

  const std::scoped_lock lock(ledgers().mutex);
  auto& known = ledgers().by_key;
  if (const auto entry = known.find(key); entry != known.end()) return entry->second;
  if (known.size() >= most_ledgers) known.clear();
  return known[key] = std::make_shared<Ledger>(settings, waits || is_exact);
}

void Ledger::forget_all() {
  const std::scoped_lock lock(ledgers().mutex);
  ledgers().by_key.clear();
}

Ledger::Ledger(const Settings& settings, bool waits)
    : waits_(waits), is_deterministic_(settings.options.deterministic) {
  for (const Allocator* place : settings.places) {
    const Rates& nominal = place->device()->target().rates;
    update_seconds(candidates_.emplace_back(Candidate{
        place, holder_of(*place) != nullptr, nominal.link_seconds, nominal.link_bytes_per_second}));
  }
}

double Ledger::transfer_seconds(const Candidate& candidate, double transfers, double bytes) {
  if (!candidate.is_gpu) return 0;
  return (transfers * candidate.link_seconds) + (bytes / candidate.link_bytes_per_second);
}

/// Without a price it is the least that any run takes, so small work is never compiled for a GPU.
void Ledger::update_seconds(Candidate& candidate) const {
  const auto count = static_cast<int>(std::clamp<int64_t>(candidate.runs - 1, 0, enough_samples));
  double seconds = candidate.predicted.value_or(0);
  if (count > 0) {
    std::array sorted = candidate.samples;
    std::sort(sorted.begin(), sorted.begin() + count);
    seconds = sorted[(count - 1) / 2];
  }
  if (count < enough_samples && !is_deterministic_)
    seconds /= std::pow(candidate.doubt, 1 - (static_cast<double>(count) / enough_samples));
  if (candidate.is_gpu) {
    // Runs that nothing waits for overlap with the host and with each other's submission.
    if (!waits_) seconds -= candidate.link_seconds;
    seconds = std::max(seconds, least_gpu_seconds(waits_));
  }
  candidate.seconds = seconds;
}

void Ledger::estimate(Candidate& candidate, const Tensors& leaves) const {
  candidate.each_run = candidate.seconds;
  candidate.once = candidate.whole_move = 0;
  if (is_deterministic_) return;
  candidate.each_run += transfer_seconds(candidate, reads_, bytes_read_);
  for (const Tensor& leaf : leaves) {
    const State& state = *leaf.state();
    if (!state.value) continue;
    const Device* const holder = state.value->device;
    if (is_passed_from_host(state)) continue;  // its copy is part of a run
    const auto bytes = static_cast<double>(bytes_of(state));
    double move = transfer_seconds(candidate, 1, bytes);
    for (const Candidate& other : candidates_) {
      if (&other != &candidate && holder_of(*other.place) == holder)
        move += transfer_seconds(other, 1, bytes);
    }
    candidate.whole_move += move;
    // Where new data came from, more will.
    if (!lies_at(state, *candidate.place))
      (is_fresh(state) ? candidate.each_run : candidate.once) += move;
  }
}

template <typename Cost>
Ledger::Candidate& Ledger::cheapest(Cost cost, const Candidate* other_than) {
  return *std::ranges::min_element(candidates_, {}, [&](const Candidate& candidate) {
    return std::tuple(&candidate == other_than, candidate.avoided_runs > 0, cost(candidate));
  });
}

Ledger::Choice Ledger::choose(const Tensors& leaves) {
  const auto is_on_host = [](const Tensor& leaf) {
    return !leaf.state()->value || !leaf.state()->value->device;
  };
  if (const int left = obvious_runs_; left > 0 && std::ranges::all_of(leaves, is_on_host)) {
    obvious_runs_.store(left - 1, std::memory_order_relaxed);
    return {.device = host_, .is_obvious = true};
  }
  const std::scoped_lock lock(mutex_);
  if (reads_ != 0 || new_reads_ != 0) {
    constexpr double weight = 0.25;
    reads_ += weight * (static_cast<double>(new_reads_.exchange(0)) - reads_);
    bytes_read_ += weight * (static_cast<double>(new_bytes_read_.exchange(0)) - bytes_read_);
    if (reads_ < 1e-3) reads_ = bytes_read_ = 0;
  }
  for (Candidate& candidate : candidates_) estimate(candidate, leaves);
  Candidate& nearest = cheapest([](const Candidate& one) { return one.each_run + one.once; });
  Candidate& best = cheapest([](const Candidate& one) { return one.each_run; });
  Candidate* chosen = &nearest;
  if (nearest.predicted) chosen = &settle(nearest, best);
  const auto device = static_cast<std::size_t>(chosen - candidates_.data());
  if (!chosen->predicted) return {device, true, false};

  for (Candidate& other : candidates_) {
    other.avoided_runs = std::max(other.avoided_runs - 1, 0);
    other.idle_seconds = &other == chosen ? 0 : other.idle_seconds + chosen->each_run;
    // Its samples may be from a bad moment. Another trial then costs about a hundredth of the time.
    if (other.runs > 1 && other.idle_seconds > 300 * (other.each_run + other.whole_move)) {
      other.doubt = 1.5;
      other.predicted = *std::ranges::min_element(
          std::span(other.samples).first(std::min<int64_t>(other.runs - 1, enough_samples)));
      other.runs = 0;
      update_seconds(other);
    }
  }
  const bool is_trial = chosen->runs <= enough_samples;
  // Work this small would lose a tenth of its time to the comparison.
  if (!chosen->is_gpu && !is_trial && chosen->seconds < least_gpu_seconds(waits_)) {
    host_ = device;
    obvious_runs_ = 63;
  }
  return {device, false, is_trial && !is_deterministic_};
}

/// `nearest` ends this run soonest, and `best` would if the operands were there.
Ledger::Candidate& Ledger::settle(Candidate& nearest, Candidate& best) {
  if (Candidate* const last = std::exchange(moved_to_, nullptr)) {
    const bool has_lasted = last->once < last_move_ / 2;
    last->markup = std::clamp(last->markup * (has_lasted ? 0.5 : 2), 1.0, 16384.0);
  }
  for (Candidate& other : candidates_)
    other.credit = std::max(other.credit - (other.each_run - best.each_run), 0.0);
  if (&nearest == &best) {
    // What it saves now pays for the move at once when the same loop begins again on new data.
    const Candidate& next = cheapest([](const Candidate& one) { return one.each_run; }, &best);
    best.credit = std::clamp(best.credit + next.each_run - best.each_run, 0.0, 2 * best.whole_move);
    return best;
  }
  best.credit += nearest.each_run - best.each_run;
  // Work that has come back on the same operands mostly comes many more times.
  const double hope = nearest.runs > 0 ? 16 : 1;
  const double price = (best.once - nearest.once) * best.markup / hope;
  if (best.credit < price) return nearest;
  if (!best.predicted) return best;
  best.credit -= price;
  moved_to_ = &best;
  last_move_ = best.once;
  return best;
}

void Ledger::set_price(std::size_t device, double seconds, const Rates& rates) {
  const std::scoped_lock lock(mutex_);
  Candidate& candidate = candidates_[device];
  candidate.predicted = seconds;
  candidate.link_seconds = rates.link_seconds;
  candidate.link_bytes_per_second = rates.link_bytes_per_second;
  update_seconds(candidate);
}

void Ledger::observe(std::size_t device, double seconds) {
  if (is_deterministic_) return;
  const std::scoped_lock lock(mutex_);
  Candidate& candidate = candidates_[device];
  if (const int64_t sample = candidate.runs++ - 1; sample >= 0)
    candidate.samples[sample % enough_samples] = seconds;
  update_seconds(candidate);
}

void Ledger::note_read(int64_t bytes) {
  ++new_reads_;
  new_bytes_read_ += bytes;
}

bool Ledger::avoid(std::size_t device) {
  constexpr int runs_to_avoid = 1000;
  const std::scoped_lock lock(mutex_);
  obvious_runs_ = 0;
  candidates_[device].avoided_runs = runs_to_avoid;
  if (std::ranges::count(candidates_, 0, &Candidate::avoided_runs) > 0) return true;
  for (Candidate& candidate : candidates_) candidate.avoided_runs = 0;
  return false;
}

}  // namespace turnout::lazy
