#include "base/telemetry.h"

#include <algorithm>

namespace turnout {

void add_to(Telemetry& sum, const Telemetry& more) {
  constexpr std::ptrdiff_t most_recent = 64;
  for (const auto count : {&Telemetry::runs, &Telemetry::launches, &Telemetry::cache_hits,
                           &Telemetry::bytes_to_device, &Telemetry::bytes_to_host})
    sum.*count += more.*count;
  for (const auto& [route, runs] : more.runs_by_route) sum.runs_by_route[route] += runs;
  for (const auto& [contract, kernel] : more.kernels) {
    sum.kernels[contract].launches += kernel.launches;
    sum.kernels[contract].microseconds += kernel.microseconds;
  }
  for (const auto& [device, bytes] : more.peak_bytes)
    sum.peak_bytes[device] = std::max(sum.peak_bytes[device], bytes);
  std::vector<Telemetry::Launch> recent;
  std::ranges::merge(sum.recent, more.recent, std::back_inserter(recent), {},
                     &Telemetry::Launch::nanoseconds, &Telemetry::Launch::nanoseconds);
  sum.recent.assign(recent.end() - std::min(std::ssize(recent), most_recent), recent.end());
}

}  // namespace turnout
