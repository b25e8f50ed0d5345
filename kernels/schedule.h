// A schedule is one way to run an algorithm: its tiles, vector width, stages and so on. Each
// algorithm has a struct for that, lists the values that are valid for a request, and estimates
// their times. The best estimate wins, unless a measurement names another.
#pragma once

#include <algorithm>

#include "kernels/routine.h"

namespace turnout::kernels {

template <typename T>
concept Schedule = requires { T::algorithm; };

/// As in `tiles rows=64 columns=32`. That is how a schedule is shown and stored.
template <Schedule T>
std::string text_of(const T& schedule) {
  std::string text(T::algorithm);
  for_each_field(schedule, [&](std::string_view name, int64_t value) {
    text += fmt::format(" {}={}", name, value);
  });
  return text;
}

/// The candidate that `request` asks for, or else the first with the least `estimate`. It is noted
/// in `routine`.
template <Schedule T>
T choose(const Request& request, Routine& routine, const std::vector<T>& candidates,
         const auto& estimate) {
  std::vector<std::pair<double, const T*>> ranked;
  for (const T& candidate : candidates) ranked.emplace_back(estimate(candidate), &candidate);
  std::ranges::sort(ranked);
  const T* chosen = ranked.at(0).second;
  for (const auto& [time, candidate] : ranked) {
    if (request.lists_candidates) routine.candidates.push_back(text_of(*candidate));
    if (!request.schedule.empty() && request.schedule == text_of(*candidate)) chosen = candidate;
  }
  routine.note_schedule(text_of(*chosen));
  return *chosen;
}

/// The same for `candidates` that are in the order of preference.
template <Schedule T>
T choose(const Request& request, Routine& routine, const std::vector<T>& candidates) {
  return choose(request, routine, candidates, [](const T&) { return 0.0; });
}

}  // namespace turnout::kernels
