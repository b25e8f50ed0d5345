#include "tools/cli/profile.h"

#include <CLI/CLI.hpp>

#include "base/scanner.h"
#include "base/writing.h"
#include "tools/cli/summary.h"
#include "tools/common/json.h"
#include "tools/inspect/inspection.h"

namespace turnout::tools {
namespace {

struct ProfileFlags {
  InputFlags inputs;
  double seconds = 1;
  std::string trace;
  ReportFlags report;
};

/// In the Trace Event Format, with a track for each device.
Json trace_of(const Profile& profile) {
  Json events = Json::array();
  std::map<std::string, std::size_t> tracks;
  events.push_back(
      {{"ph", "M"}, {"name", "process_name"}, {"pid", 1}, {"args", {{"name", "turnout"}}}});
  for (const auto& entry : profile.roofs) {
    const std::size_t track = tracks.size() + 1;
    tracks[entry.first] = track;
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 1},
                      {"tid", track},
                      {"args", {{"name", entry.first}}}});
  }
  // A viewer counts whole nanoseconds, and drops a slice that its rounding makes overlap another.
  const auto rounded = [](double microseconds) { return std::floor(microseconds * 8) / 8; };
  for (const ProfiledStep& launch : profile.timeline) {
    const double start = rounded(launch.start_us);
    events.push_back(
        {{"ph", "X"},
         {"name", launch.node.empty() ? launch.kernel : launch.node},
         {"cat", launch.kernel},
         {"pid", 1},
         {"tid", tracks.at(launch.device)},
         {"ts", start},
         {"dur", std::max(rounded(launch.start_us + launch.microseconds - 1e-6) - start, 0.0)},
         {"args", to_json(launch)}});
  }
  return {{"traceEvents", events}, {"displayTimeUnit", "ns"}};
}

void print_table(const Profile& profile) {
  ProfiledStep total;
  for (const ProfiledStep& step : profile.steps) {
    total.microseconds += step.microseconds;
    total.predicted_us += step.predicted_us;
    total.floor_us += step.floor_us;
    total.operations += step.operations;
    total.bytes += step.bytes;
  }
  const auto print_row = [&](const ProfiledStep& step, const std::string& name) {
    const auto per_us = [&](double amount) {
      return step.microseconds > 0 ? amount / step.microseconds : 0;
    };
    fmt::print("{:>11.1f} {:>9.1f} {:>9.1f} {:>7.0f}% {:>8.1f} {:>7.1f}  {:<9} {:<20} {}\n",
               step.microseconds, step.predicted_us, step.floor_us, 100 * per_us(step.floor_us),
               per_us(static_cast<double>(step.operations)) / 1e3,
               per_us(static_cast<double>(step.bytes)) / 1e3, step.device, step.kernel, name);
  };
  fmt::print("{:>11} {:>9} {:>9} {:>8} {:>8} {:>7}  {:<9} {:<20} node\n", "measured us",
             "predicted", "floor", "of roof", "GFLOP/s", "GB/s", "device", "kernel");
  for (const ProfiledStep& step : profile.steps)
    print_row(step, quote(step.node) +
                        (step.launches > 1 ? fmt::format(", {} times", step.launches) : ""));
  print_row(total, fmt::format("all {} steps", profile.steps.size()));
}

void print_run(const Profile& profile, bool has_inputs) {
  fmt::print("A run on {} takes {:.3f} ms without timers{}.\n", profile.route, profile.median_ms,
             sizes_clause(profile.sizes, has_inputs));
}

void print_roofs(const Profile& profile) {
  for (const auto& [device, roof] : profile.roofs)
    fmt::print("The roof of {} is {:.0f} GFLOP/s in f32, {:.0f} in f64, and {:.1f} GB/s.\n", device,
               roof.operations_per_second / 1e9, roof.wide_operations_per_second / 1e9,
               roof.bytes_per_second / 1e9);
}

void print_report(const Profile& profile, const ProfileFlags& flags) {
  if (flags.report.json) return fmt::print("{}\n", to_text(to_json(profile)));
  if (!flags.report.has_summary()) {
    print_table(profile);
    fmt::print("\n");
    print_run(profile, !flags.inputs.empty());
    return print_roofs(profile);
  }
  print_run(profile, !flags.inputs.empty());
  print_summary(profile.steps);
  fmt::print("\n");
  print_roofs(profile);
  fmt::print("{}\n", flags.report.all ? "" : "--all adds each step, beside its prediction.");
  if (flags.report.all) print_table(profile);
}

}  // namespace

Json to_json(const ProfiledStep& step) {
  return {{"node", step.node},
          {"label", step.label},
          {"kernel", step.kernel},
          {"device", step.device},
          {"launches", step.launches},
          {"measured_us", step.microseconds},
          {"predicted_us", step.predicted_us},
          {"floor_us", step.floor_us},
          {"operations", step.operations},
          {"bytes", step.bytes}};
}

Json to_json(const Profile& profile) {
  Json json = {{"median_ms", profile.median_ms},
               {"route", profile.route},
               {"sizes", named_sizes(profile.sizes)},
               {"roofs", Json::object()},
               {"steps", Json::array()}};
  for (const auto& [device, roof] : profile.roofs)
    json["roofs"][device] = {{"operations_per_second", roof.operations_per_second},
                             {"wide_operations_per_second", roof.wide_operations_per_second},
                             {"bytes_per_second", roof.bytes_per_second}};
  for (const ProfiledStep& step : profile.steps) json["steps"].push_back(to_json(step));
  return json;
}

void define_profile(CLI::App& command, const ModelFlags& model) {
  const auto flags = std::make_shared<ProfileFlags>();
  flags->inputs.add_to(command);
  command.add_option("--seconds", flags->seconds, "How long to measure")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--trace", flags->trace, "Write one run as a trace that Perfetto opens")
      ->type_name("OUT.json");
  flags->report.add_to(command, "After the summary, list each step");
  command.callback([&model, flags] {
    const Profile profile = profile_model(model, flags->inputs, flags->seconds);
    if (!flags->trace.empty()) write_file(flags->trace, to_text(trace_of(profile), -1) + "\n");
    print_report(profile, *flags);
  });
}

}  // namespace turnout::tools
