#include "lazy/plan_cache.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/cancellation.h"
#include "base/log.h"
#include "base/thread_slot.h"
#include "ir/views.h"
#include "lazy/steady_pattern.h"
#include "lazy/telemetry.h"

namespace turnout::lazy {
namespace {

constexpr std::size_t most_entries = 256;
constexpr std::size_t most_variants = 8;
constexpr std::size_t most_shortcuts = 512;
constexpr std::size_t few_inputs = 64;
constexpr int64_t most_summed_symbols = 8;

struct Variant {
  CompiledPointer compiled;
  Extents last_sizes;
  Extents largest_sizes;   // at which its effort was within bounds
  double most_effort = 0;  // beyond which it is worth planning again; 0 until its first use
  std::optional<Extents> only_class;  // of the calls that it takes, under `deterministic`

  bool accepts(const Inputs& inputs) {
    if (inputs.sizes == last_sizes) return true;
    if (!fits(compiled->pattern, inputs.sizes)) return false;
    if (only_class && *only_class != steady_class(inputs)) return false;
    if (!compiled->meets_requirements(inputs) || (!only_class && is_outgrown(inputs))) return false;
    last_sizes = inputs.sizes;
    return true;
  }

  /// The effort counts operations and bytes. Each new plan bears 32 times as much as the last, so a
  /// size that keeps growing meets few of them. The user's promise that sizes vary asks for one.
  bool is_outgrown(const Inputs& inputs) {
    constexpr double most_growth = 32;
    constexpr double worth_a_compilation = 1 << 27;
    if (std::ranges::equal(inputs.sizes, largest_sizes, std::less_equal()) ||
        std::ranges::count(inputs.guesses, Guess::will_vary) != 0)
      return false;
    const SymbolValues symbols = compiled->symbols_for(inputs);
    double effort = 0;
    for (const Plan::Step& step : compiled->program->plan().steps)
      effort += static_cast<double>(step.work.evaluate(symbols)) +
                static_cast<double>(step.bytes.evaluate(symbols));
    if (most_effort == 0) most_effort = std::max(most_growth * effort, worth_a_compilation);
    if (effort <= most_effort) largest_sizes = inputs.sizes;
    return effort > most_effort;
  }
};
using Variants = std::list<Variant>;  // the newest first

/// `earlier` is the pattern of the last plan for this structure.
Variant compile_variant(const Request& request, const std::optional<Pattern>& earlier) {
  const Inputs& inputs = request.inputs;
  const auto build = [&](const Pattern& pattern) { return build_graph(request, pattern); };
  try {
    // Each offset in a concat sums the sizes before it, so symbols for all take quadratic time.
    const bool joins_many =
        inputs.arrays.size() > few_inputs && has_node(build(inputs.sizes), is_wide_concat);
    const bool tunes = request.settings && request.settings->options.tune;  // at fixed sizes only
    Pattern pattern = inputs.sizes;
    if (is_deterministic(request.settings)) {
      pattern = steady_pattern(inputs, build);
    } else if (earlier) {
      pattern = generalize(*earlier, inputs.sizes);
    } else if (!joins_many && !tunes) {
      pattern = find_free_sizes(inputs.sizes, inputs.guesses, build);
    }
    if (pattern != inputs.sizes &&
        !(joins_many && std::ranges::count(pattern, ~most_summed_symbols) != 0)) {
      Variant variant{std::make_shared<const Compiled>(request, pattern)};
      if (is_deterministic(request.settings)) variant.only_class = steady_class(inputs);
      if (variant.accepts(inputs)) return variant;
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    log(LogLevel::info, "a trace needs fixed sizes: {}", error.what());
  }
  return {std::make_shared<const Compiled>(request, inputs.sizes), inputs.sizes};
}

class PlanCache {
 public:
  /// Never destroyed, like the devices that its plans are loaded on.
  static PlanCache& get() {
    static auto* const only = new PlanCache;
    return *only;
  }

  CompiledPointer find(const PlanKey& key, const Inputs& inputs) {
    Shortcuts& own = shortcuts_.own();
    {
      const std::scoped_lock lock(own.mutex);
      if (const auto found = own.plans.find(key.words); found != own.plans.end())
        return touched(found->second);
    }
    const std::scoped_lock lock(mutex_);
    return find_variant(key, inputs);
  }

  CompiledPointer find_or_compile(const PlanKey& key, const Request& request) {
    const Extents structure = structure_in(key);
    std::optional<Pattern> earlier;
    for (std::unique_lock lock(mutex_);;) {
      if (CompiledPointer found = find_variant(key, request.inputs)) return found;
      if (std::exchange(compiling_[structure], process_generation()) != process_generation()) {
        if (const auto entry = entries_.find(structure); entry != entries_.end())
          earlier = entry->second.front().compiled->pattern;
        break;
      }
      has_compiled_.wait_for(lock, std::chrono::milliseconds(10));
      lock.unlock();
      stop_if_cancelled();
      lock.lock();
    }
    const auto finish = [&](const Extents* compiled) {
      const std::scoped_lock lock(mutex_);
      compiling_.erase(*compiled);
      has_compiled_.notify_all();
    };
    const std::unique_ptr<const Extents, decltype(finish)> claim(&structure, finish);
    Variant variant = compile_variant(request, earlier);
    count_compilation();
    return add(structure, std::move(variant));
  }

  void clear() {
    std::map<Extents, Variants> dropped;  // freed after the lock
    const std::scoped_lock lock(mutex_);
    dropped.swap(entries_);
    shortcuts_.for_each([&](Shortcuts& each) {
      const std::scoped_lock own_lock(each.mutex);
      each.plans.clear();
    });
  }

 private:
  /// The plans that a few threads have used, by whole keys. Each has a reference count of its own,
  /// so threads that run one plan write to no common memory here.
  struct Shortcuts {
    Mutex mutex;
    std::unordered_map<Extents, CompiledPointer, ExtentsHash> plans;
  };

  static Extents structure_in(const PlanKey& key) {
    return {key.words.begin(), key.words.begin() + static_cast<std::ptrdiff_t>(key.structure)};
  }

  /// The clock moves only with a compilation, so a loop that has its plans only reads here.
  CompiledPointer touched(CompiledPointer compiled) const {
    if (const uint64_t now = clock_; compiled->last_use != now) compiled->last_use = now;
    return compiled;
  }

  CompiledPointer find_variant(const PlanKey& key, const Inputs& inputs) {
    const auto entry = entries_.find(structure_in(key));
    if (entry == entries_.end()) return nullptr;
    for (Variant& variant : entry->second) {
      if (!variant.accepts(inputs)) continue;
      Shortcuts& own = shortcuts_.own();
      const std::scoped_lock lock(own.mutex);
      if (own.plans.size() >= most_shortcuts) own.plans.clear();
      return touched(own.plans[key.words] = with_own_count(variant.compiled));
    }
    return nullptr;
  }

  CompiledPointer add(const Extents& structure, Variant variant) {
    Variants dropped;  // freed after the lock
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= most_entries && !entries_.contains(structure)) {
      const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) {
        uint64_t last = 0;
        for (const Variant& each : entry.second)
          last = std::max<uint64_t>(last, each.compiled->last_use);
        return last;
      });
      dropped = std::move(entries_.extract(oldest).mapped());
    }
    Variants& variants = entries_[structure];
    if (variants.size() == most_variants)
      dropped.splice(dropped.end(), variants, std::prev(variants.end()));
    for (const Variant& gone : dropped) {
      shortcuts_.for_each([&](Shortcuts& each) {
        const std::scoped_lock own_lock(each.mutex);
        std::erase_if(each.plans, [&](const auto& plan) { return plan.second == gone.compiled; });
      });
    }
    ++clock_;
    return touched(variants.emplace_front(std::move(variant)).compiled);
  }

  PerThread<Shortcuts> shortcuts_;
  alignas(128) std::atomic<uint64_t> clock_ = 0;
  alignas(128) Mutex mutex_;  // for the rest; taken before that of any Shortcuts
  std::map<Extents, Variants> entries_;
  std::map<Extents, uint32_t> compiling_;  // with the generation of the process that began it
  ConditionVariable has_compiled_;
};

}  // namespace

void PlanKey::assign(const Request& request) {
  const auto& [trace, inputs, place, settings] = request;
  words.clear();
  trace.write_key(words);
  words.push_back(reinterpret_cast<int64_t>(&place));
  words.push_back(reinterpret_cast<int64_t>(compiled_part(settings)));
  words.push_back(std::ssize(inputs.sources));
  for (const auto& source : inputs.sources) words.push_back(source.first);
  for (const DeviceArray& input : inputs.arrays) {
    words.push_back((std::ssize(input.array.extents()) << 16) +
                    (static_cast<int64_t>(input.array.dtype()) << 1) + (input.device ? 1 : 0));
  }
  structure = words.size();
  words.insert(words.end(), inputs.sizes.begin(), inputs.sizes.end());
}

CompiledPointer find_plan(const PlanKey& key, const Inputs& inputs) {
  return PlanCache::get().find(key, inputs);
}

CompiledPointer find_or_compile_plan(const PlanKey& key, const Request& request) {
  return PlanCache::get().find_or_compile(key, request);
}

void forget_plans() { PlanCache::get().clear(); }

}  // namespace turnout::lazy
