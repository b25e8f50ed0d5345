#include "planner/measure/tunings.h"

#include <sstream>

#include "base/hash.h"
#include "ir/constants.h"
#include "ir/text.h"
#include "ir/views.h"
#include "planner/audit/findings.h"
#include "planner/measure/records.h"

namespace turnout {
namespace {

/// The first number changes with the meaning of the text.
std::string record_name(int units) { return fmt::format("tunings-2-{}", units); }

std::string entry_name(const std::string& key, const Contract& contract) {
  return key + audit::digest_of(contract);
}

}  // namespace

void Tunings::parse(const std::string& text) {
  std::istringstream lines(text);
  lines.imbue(std::locale::classic());
  Tuning tuning;
  for (std::string name;
       std::getline(lines >> name >> tuning.nanoseconds >> std::ws, tuning.schedule);)
    entries_.emplace(name, tuning);
}

Tunings Tunings::read(const Records& records, int units) {
  Tunings tunings;
  tunings.parse(records.find(record_name(units)).value_or(""));
  return tunings;
}

void Tunings::write(const Records& records, int units) const {
  records.update(record_name(units), [&](const std::optional<std::string>& stored) {
    Tunings all = *this;
    all.parse(stored.value_or(""));
    std::string text;
    for (const auto& [name, tuning] : all.entries_)
      text += fmt::format("{} {} {}\n", name, tuning.nanoseconds, tuning.schedule);
    return text;
  });
}

std::string Tunings::key_of(const Graph& graph, const Node& node) {
  std::string operands;
  for (const Value input : node.inputs) {
    const std::optional<StridedView> view = strided_view(graph, input);
    operands +=
        fmt::format("{} {};", is_constant(graph, input), view ? to_string(view->strides) : "");
  }
  return digest({structure_of(node.body()), operands});
}

std::optional<Tuning> Tunings::find(const std::string& key, const Contract& contract) const {
  if (key.empty() || empty()) return std::nullopt;
  const auto found = entries_.find(entry_name(key, contract));
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

void Tunings::add(const std::string& key, const Contract& contract, Tuning tuning) {
  entries_[entry_name(key, contract)] = std::move(tuning);
}

std::string Tunings::schedule_for(const Graph& graph, const Node& node,
                                  const Contract& contract) const {
  const std::optional<Tuning> tuning = empty() ? std::nullopt : find(key_of(graph, node), contract);
  return tuning ? tuning->schedule : trial;
}

}  // namespace turnout
