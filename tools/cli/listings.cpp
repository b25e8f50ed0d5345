
#include "tools/cli/commands.h"
#include "tools/common/json.h"

namespace turnout::tools {
namespace {

template <typename List, typename Name>
std::vector<std::string> names_of(const List& list, Name name) {
  std::vector<std::string> names;
  for (const auto& item : list) names.emplace_back(name(item));
  return names;
}

}  // namespace

void print_devices(bool json) {
  Json devices = Json::array();
  for (const Backend backend : all_backends()) {
    try {
      for (const DeviceInfo& device : list_devices(backend)) {
        devices.push_back({{"name", device.name},
                           {"backend", name_of(backend)},
                           {"description", device.description},
                           {"software", device.software},
                           {"vendor", device.vendor},
                           {"memory_bytes", device.memory_bytes},
                           {"identity", device.identity}});
        if (json) continue;
        fmt::print("{:<9} {}{}\n", device.name, device.description,
                   device.software ? " (software)" : "");
        fmt::print("{:<9} {}, {:.1f} GiB, {}\n", "", device.vendor,
                   static_cast<double>(device.memory_bytes) / (1 << 30),
                   device.identity.empty() ? "no UUID" : device.identity);
      }
    } catch (const Error& error) {
      if (!json) fmt::print("{:<9} none: {}\n", name_of(backend), error.what());
    }
  }
  if (json) fmt::print("{}\n", to_text(devices));
}

void print_contracts(const BindingTable& table, bool json) {
  Json contracts = Json::array();
  for (const Contract& c : table.contracts()) {
    const auto types = names_of(c.types, [](const std::vector<DType>& tuple) {
      const bool uniform = std::ranges::count(tuple, tuple[0]) == std::ssize(tuple);
      return fmt::format("{}", fmt::join(std::span(tuple).first(uniform ? 1 : tuple.size()), "x"));
    });
    const auto layouts = names_of(c.layouts, [](Layout layout) { return name_of(layout); });
    const auto conditions =
        names_of(c.conditions, [](const Condition& condition) { return condition.text; });
    contracts.push_back({{"name", c.name},
                         {"operation", c.operation},
                         {"backend", name_of(c.backend)},
                         {"entry", c.entry},
                         {"types", types},
                         {"requires", conditions},
                         {"layouts", layouts},
                         {"fuses_epilogue", c.fuses_epilogue},
                         {"operations", c.operations.text()},
                         {"bytes", c.bytes.text()},
                         {"efficiency", c.efficiency},
                         {"launches", c.launches},
                         {"ulps", c.error_ulps},
                         {"repeatable", c.repeatable},
                         {"source", c.source}});
    if (c.user_kernel) contracts.back()["file"] = c.user_kernel->file.string();
    if (json) continue;
    fmt::print("{:<22} {:<10} {:<23} {}\n", c.name, c.operation,
               fmt::format("{}", fmt::join(layouts, ", ")), fmt::join(types, " "));
    if (!conditions.empty()) fmt::print("{:<22} if {}\n", "", fmt::join(conditions, ", "));
  }
  if (json) fmt::print("{}\n", to_text(contracts));
}

}  // namespace turnout::tools
