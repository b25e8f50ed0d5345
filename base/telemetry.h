#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace turnout {

/// What a compiled program has done since it was loaded, or since its counts were reset.
struct Telemetry {
  struct Kernel {
    int64_t launches = 0;
    double microseconds = 0;  // counted only while kernels are timed
  };

  struct Launch {
    std::string node, kernel, device;
    int64_t nanoseconds = 0;  // when, on the steady clock
  };

  int64_t runs = 0;
  int64_t launches = 0;
  int64_t cache_hits = 0;  // runs that replayed commands which were recorded before
  int64_t bytes_to_device = 0;
  int64_t bytes_to_host = 0;
  std::map<std::string, int64_t> runs_by_route;  // a route is named after its devices
  std::map<std::string, Kernel> kernels;         // by contract
  std::map<std::string, int64_t> peak_bytes;     // by device: constants and working memory
  std::vector<Launch> recent;                    // the last 64, the latest last
};

void add_to(Telemetry& sum, const Telemetry& more);

}  // namespace turnout
