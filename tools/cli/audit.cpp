// Each binding is audited in a process of its own. A kernel that crashes then becomes a finding,
// and one that leaves its GPU unusable does not make the bindings after it fail.
#include "planner/audit/audit.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/log.h"
#include "kernels/cache.h"
#include "planner/audit/findings.h"
#include "tools/cli/commands.h"
#include "tools/common/json.h"

namespace turnout::tools {
namespace {

using audit::Verdict;

/// An error without bound is null.
Json to_json(const Verdict& verdict) {
  Json json = {{"cases", verdict.cases},
               {"worst_ulps", verdict.worst_ulps},
               {"findings", Json::array()},
               {"functions", Json::object()}};
  for (const auto& [check, detail] : verdict.findings)
    json["findings"].push_back({{"check", check}, {"detail", detail}});
  for (const auto& [op, dtype, ulps] : verdict.functions)
    json["functions"][info(op).name][info(dtype).name] = ulps;
  return json;
}

struct Exit {
  int status = 0;
  std::string output;
};

Exit run_again(std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail(ErrorCode::io, "cannot make a pipe: {}", std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, std::filesystem::read_symlink("/proc/self/exe").c_str(),
                                &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  Exit exit;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) > 0;)
    exit.output.append(buffer.data(), count);
  close(ends[0]);
  if (error != 0 || waitpid(child, &exit.status, 0) != child)
    fail(ErrorCode::io, "cannot start a process: {}", std::strerror(error != 0 ? error : errno));
  return exit;
}

Json audit_apart(const Contract& contract, const Device& device, const MeasureFlags& flags) {
  const Target& target = device.target();
  std::vector<std::string> arguments = {
      "turnout", "audit", "--in-process", "--kernel=" + contract.name,
      "--device=" +
          (target.backend == Backend::cpu ? "cpu:" + target.architecture : device.info().name)};
  if (flags.threads != 0) arguments.push_back(fmt::format("--threads={}", flags.threads));
  for (const std::string folder : flags.contracts) arguments.push_back("--contracts=" + folder);
  if (flags.quick) arguments.emplace_back("--quick");
  if (logs(LogLevel::info)) arguments.emplace_back(logs(LogLevel::debug) ? "-vv" : "-v");

  const auto [status, output] = run_again(std::move(arguments));
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP}) {
    if (WIFSIGNALED(status) && WTERMSIG(status) == signal)
      return to_json({.findings = {{"failure", fmt::format("it crashes: {}", strsignal(signal))}}});
  }
  if (status != 0) fail(ErrorCode::internal, "the audit of '{}' did not finish", contract.name);
  // The verdict is the last line, after anything that the kernel prints.
  Json verdict = Json::parse(output.substr(output.rfind('\n') + 1), nullptr, false);
  return verdict.is_object() ? verdict
                             : to_json({.findings = {{"failure", "it ends the process"}}});
}

std::string ulps_text(const Json& ulps) {
  return ulps.is_null() ? "unbounded" : fmt::format("{:.1f}", ulps.get<double>());
}

void print_binding(const Json& binding) {
  fmt::print("  {:<24} {:<8}", binding["kernel"].get<std::string>(),
             binding["result"].get<std::string>());
  if (binding["cases"] != 0) {
    fmt::print("{:>4} cases, worst error {} of {} ulps", binding["cases"].get<int>(),
               ulps_text(binding["worst_ulps"]), binding["claimed_ulps"].get<double>());
  } else if (binding["findings"].empty()) {
    fmt::print(" it takes none of the audit's cases on this device");
  }
  fmt::print("\n");
  for (const Json& finding : binding["findings"]) {
    fmt::print("    {}: {}\n", finding["check"].get<std::string>(),
               finding["detail"].get<std::string>());
  }
  if (!binding["findings"].empty() && binding["barred"].is_null())
    fmt::print("    not barred: its results are right, and a busy device spoils times\n");
  if (binding["findings"].empty() && !binding["barred"].is_null())
    fmt::print("    still barred: {}\n", binding["barred"].get<std::string>());
  for (const auto& [name, errors] : binding["functions"].items()) {
    fmt::print("    {:<10}", name);
    for (const auto& [type, ulps] : errors.items()) fmt::print("  {} {}", type, ulps_text(ulps));
    fmt::print("\n");
  }
  std::fflush(stdout);
}

Json audit_and_keep(const Contract& contract, const Device& device, const audit::Bars& bars,
                    const MeasureFlags& flags) {
  const Json found = audit_apart(contract, device, flags);
  Verdict verdict{.cases = found["cases"]};
  for (const Json& finding : found["findings"])
    verdict.findings.push_back({finding["check"], finding["detail"]});
  with_context("the verdict cannot be kept", [&] { bars.keep(contract, verdict, flags.quick); });
  const char* unless_failed = verdict.cases == 0 ? "skipped" : "passed";
  const std::optional<std::string> bar = bars.find(contract);
  Json binding = {{"kernel", contract.name},
                  {"result", verdict.findings.empty() ? unless_failed : "failed"},
                  {"barred", bar ? Json(*bar) : Json()},
                  {"claimed_ulps", contract.error_ulps}};
  binding.update(found);
  return binding;
}

}  // namespace

void run_audit(const MeasureFlags& flags) {
  const CompileOptions options = compile_options({.contracts = flags.contracts});
  const Contract* only = flags.kernel.empty() ? nullptr : &options.bindings.named(flags.kernel);
  kernels::Cache::limit();  // a wrong setting must not pass for a kernel's failure
  const std::vector<std::shared_ptr<Device>> devices = devices_to_measure(flags);
  if (flags.in_process && only) {
    fmt::print("\n{}",
               to_text(to_json(audit::audit_binding(*only, devices[0], options, flags.quick)), -1));
    return;
  }
  Json report = Json::array();
  std::vector<std::string> failures;
  for (const std::shared_ptr<Device>& device : devices) {
    const DeviceInfo& info = device->info();
    if (only && only->backend != info.backend) continue;
    if (!flags.json) fmt::print("{}: {}\n", info.name, info.description);
    const audit::Bars bars(*device, options.cache_folder);
    Json bindings = Json::array();
    for (const Contract& contract : options.bindings.contracts()) {
      if (contract.backend != info.backend || (only && only != &contract)) continue;
      const Json& binding = bindings.emplace_back(audit_and_keep(contract, *device, bars, flags));
      if (!binding["findings"].empty()) failures.push_back(contract.name + " on " + info.name);
      if (!flags.json) print_binding(binding);
    }
    report.push_back({{"device", info.name},
                      {"description", info.description},
                      {"driver", info.driver},
                      {"bindings", bindings}});
  }
  if (report.empty()) fail(ErrorCode::invalid_argument, "no device here runs '{}'", flags.kernel);
  if (flags.json) fmt::print("{}\n", to_text(report, 2));
  if (!failures.empty())
    fail(ErrorCode::invalid_file, "the audit failed for {}", fmt::join(failures, ", "));
}

}  // namespace turnout::tools
