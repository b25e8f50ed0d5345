#include "lazy/settings.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/mutex.h"
#include "executor/allocator.h"
#include "executor/devices.h"
#include "lazy/state.h"
#include "passes/transforms/compute.h"
#include "planner/selection/user_contracts.h"

namespace turnout {
namespace {

thread_local const lazy::Settings* current = nullptr;

Options options_of(const lazy::Settings* settings) {
  return settings ? settings->options : Options{.device = ""};
}

bool are_equal(const Options& a, const Options& b) {
  bool equal = true;
  for_each_option([&](const auto& option) { equal &= a.*option.field == b.*option.field; });
  return equal;
}

void set_error_bound(Options& options, double ulps) {
  options.precision = Options().precision;
  options.max_ulps = ulps == accurate_ulps ? std::nullopt : std::optional(ulps);
}

std::vector<Allocator*> automatic_places() {
  std::vector<Allocator*> places = {&lazy::host()};
  offer_gpus([&](const DeviceInfo& info) {
    places.push_back(&lazy::place_of(info.name));
    return true;
  });
  return places;
}

std::vector<Allocator*> places_named(const std::string& list) {
  if (list.empty()) return {};
  if (list == "auto") return automatic_places();
  std::vector<Allocator*> places;
  for (const std::string& name : split_at_commas(list)) {
    Allocator* const place = &lazy::place_of(name);
    if (std::ranges::count(places, place) == 0) places.push_back(place);
  }
  return places;
}

}  // namespace

const lazy::Settings* lazy::current_settings() { return current; }

Options lazy::changed_options(const Settings* outer, const OptionChanges& changes) {
  Options options = options_of(outer);
  if (!changes) return options;
  // Either of these two replaces what the other gave further out.
  const double outer_bound = options.error_bound();
  options.precision.clear();
  options.max_ulps.reset();
  changes(options);
  const bool has_bound = !options.precision.empty() || options.max_ulps;
  if (options.precision.empty()) options.precision = Options().precision;
  set_error_bound(options, has_bound ? options.error_bound() : outer_bound);

  const Options defaults;
  for_each_option([&](const auto& option) {
    if (!option.applies_to(lazy_work) && options.*option.field != defaults.*option.field)
      fail(ErrorCode::invalid_argument, "the option {} applies to a model, not to lazy work",
           option.keyword);
  });
  if (options.compute) check_compute_type(*options.compute);
  for (std::filesystem::path& folder : options.contracts) {
    std::error_code reported_by_the_reader;
    if (!folder.empty()) folder = std::filesystem::absolute(folder, reported_by_the_reader);
  }
  return options;
}

const lazy::Settings* lazy::settings_for(const Options& options) {
  static constinit Mutex mutex;
  static constinit std::list<Settings>* all = nullptr;
  const auto find = [&]() -> const Settings* {
    if (!all) all = new std::list<Settings>;
    const auto found = std::ranges::find_if(
        *all, [&](const Settings& known) { return are_equal(known.options, options); });
    return found == all->end() ? nullptr : &*found;
  };
  if (are_equal(options, options_of(nullptr))) return nullptr;
  if (const std::scoped_lock lock(mutex); const Settings* known = find()) return known;

  if (!options.contracts.empty()) load_bindings(options.contracts);
  Settings made{options, places_named(options.device)};
  Options part = options;
  part.compute.reset();
  if (options.compute) made.recorded = settings_for(part);
  part.device.clear();
  const bool is_all_compiled = are_equal(part, options);
  if (!is_all_compiled) made.compiled = settings_for(part);

  const std::scoped_lock lock(mutex);
  if (const Settings* known = find()) return known;
  Settings& kept = all->emplace_back(std::move(made));
  if (!options.compute) kept.recorded = &kept;
  if (is_all_compiled) kept.compiled = &kept;
  return &kept;
}

const lazy::Settings* lazy::strictest(const Settings* first, const Settings* second) {
  if (first == second) return first;
  Options both = options_of(first);
  const Options other = options_of(second);
  if (both.device.empty()) {
    both.device = other.device;
  } else if (!other.device.empty() && first->places != second->places) {
    fail(ErrorCode::invalid_argument,
         "a transformed function runs as one plan, but its options name the devices '{}' and '{}'",
         both.device, other.device);
  }
  set_error_bound(both, std::min(both.error_bound(), other.error_bound()));
  both.deterministic |= other.deterministic;
  both.driver_only |= other.driver_only;
  both.tune |= other.tune;
  for (const std::filesystem::path& folder : other.contracts) {
    if (std::ranges::count(both.contracts, folder) == 0) both.contracts.push_back(folder);
  }
  return settings_for(both);
}

OptionsScope::OptionsScope(const OptionChanges& changes)
    : OptionsScope(with_context(
          "options", [&] { return lazy::settings_for(lazy::changed_options(current, changes)); })) {
}

OptionsScope::OptionsScope(const lazy::Settings* settings)
    : outer_(std::exchange(current, settings)) {}

OptionsScope::~OptionsScope() { current = outer_; }

}  // namespace turnout
