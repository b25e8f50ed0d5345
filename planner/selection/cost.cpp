#include "planner/selection/cost.h"

#include <cmath>

#include "kernels/gpu/contraction/matrix_tiles.h"
#include "kernels/gpu/contraction/tiles.h"
#include "kernels/routine.h"

namespace turnout {
namespace {

Size duration(double seconds) { return std::llround(seconds * 1e9); }

Size duration(const Size& amount, double per_second) {
  // The divisor keeps three digits, and the product stays as far from overflow as that allows.
  const double per_nanosecond = std::min(per_second * 1e-9, 1e15);
  int64_t scale = 1;
  while (scale < 4096 && per_nanosecond * static_cast<double>(scale) < 256) scale *= 4;
  return floor_divide(
      amount * scale,
      std::max<int64_t>(std::llround(per_nanosecond * static_cast<double>(scale)), 1));
}

/// Straight from one sample to the next, and beyond the last at its mean rate.
Size duration(const Size& bytes, const Curve& curve, double nominal_rate) {
  if (curve.empty()) return duration(bytes, nominal_rate);
  Size nanoseconds;
  Sample from{0, 0};
  for (const Sample& to : curve) {
    const int64_t span = to.bytes - from.bytes;
    if (to.seconds > from.seconds) {
      nanoseconds += duration(min(max(bytes - from.bytes, 0), span),
                              static_cast<double>(span) / (to.seconds - from.seconds));
    }
    from = to;
  }
  return nanoseconds +
         duration(max(bytes - from.bytes, 0), static_cast<double>(from.bytes) / from.seconds);
}

/// A price repeats its sizes many times over. Where one is intricate already, as a shape computed
/// from an input's values may be, the price holds for its typical value alone.
Size manageable(const Size& size) {
  constexpr std::size_t longest = 200;
  return size.text().size() > longest ? typical_value(size) : size;
}

/// One node on one device.
class KernelPrice {
 public:
  KernelPrice(const Contract& contract, const Facts& facts, const Target& target)
      : contract_(contract),
        facts_(facts),
        target_(target),
        rates_(target.rates),
        element_bytes_(static_cast<int>(fact("element_bytes", 4).value())),
        operations_(evaluate_formula(contract.operations, facts)),
        rate_(contract.efficiency * rates_.operations_per_second *
              (element_bytes_ >= 8 ? rates_.wide_share : 1)) {}

  /// A roofline: the slower of arithmetic and memory, after the cost of launching.
  Size total() const {
    const Size moving = memory(evaluate_formula(contract_.bytes, facts_));
    const bool streams = contract_.operation == "map" || contract_.user_kernel;
    if (target_.backend == Backend::cpu) {
      // Other kernels go over their data again while it is in cache, and fetch little meanwhile.
      return launches(contract_.launches) +
             (streams ? max(on_threads(), moving) : on_threads() + moving);
    }
    if (streams) return launches(contract_.launches) + max(duration(operations_, rate_), moving);
    // A thread that waits for loads or for its group takes about as long as a launch does.
    const Size in_groups = launches(1) + max(arithmetic(), moving);
    if (!contract_.entry.ends_with("columns") && !contract_.entry.ends_with("panels"))
      return launches(contract_.launches) + in_groups;
    const Size is_tiled = is_positive(fact("rows") - kernels::few_rows);
    return launches(contract_.launches) + is_tiled * in_groups +
           (1 - is_tiled) * max(duration(operations_, rate_), moving);
  }

 private:
  Size arithmetic() const {
    const std::string& entry = contract_.entry;
    if (entry == "gpu_contraction" || entry == "gpu_columns") return in_tiles();
    if (entry != "gpu_matrix_contraction" && entry != "gpu_matrix_columns")
      return duration(operations_, rate_);
    const kernels::ContractionSizes sizes = contraction();
    return duration(kernels::choose_matrix_tile(sizes, target_).effort(sizes, target_),
                    rate_ / target_.limits.units);
  }

  kernels::ContractionSizes contraction() const {
    kernels::ContractionSizes sizes;
    sizes.batches = fact("batches");
    sizes.rows = fact("rows");
    sizes.columns = fact("columns");
    sizes.depth = fact("depth");
    return sizes;
  }

  Size fact(std::string_view name, const Size& otherwise = 0) const {
    const auto found = facts_.find(name);
    return found == facts_.end() ? otherwise : found->second;
  }

  Size launches(double count) const { return duration(count * rates_.launch_seconds); }

  /// The busiest multiprocessor sets the time. It computes whole tiles, slab by slab, and with too
  /// few of them it waits for each slab to arrive.
  Size in_tiles() const {
    const kernels::ContractionSizes sizes = contraction();
    const Limits& limits = target_.limits;
    const kernels::Tile tile = kernels::choose_tile(sizes, element_bytes_, target_);
    const Size parts = tile.parts(sizes, limits);
    const Size groups = ceil_divide(tile.count(sizes) * parts, limits.units);
    const Size slabs = ceil_divide(ceil_divide(sizes.depth, tile.depth), parts);
    // A thread that holds less of the tile loads more for each product.
    const double slowdown = 0.7 + (1.2 / tile.thread_rows) + (1.2 / tile.thread_columns);
    const Size slab =
        duration(2 * tile.rows * tile.columns * tile.depth * slowdown * limits.units / rate_);
    const Size epilogue = duration(max(operations_ - sizes.operations(), 0), rate_);
    const Size adding_parts = is_positive(parts - 1) * launches(2);
    return slabs * max(groups * slab, launches(0.5)) + epilogue + adding_parts;
  }

  Size memory(const Size& bytes) const {
    return duration(bytes, rates_.memory, rates_.bytes_per_second);
  }

  /// A thread is woken only for so much work, so a small kernel runs at the rate of one.
  Size on_threads() const {
    constexpr int64_t work_of_one_thread = 1 << 17;
    return max(duration(operations_, rate_),
               duration(min(operations_, work_of_one_thread), rate_ / target_.limits.units));
  }

  const Contract& contract_;
  const Facts& facts_;
  const Target& target_;
  const Rates& rates_;
  int element_bytes_;
  Size operations_;
  double rate_;
};

}  // namespace

Size price_kernel(const Contract& contract, const Facts& facts, const Destination& destination) {
  Facts simple = facts;
  for (auto& fact : simple) fact.second = manageable(fact.second);
  return KernelPrice(contract, simple, destination.target).total();
}

Size price_transfer(const Size& exact_bytes, const Destination& destination, Direction direction) {
  const Size bytes = manageable(exact_bytes);
  const Rates& rates = destination.target.rates;
  if (destination.target.backend == Backend::cpu) return 0;
  if (rates.upload.empty())
    return duration(rates.launch_seconds) + duration(bytes, rates.link_bytes_per_second);
  if (direction != Direction::either)
    return duration(bytes, direction == Direction::to_device ? rates.upload : rates.download, 0);
  Curve mean = rates.upload;
  for (std::size_t i = 0; i < mean.size(); ++i)
    mean[i].seconds = (mean[i].seconds + rates.download.at(i).seconds) / 2;
  return duration(bytes, mean, 0);
}

Size price_submission(const Destination& destination) {
  return duration(destination.target.rates.link_seconds);
}

}  // namespace turnout
