#include "planner/measure/calibration.h"

#include <malloc.h>

#include <map>
#include <mutex>
#include <sstream>

#include "base/cancellation.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "planner/measure/rates.h"
#include "planner/measure/records.h"

namespace turnout {
namespace {

constexpr std::array scalars = {&Rates::operations_per_second, &Rates::bytes_per_second,
                                &Rates::launch_seconds,        &Rates::link_bytes_per_second,
                                &Rates::link_seconds,          &Rates::wide_share,
                                &Rates::matrix_share};
constexpr std::array curves = {&Rates::memory, &Rates::upload, &Rates::download};

/// The first number changes with the meaning of the text.
std::string record_name(const Device& device) {
  return fmt::format("rates-3-{}", device.target().limits.units);
}

std::string to_text(const Rates& rates) {
  std::string text;
  for (const auto scalar : scalars) text += fmt::format("{}\n", rates.*scalar);
  for (const auto curve : curves) {
    text += fmt::format("{}\n", (rates.*curve).size());
    for (const auto& [bytes, seconds] : rates.*curve)
      text += fmt::format("{} {}\n", bytes, seconds);
  }
  return text;
}

std::optional<Rates> find_rates(const Records& records, const std::string& name) {
  std::istringstream text(records.find(name).value_or(""));
  text.imbue(std::locale::classic());
  Rates rates;
  for (const auto scalar : scalars) text >> rates.*scalar;
  for (const auto curve : curves) {
    int count = 0;
    text >> count;
    for (Sample sample{}; count > 0 && text >> sample.bytes >> sample.seconds; --count)
      (rates.*curve).push_back(sample);
  }
  return text ? std::optional(rates) : std::nullopt;
}

/// On an instance of its own, so that nothing which `device` counts or limits is touched.
Rates measure_apart(const Device& device, Effort effort) {
  const Target& target = device.target();
  const Stopwatch clock;
  const Progress progress("calibrating " + device.info().name);
  const Rates rates =
      measure_rates(open_device(target.backend == Backend::cpu ? "cpu:" + target.architecture
                                                               : device.info().name,
                                target.limits.units),
                    effort);
  malloc_trim(0);  // or the probes' arrays would add to the peak of the compilation that follows
  log(LogLevel::info, "calibrating {}: {:.1f} ms", device.info().name, clock.milliseconds());
  return rates;
}

}  // namespace

Rates calibrate(const Device& device, const std::filesystem::path& cache_folder) {
  const Rates rates = measure_apart(device, Effort::thorough);
  Records(device, cache_folder).store(record_name(device), to_text(rates));
  return rates;
}

Rates calibrated_rates(const Device& device, const std::filesystem::path& cache_folder) {
  const Records records(device, cache_folder);
  const std::string name = record_name(device);
  if (const std::optional<Rates> stored = find_rates(records, name)) return *stored;

  // Two measurements at once would spoil each other, and one a process is enough.
  static SlowMutex mutex;
  static std::map<std::filesystem::path, Rates> measured;
  const std::scoped_lock lock(mutex);
  const std::filesystem::path key = records.folder().filename() / name;
  try {
    if (!measured.contains(key)) measured[key] = measure_apart(device, Effort::quick);
  } catch (const Error& error) {
    stop_if_cancelled();
    log(LogLevel::warning, "{} cannot be calibrated, so its rates are nominal: {}",
        device.info().name, error.what());
    return device.target().rates;
  }
  try {
    // Another process may have been faster, and has then compiled with its own figures.
    records.update(name, [&](const std::optional<std::string>& stored) {
      return stored.value_or(to_text(measured[key]));
    });
  } catch (const Error& error) {
    log(LogLevel::info, "the rates are not kept: {}", error.what());  // the kernel cache warns
  }
  return find_rates(records, name).value_or(measured[key]);
}

}  // namespace turnout
