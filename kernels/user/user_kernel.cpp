#include "kernels/user/user_kernel.h"

#include "backends/cpu/library_kernel.h"
#include "kernels/gpu/cuda/nvrtc.h"
#include "kernels/lower.h"

namespace turnout::kernels {
namespace {

/// A user's source is this, the file's name, the count of arguments, and what to build, each on a
/// line of its own.
constexpr std::string_view mark = "// from the file ";

std::string source_of(const Contract& contract, const UserKernel& kernel) {
  std::string name = kernel.file.filename();
  std::erase(name, '\n');
  std::string source = fmt::format("{}{}\n{}\n", mark, name, kernel.arguments.size());
  if (contract.backend != Backend::cpu) return source.append(kernel.content.text());
  return source + cpu::library_kernel_code(contract.entry, kernel.content.text());
}

std::string take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(line.size() + 1);
  return std::string(line);
}

}  // namespace

Routine user_routine(const Contract& contract, const Facts& facts, int inputs) {
  if (!contract.user_kernel) fail(ErrorCode::internal, "'{}' has no file", contract.name);
  const UserKernel& kernel = *contract.user_kernel;
  const auto count = [&](const Size& formula) { return max(evaluate_formula(formula, facts), 0); };
  Launch launch{.source = source_of(contract, kernel),
                .tasks = is_positive(facts.at("elements")) * count(kernel.tasks),
                .group_size = kernel.group_size,
                .work = count(contract.operations)};
  for (const auto& [kind, value] : kernel.arguments) {
    using enum UserKernel::Argument::Kind;
    Argument& argument = launch.arguments.emplace_back();
    switch (kind) {
      case input: argument.buffer = static_cast<int>(value.value()); break;
      case output: argument.buffer = inputs; break;
      case scratch: argument.buffer = Argument::scratch; break;
      case formula: argument.value = evaluate_formula(value, facts); break;
    }
  }
  Routine routine{.launches = {std::move(launch)}, .scratch_bytes = count(kernel.scratch_bytes)};
  if (descriptor_of(contract.backend).has_optional_groups && kernel.group_size > 128)
    routine.features.insert("medium_groups");
  return routine;
}

std::string build_kernel(const std::string& source, const Target& target) {
  if (!source.starts_with(mark)) return lower(source, target);
  std::string_view rest = std::string_view(source).substr(mark.size());
  const std::string file = take_line(rest);
  const int arguments = std::stoi(take_line(rest));
  std::string code(rest);
  return target.descriptor().code == CodeFormat::ptx ? compile_cuda(code, file, arguments, target)
                                                     : code;
}

std::string listing_of(const std::string& source) {
  return source.starts_with(mark) ? source.substr(0, source.find('\n') + 1) : source;
}

}  // namespace turnout::kernels
