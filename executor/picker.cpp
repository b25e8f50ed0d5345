#include "executor/picker.h"

#include "executor/requirements.h"

namespace turnout {
namespace {

constexpr int trials_each = 3;  // the first one records, and is slow
constexpr double doubt = 2;     // how far a prediction may be off
constexpr int runs_to_avoid = 1000;
constexpr std::size_t most_situations = 1024;

}  // namespace

bool reads_in_place(const LoadedPlan& loaded, const Route& route, std::size_t input,
                    const Device* device) {
  return route.uploads[input] && loaded.devices[route.uploads[input]->device].get() == device;
}

double Picker::predict(const Route& route, const Situation& situation) const {
  double nanoseconds =
      predict_nanoseconds(loaded_.plan, route.steps, with_guesses(loaded_.plan, situation.symbols));
  for (std::size_t input = 0; input < situation.residence.size(); ++input) {
    const Device* device = situation.residence[input];
    if (!device) continue;
    if (reads_in_place(loaded_, route, input, device)) {
      nanoseconds -=
          static_cast<double>(route.uploads[input]->nanoseconds.evaluate(situation.symbols));
    } else {
      const Rates& rates = device->target().rates;
      const auto bytes =
          static_cast<double>(loaded_.plan.inputs[input].type.bytes().evaluate(situation.symbols));
      nanoseconds += 1e9 * (rates.link_seconds + (bytes / rates.link_bytes_per_second));
    }
  }
  return nanoseconds;
}

Picker::Options& Picker::options_for(const Situation& situation) {
  if (const auto found = known_.find(situation); found != known_.end()) return found->second;
  check_requirements(loaded_.plan, loaded_.plan.requirements, situation.symbols);
  Options options;
  const Requirement* broken = nullptr;
  for (std::size_t i = 0; i < loaded_.routes.size(); ++i) {
    const Route& route = loaded_.routes[i];
    if (!route.is_allowed) continue;
    const auto unmet = std::ranges::find_if(route.requirements, [&](const Requirement& r) {
      return r.zero.evaluate(situation.symbols) != 0;
    });
    if (unmet == route.requirements.end()) {
      options.push_back({i, predict(route, situation)});
    } else if (!broken) {
      broken = &*unmet;
    }
  }
  if (options.empty() && broken) check_requirements(loaded_.plan, {broken, 1}, situation.symbols);
  if (options.empty()) fail(ErrorCode::device_unavailable, "no route of the plan is allowed");
  std::ranges::sort(options, {},
                    [](const Option& option) { return std::pair(option.predicted, option.route); });
  if (known_.size() == most_situations) known_.clear();
  return known_[situation] = std::move(options);
}

Picker::Option* Picker::next_trial(Options& options) const {
  double to_beat = INFINITY;
  for (Option& option : options) {
    if (option.avoided_runs > 0) continue;
    if (option.trials < trials_each && option.predicted < doubt * to_beat) return &option;
    if (loaded_.plan.deterministic) break;
    to_beat = std::min(to_beat, option.fastest);
  }
  return nullptr;
}

Picker::Pick Picker::pick(const Situation& situation) {
  const std::scoped_lock lock(mutex_);
  Options& options = options_for(situation);
  const Option* chosen = next_trial(options);
  const bool is_trial = chosen != nullptr;
  if (!is_trial) {
    chosen = &*std::ranges::min_element(options, {}, [&](const Option& option) {
      return std::pair(option.avoided_runs > 0,
                       loaded_.plan.deterministic ? option.predicted : option.fastest);
    });
  }
  for (Option& option : options) option.avoided_runs = std::max(option.avoided_runs - 1, 0);
  return {chosen->route, is_trial};
}

void Picker::observe(const Situation& situation, std::size_t route, double nanoseconds) {
  const std::scoped_lock lock(mutex_);
  Option& option = *std::ranges::find(options_for(situation), route, &Option::route);
  option.trials = std::min(option.trials + 1, trials_each);
  option.fastest = std::min(option.fastest, nanoseconds);
}

bool Picker::avoid(const Situation& situation, std::size_t route) {
  const std::scoped_lock lock(mutex_);
  Options& options = options_for(situation);
  std::ranges::find(options, route, &Option::route)->avoided_runs = runs_to_avoid;
  if (std::ranges::count(options, 0, &Option::avoided_runs) > 0) return true;
  for (Option& option : options) option.avoided_runs = 0;
  return false;
}

}  // namespace turnout
