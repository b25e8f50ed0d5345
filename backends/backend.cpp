#include "backends/backend.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/suggest.h"

namespace turnout {
namespace {

#define ADDRESS(name) &name::descriptor,  // NOLINT(bugprone-macro-parentheses)
constexpr std::array descriptors = {&cpu::descriptor, TURNOUT_GPU_BACKENDS(ADDRESS)};

}  // namespace

const BackendDescriptor& descriptor_of(Backend backend) {
  return *descriptors[static_cast<std::size_t>(backend)];
}

std::vector<Backend> all_backends() {
  std::vector<Backend> all;
  while (all.size() < descriptors.size()) all.push_back(static_cast<Backend>(all.size()));
  return all;
}

std::vector<Backend> gpu_backends() {
  std::vector<Backend> gpus = all_backends();
  std::erase(gpus, Backend::cpu);
  std::ranges::sort(gpus, {}, [](Backend one) { return std::pair(descriptor_of(one).reach, one); });
  return gpus;
}

std::optional<Backend> find_backend(std::string_view name) {
  const auto* found =
      std::ranges::find(descriptors, name.substr(0, name.find(':')), &BackendDescriptor::name);
  if (found == descriptors.end()) return std::nullopt;
  return static_cast<Backend>(found - descriptors.begin());
}

Backend parse_backend(std::string_view name) {
  if (const std::optional<Backend> found = find_backend(name); found && name_of(*found) == name)
    return *found;
  std::vector<std::string> names = {"auto"};
  for (const BackendDescriptor* each : descriptors) names.emplace_back(each->name);
  fail(ErrorCode::invalid_argument, "'{}' is not a backend; expected {} or {}{}", name,
       fmt::join(names.begin() + 1, names.end() - 1, ", "), names.back(),
       did_you_mean(name, names));
}

}  // namespace turnout
