#include "planner/selection/cost.h"

#include <cmath>

#include "kernels/estimate.h"

namespace turnout {
namespace {

Size in_nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

using kernels::duration;

/// Straight from one sample to the next, and beyond the last at its mean rate.
Size on_curve(const Size& bytes, const Curve& curve, double nominal_rate) {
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
              (contract.on_matrix_units ? rates_.matrix_share
               : element_bytes_ >= 8    ? rates_.wide_share
                                        : 1)) {}

  /// A roofline: the slower of arithmetic and memory, after the cost of launching.
  Size total() const {
    const Size moving = price_memory(evaluate_formula(contract_.bytes, facts_), rates_);
    const bool streams = contract_.operation == "map" || contract_.user_kernel;
    if (target_.backend == Backend::cpu) {
      // Other kernels go over their data again while it is in cache, and fetch little meanwhile.
      return launches(contract_.launches) +
             (streams ? max(on_threads(), moving) : on_threads() + moving);
    }
    if (streams) return launches(contract_.launches) + max(duration(operations_, rate_), moving);
    // A thread that waits for loads or for its group takes about as long as a launch does.
    const Size in_groups = launches(1) + with_memory(arithmetic(), moving);
    const int64_t streamed = kernels::streamed_rows(contract_.entry, fact("rows"));
    if (streamed == 0) return launches(contract_.launches) + in_groups;
    const Size is_tiled = is_positive(fact("rows") - streamed);
    return launches(contract_.launches) + is_tiled * in_groups +
           (1 - is_tiled) * max(duration(operations_, rate_), moving);
  }

 private:
  /// The groups of a reduction or a product fetch their first operands, and store their results,
  /// all at about the same time. With fewer rows than fill a tile, the weights stream past instead.
  Size with_memory(const Size& arithmetic, const Size& moving) const {
    constexpr int64_t tile_rows = 64;
    const bool is_product = contract_.operation == "matmul" || contract_.operation == "conv";
    const bool takes_turns =
        is_product ? typical_value(fact("rows")) >= tile_rows : contract_.operation == "reduce";
    return takes_turns ? arithmetic + moving : max(arithmetic, moving);
  }

  Size arithmetic() const {
    kernels::Product product{{}, element_bytes_};
    product.sizes.batches = fact("batches");
    product.sizes.rows = fact("rows");
    product.sizes.columns = fact("columns");
    product.sizes.depth = fact("depth");
    product.sizes.epilogue_cost = typical_value(fact("scalar_operations")) /
                                  std::max<int64_t>(typical_value(fact("elements")), 1);
    const std::optional<Size> own = kernels::estimate(contract_.entry, product, target_, rate_);
    return own ? *own : duration(operations_, rate_);
  }

  Size fact(std::string_view name, const Size& otherwise = 0) const {
    const auto found = facts_.find(name);
    return found == facts_.end() ? otherwise : found->second;
  }

  Size launches(double count) const { return in_nanoseconds(count * rates_.launch_seconds); }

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

Size price_memory(const Size& bytes, const Rates& rates) {
  return on_curve(bytes, rates.memory, rates.bytes_per_second);
}

Size price_transfer(const Size& exact_bytes, const Destination& destination, Direction direction) {
  const Size bytes = manageable(exact_bytes);
  const Rates& rates = destination.target.rates;
  if (destination.target.backend == Backend::cpu) return 0;
  if (rates.upload.empty())
    return in_nanoseconds(rates.launch_seconds) + duration(bytes, rates.link_bytes_per_second);
  if (direction != Direction::either)
    return on_curve(bytes, direction == Direction::to_device ? rates.upload : rates.download, 0);
  Curve mean = rates.upload;
  for (std::size_t i = 0; i < mean.size(); ++i)
    mean[i].seconds = (mean[i].seconds + rates.download.at(i).seconds) / 2;
  return on_curve(bytes, mean, 0);
}

Size price_submission(const Destination& destination) {
  return in_nanoseconds(destination.target.rates.link_seconds);
}

}  // namespace turnout
