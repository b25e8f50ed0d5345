#include "planner/audit/audit.h"

#include <algorithm>

#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "ir/matrices.h"
#include "ir/planning.h"
#include "planner/audit/errors.h"
#include "planner/audit/guards.h"
#include "planner/audit/values.h"
#include "planner/compile.h"
#include "planner/measure/calibration.h"
#include "planner/plan/routines.h"
#include "planner/selection/cost.h"
#include "planner/selection/ranking.h"

namespace turnout::audit {
namespace {

class Auditor {
 public:
  Auditor(const Contract& contract, const std::shared_ptr<Device>& device,
          const CompileOptions& options, bool quick)
      : contract_(contract),
        quick_(quick),
        options_(favouring(contract, options)),
        destination_(forcing({device->info().name, device->target(), {}, device}, contract,
                             options.bindings)) {}

  Verdict run() const {
    const std::vector<Case> cases = cases_for(contract_, quick_);
    std::vector<Verdict> parts(cases.size());
    Progress progress("auditing " + contract_.name, std::ssize(cases));
    parallel_for(cases.size(), [&](std::size_t i) {
      parts[i] = try_case(cases[i], "");
      for (const std::string& schedule : sample_schedules(cases[i], i))
        merge(parts[i], try_case(cases[i], schedule));
      progress.advance();
    });
    Verdict whole;
    for (const Verdict& part : parts) merge(whole, part);
    // What is wrong on dense operands is wrong in every layout too.
    if (has(whole, "error"))
      std::erase_if(whole.findings, [](const Finding& found) { return found.check == "layout"; });
    if (!quick_ && whole.cases != 0 && whole.findings.empty()) {
      noting_failures("timing", whole, [&] { check_cost(whole); });
    }
    return whole;
  }

 private:
  static bool has(const Verdict& verdict, std::string_view check) {
    return std::ranges::count(verdict.findings, check, &Finding::check) != 0;
  }

  static void merge(Verdict& whole, const Verdict& part) {
    whole.cases += part.cases;
    whole.worst_ulps = std::max(whole.worst_ulps, part.worst_ulps);
    for (const Finding& finding : part.findings) {
      if (!has(whole, finding.check)) whole.findings.push_back(finding);
    }
    for (const FunctionError& function : part.functions) {
      const auto same = std::ranges::find_if(whole.functions, [&](const FunctionError& known) {
        return known.op == function.op && known.dtype == function.dtype;
      });
      if (same == whole.functions.end()) {
        whole.functions.push_back(function);
      } else {
        same->ulps = std::max(same->ulps, function.ulps);
      }
    }
  }

  static void noting_failures(const std::string& what, Verdict& verdict,
                              const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      // A device that is full or taken says nothing about the kernel.
      if (error.code() == ErrorCode::out_of_memory || error.code() == ErrorCode::device_unavailable)
        throw;
      verdict.findings.push_back({"failure", fmt::format("{}: {}", what, error.what())});
    }
  }

  /// Null where the contract or the device does not take the case.
  std::unique_ptr<Probe> load(const Case& c, const std::string& schedule = "") const {
    Destination trying = destination_;
    trying.tunings.trial = schedule;
    try {
      auto probe = std::make_unique<Probe>(c.graph(), trying, options_);
      if (probe->uses(contract_.name)) return probe;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
    }
    log(LogLevel::debug, "{} does not take {}", contract_.name, c.describe());
    return nullptr;
  }

  /// Other than the preferred one. The cases take turns at them.
  std::vector<std::string> sample_schedules(const Case& c, std::size_t number) const {
    if (contract_.user_kernel || (quick_ && number % 4 != 0)) return {};
    std::vector<std::string> all;
    try {
      all = candidate_schedules(c.graph(), contract_, destination_, options_);
    } catch (const Error&) {
      return {};  // the case itself reports that
    }
    if (all.size() < 2) return {};
    return {all[1 + (number * 7 % (all.size() - 1))]};
  }

  Verdict try_case(const Case& c, const std::string& schedule) const {
    Verdict verdict;
    noting_failures(c.describe(), verdict, [&] {
      const std::unique_ptr<Probe> probe = load(c, schedule);
      if (!probe) return;
      verdict.cases = 1;
      const GuardedProgram program(*probe);
      try_values(c, program, Pattern::random, verdict);
      try_values(c, program, Pattern::positive, verdict);
      // Integers have no infinity, so rounding to them turns one into NaN.
      const bool rounds_to_integers =
          std::ranges::any_of(c.operands, is_quantized, &TensorType::dtype) &&
          contract_.error_ulps > accurate_ulps;
      // Which parts of a transform an infinity makes NaN depends on the algorithm.
      if (!rounds_to_integers && !is_matrix_operation(c.op) && c.op != Op::fft)
        try_values(c, program, Pattern::edges, verdict);
      if (is_float(c.dtype) && info(c.op).ulps)
        verdict.functions.push_back({c.op, c.dtype, verdict.worst_ulps});
    });
    for (Finding& finding : verdict.findings) {
      if (!schedule.empty()) finding.detail += ", with the schedule " + schedule;
    }
    return verdict;
  }

  void try_values(const Case& c, const GuardedProgram& program, Pattern pattern,
                  Verdict& verdict) const {
    const auto note = [&](const char* check, std::string_view detail) {
      verdict.findings.push_back(
          {check, fmt::format("{}, on {} values: {}", c.describe(), name_of(pattern), detail)});
      log(LogLevel::info, "{}: {}", contract_.name, verdict.findings.back().detail);
    };
    const std::vector<Array> inputs = inputs_for(c, pattern);
    Array first;
    // The first fill is a NaN, which shows in a result that is read before it is written.
    for (int run = 0; run < (quick_ ? 3 : 6); ++run) {
      const auto [result, trespass] = program.run(inputs, std::byte{0xff} >> run);
      if (!trespass.empty()) return note("writes", trespass);
      if (run > 0 && result == first) continue;
      if (run > 0 && contract_.repeatable) return note("repeatability", "two runs differ");
      if (run == 0) first = result;
      const auto [ulps, detail] = worst_error(c, inputs, result);
      verdict.worst_ulps = std::max(verdict.worst_ulps, ulps);
      if (ulps <= contract_.error_ulps) continue;
      return note(
          c.views.empty() || (c.views[0] == View::dense && is_quantized(c.operands.back().dtype))
              ? "error"
              : "layout",
          fmt::format("{}: {:.3g} ulps where it claims {}", detail, ulps, contract_.error_ulps));
    }
  }

  /// A case at one size, with its predicted time and the least that it has taken.
  struct Timed {
    std::string description;
    std::unique_ptr<Probe> probe;
    std::vector<DeviceArray> inputs;
    double predicted = 0;
    double measured = INFINITY;

    void measure() { measured = std::min(measured, probe->seconds(inputs, 0.05)); }
    double mean(double over_seconds) const {
      const Stopwatch clock;
      int runs = 0;
      for (; runs == 0 || clock.milliseconds() < over_seconds * 1e3; ++runs) probe->run(inputs);
      return clock.milliseconds() / 1e3 / runs;
    }
  };

  double predict(const Case& c, const Destination& calibrated) const {
    const Graph routed = optimize_and_route(c.graph(), {&destination_, 1}, options_).routes[0];
    Size nanoseconds = price_submission(calibrated);
    for (int32_t i = 0; i < std::ssize(routed.nodes()); ++i) {
      const std::string& name = routed.nodes()[i].planning().kernel;
      if (name.empty()) continue;
      nanoseconds +=
          price_kernel(name == contract_.name ? contract_ : options_.bindings.named(name),
                       Problem(*body_of(routed, {i}), calibrated.target).facts, calibrated);
    }
    return 1e-9 * static_cast<double>(std::max<int64_t>(nanoseconds.value(), 1));
  }

  void check_cost(Verdict& verdict) const {
    Destination calibrated = destination_;
    calibrated.target.rates = calibrated_rates(*destination_.device, options_.cache_folder);
    constexpr double long_enough = 0.005;
    constexpr int64_t longest_side = 4096;
    constexpr std::size_t compared_sizes = 4;
    std::vector<Timed> ladder;
    for (int64_t side = 16; side <= longest_side; side *= 2) {
      const std::optional<Case> c = growing_case(contract_, side);
      std::unique_ptr<Probe> probe = c ? load(*c) : nullptr;
      if (!c || !probe) continue;
      if (ladder.size() == compared_sizes) ladder.erase(ladder.begin());
      Timed& timed = ladder.emplace_back(Timed{c->describe(), std::move(probe)});
      for (const auto& [name, type] : c->graph().input_ports())
        timed.inputs.push_back(timed.probe->filler(type.dtype, evaluate(type.shape)));
      timed.predicted = predict(*c, calibrated);
      timed.measure();
      if (ladder.size() == compared_sizes && timed.measured > long_enough) break;
    }
    if (ladder.size() < 2) return;

    // The small case may not fill the device, so time that grows too slowly has more leeway.
    Timed& small = ladder.front();
    Timed& large = ladder.back();
    const double predicted = large.predicted / small.predicted;
    for (int attempt = 0; attempt < 10; ++attempt) {
      // On a busy machine a short run often goes undisturbed, and a long one never does. The mean
      // of many short ones suffers as the long one does, and the truth lies between the two.
      const double most = large.measured / small.measured / predicted;
      const double least = large.measured / small.mean(large.measured) / predicted;
      log(LogLevel::info,
          "{}: {} takes {:.1f} us, predicted {:.1f}; time grows {:.2f} to {:.2f} times as fast as "
          "predicted",
          contract_.name, large.description, large.measured * 1e6, large.predicted * 1e6, least,
          most);
      if (least < 6 && most > 1.0 / 16) return;
      small.measure();
      large.measure();
    }
    verdict.findings.push_back(
        {"cost", fmt::format("{} takes {:.1f} times as long as {}, where the formula says {:.1f}",
                             large.description, large.measured / small.measured, small.description,
                             predicted)});
  }

  const Contract& contract_;
  bool quick_;
  CompileOptions options_;
  Destination destination_;
};

}  // namespace

Verdict audit_binding(const Contract& contract, const std::shared_ptr<Device>& device,
                      const CompileOptions& options, bool quick) {
  return Auditor(contract, device, options, quick).run();
}

}  // namespace turnout::audit
