#include "planner/cost.h"

#include <cmath>

namespace turnout {
namespace {

Size duration(double seconds) { return std::llround(seconds * 1e9); }

Size duration(const Size& amount, double per_second) {
  return floor_divide(amount * 16, std::max<int64_t>(std::llround(per_second * 16e-9), 1));
}

}  // namespace

/// A roofline: the slower of arithmetic and memory, after the cost of launching.
Size price_kernel(const Contract& contract, const Facts& facts, const Destination& destination) {
  const Rates& rates = destination.target.rates;
  return duration(contract.launches * rates.launch_seconds) +
         max(duration(evaluate_formula(contract.operations, facts),
                      contract.efficiency * rates.operations_per_second),
             duration(evaluate_formula(contract.bytes, facts), rates.bytes_per_second));
}

Size price_transfer(const Size& bytes, const Destination& destination) {
  const Rates& rates = destination.target.rates;
  return duration(rates.launch_seconds) + duration(bytes, rates.link_bytes_per_second);
}

Size price_submission(const Destination& destination) {
  return duration(destination.target.rates.link_seconds);
}

}  // namespace turnout
