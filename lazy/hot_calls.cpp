#include "lazy/hot_calls.h"

#include <unistd.h>

#include <mutex>

#include "base/log.h"
#include "executor/allocator.h"
#include "lazy/background_compiler.h"
#include "lazy/tenure.h"

namespace turnout::lazy {
namespace {

constexpr int least_calls = 8;
constexpr double least_seconds = 0.05;
constexpr std::size_t most_kinds = 64;
/// Packed weights take memory, so they must promise at least this share of the time.
constexpr double least_gain = 0.05;

struct Weight {
  int array;
  std::shared_ptr<Tenure> tenure;
};

struct Special {
  CompiledPointer compiled;
  /// As large as the packed weights, so that they count as memory in use. It is never touched.
  DeviceArray reservation;
};

}  // namespace

/// Calls with the same weights, or with no weights and the same shapes.
struct CallKind {
  Mutex mutex;        // for the rest
  Pattern pattern;    // with symbols for just the sizes that these calls differed in
  int64_t calls = 0;  // that no special plan took
  double seconds_each = 0;
  bool is_claimed = false;  // by a compilation, or for good
  bool has_ended = false;
  std::shared_ptr<const Special> special;

  /// With no further compilation.
  bool end() {
    std::shared_ptr<const Special> dropped;  // freed after the lock
    const std::scoped_lock lock(mutex);
    is_claimed = has_ended = true;
    dropped.swap(special);
    return dropped != nullptr;
  }
};

struct CallKinds {
  Mutex mutex;
  std::map<Extents, std::shared_ptr<CallKind>> by_key;

  /// Null if there are too many that have plans.
  std::shared_ptr<CallKind> find(Extents key) {
    const std::scoped_lock lock(mutex);
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
    if (by_key.size() >= most_kinds) {
      std::erase_if(by_key, [](const auto& entry) {
        CallKind& kind = *entry.second;
        const std::scoped_lock own(kind.mutex);
        return kind.has_ended || (!kind.is_claimed && !kind.special);
      });
    }
    if (by_key.size() >= most_kinds) return nullptr;
    return by_key[std::move(key)] = std::make_shared<CallKind>();
  }
};

std::shared_ptr<CallKinds> new_call_kinds() { return std::make_shared<CallKinds>(); }

namespace {

/// The kinds whose plans hold weights.
class Holders {
 public:
  /// Never destroyed, like the plan cache.
  static Holders& get() {
    static auto* const only = new Holders;
    return *only;
  }

  /// Whether the weights of all plans stay within an eighth of the machine's memory.
  bool has_room(int64_t bytes) {
    for (const std::shared_ptr<CallKind>& kind : alive()) {
      const std::scoped_lock lock(kind->mutex);
      if (kind->special) bytes += std::ssize(kind->special->reservation.array.bytes());
    }
    return bytes <= sysconf(_SC_PHYS_PAGES) / 8 * sysconf(_SC_PAGESIZE);
  }

  void add(const std::shared_ptr<CallKind>& kind) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(holders_, [&](const auto& known) { return known.expired(); });
    holders_.insert(kind);
  }

  std::vector<std::shared_ptr<CallKind>> alive() {
    std::vector<std::shared_ptr<CallKind>> all;
    const std::scoped_lock lock(mutex_);
    for (const std::weak_ptr<CallKind>& holder : holders_) {
      if (auto kind = holder.lock()) all.push_back(std::move(kind));
    }
    return all;
  }

 private:
  Mutex mutex_;
  std::set<std::weak_ptr<CallKind>, std::owner_less<>> holders_;
};

bool is_worth_watching(const Compiled& general, const Inputs& inputs) {
  if (!general.kinds) return false;
  int64_t bytes = 0;
  for (const DeviceArray& input : inputs.arrays)
    bytes += byte_count(input.array.dtype(), input.array.extents());
  return bytes >= least_weight_bytes;
}

std::vector<Weight> repeated_weights(const Compiled& general, const Inputs& inputs,
                                     const Tensors& leaves) {
  std::vector<Weight> weights;
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    const auto [array, element] = inputs.sources[leaf];
    State& state = *leaves[leaf].state();
    if (element >= 0 || !general.is_weight[array] || bytes_of(state) < least_weight_bytes) continue;
    if (std::shared_ptr<Tenure> tenure = Tenure::of(state))
      weights.push_back({array, std::move(tenure)});
  }
  return weights;
}

bool takes(const Compiled& special, const Inputs& inputs) {
  if (special.pattern == inputs.sizes) return true;
  return fits(special.pattern, inputs.sizes) && special.meets_requirements(inputs);
}

/// What a background thread needs of a call. It holds no tensor.
struct Order {
  std::weak_ptr<CallKind> kind;
  Graph graph;
  Pattern pattern;
  Allocator* place;
  const Settings* settings;
  Inputs shapes;
  bool has_weights;
  double seconds_to_beat;

  void carry_out() {
    if (kind.expired()) return;
    auto made = std::make_shared<Special>(
        Special{std::make_shared<const Compiled>(std::move(graph), pattern, *place, settings)});
    if (has_weights) {
      if (made->compiled->predicted_seconds(shapes) > (1 - least_gain) * seconds_to_beat) return;
      int64_t bytes = 0;
      for (const Bytes& constant : made->compiled->program->plan().constants)
        bytes += std::ssize(constant);
      made->reservation = place->allocate(DType::u8, {bytes});
    }
    log(LogLevel::info, "a repeated call has its own plan{}",
        has_weights ? ", with its weights" : "");
    std::shared_ptr<const Special> special = std::move(made);  // the last is freed after the lock
    const std::shared_ptr<CallKind> own = kind.lock();
    if (!own) return;
    const std::scoped_lock lock(own->mutex);
    if (own->has_ended) return;
    own->special.swap(special);
    own->is_claimed = false;
    own->calls = 0;
  }
};

void place_order(const std::shared_ptr<CallKind>& kind, const Pattern& pattern,
                 const Compiled& general, const Request& request,
                 const std::vector<Weight>& weights) {
  Inputs shapes = request.inputs;
  std::set<int> constants;
  int64_t bytes = 0;
  for (const auto& [array, tenure] : weights) {
    shapes.arrays[array].ready.wait();
    constants.insert(array);
    bytes += std::ssize(shapes.arrays[array].array.bytes());
    tenure->at_end([weak = std::weak_ptr(kind)] {
      if (const std::shared_ptr<CallKind> own = weak.lock()) own->end();
    });
  }
  if (!weights.empty()) {
    if (!Holders::get().has_room(bytes)) return;
    Holders::get().add(kind);
  }
  for (DeviceArray& input : shapes.arrays)
    input = {Array::absent(input.array.dtype(), input.array.extents())};
  const auto order = std::make_shared<Order>(
      Order{kind, build_graph(request, pattern, constants), pattern, &request.place,
            compiled_part(request.settings), std::move(shapes), !weights.empty(),
            general.predicted_seconds(request.inputs)});
  compile_in_background([order] { order->carry_out(); });
}

}  // namespace

CompiledPointer plan_for_call(const CompiledPointer& general, const Request& request,
                              const Tensors& leaves) {
  const Inputs& inputs = request.inputs;
  if (!is_worth_watching(*general, inputs)) return general;
  const std::vector<Weight> weights = repeated_weights(*general, inputs, leaves);
  if (weights.empty() && general->pattern == inputs.sizes) return general;
  Extents key;
  for (const auto& [array, tenure] : weights) key.insert(key.end(), {~array, tenure->id});
  if (weights.empty())
    key.assign(inputs.sizes.begin(),
               inputs.sizes.begin() + static_cast<std::ptrdiff_t>(inputs.first_integer));
  const std::shared_ptr<CallKind> kind = general->kinds->find(std::move(key));
  if (!kind) return general;

  std::unique_lock lock(kind->mutex);
  if (kind->special && takes(*kind->special->compiled, inputs))
    return {kind->special, kind->special->compiled.get()};
  if (kind->pattern.empty()) kind->pattern = inputs.sizes;
  for (std::size_t i = 0; i < inputs.sizes.size(); ++i) {
    if (kind->pattern[i] != inputs.sizes[i]) kind->pattern[i] = general->pattern[i];
  }
  const bool is_known = kind->special && kind->special->compiled->pattern == kind->pattern;
  if (kind->is_claimed || is_known || ++kind->calls < least_calls) return general;
  if (kind->calls == least_calls) kind->seconds_each = general->predicted_seconds(inputs);
  // So compiling takes a bounded share of the time, however soon the calls stop.
  if (static_cast<double>(kind->calls) * kind->seconds_each <
      std::max(least_seconds, 2 * general->compile_seconds))
    return general;
  kind->is_claimed = true;
  const Pattern pattern = kind->pattern;
  lock.unlock();
  if (!weights.empty() || pattern != general->pattern)
    place_order(kind, pattern, *general, request, weights);
  return general;
}

bool drop_packed_weights() {
  bool has_dropped = false;
  for (const std::shared_ptr<CallKind>& kind : Holders::get().alive()) has_dropped |= kind->end();
  return has_dropped;
}

}  // namespace turnout::lazy
