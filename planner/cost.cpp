#include "planner/cost.h"

#include <cmath>

#include "kernels/gpu/tiles.h"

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
    const Size launching = duration(contract_.launches * rates_.launch_seconds);
    const Size moving = memory(evaluate_formula(contract_.bytes, facts_));
    if (target_.backend == Backend::cpu) return launching + max(on_threads(), moving) + new_pages();
    return launching + max(duration(operations_, rate_), moving);
  }

 private:
  Size fact(std::string_view name, const Size& otherwise = 0) const {
    const auto found = facts_.find(name);
    return found == facts_.end() ? otherwise : found->second;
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

  /// A large map that was not fused into a reader is most often a result of the graph.
  Size new_pages() const {
    if (contract_.operation != "map" || rates_.fresh_seconds_per_byte == 0) return 0;
    const Size bytes = fact("output_bytes");
    return is_positive(bytes - fresh_result_bytes) *
           duration(bytes, 1 / rates_.fresh_seconds_per_byte);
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
  return KernelPrice(contract, facts, destination.target).total();
}

Size price_transfer(const Size& bytes, const Destination& destination, Direction direction) {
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
