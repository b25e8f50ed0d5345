#include "tools/inspect/page.h"

#include <unordered_map>

#include "ir/text.h"
#include "kernels/user/user_kernel.h"
#include "tools/inspect/description.h"
#include "tools/inspect/listing.h"
#include "tools/inspect/source.h"

namespace turnout::tools {
namespace {

#include "embedded_page.inc"  // page_html, page_style and page_script

/// Most nodes outlive a pass, so each is stored once, and a stage lists their numbers with what
/// connects them.
void add_stages(const ModelFlags& model, const Inspection& inspection, Json& data) {
  Json nodes = Json::array();
  Json stages = Json::array();
  std::unordered_map<std::string, std::size_t> numbers;
  const auto add = [&](Json stage) {
    for (Json& node : stages.emplace_back(std::move(stage))["nodes"]) {
      Json use = Json::object();
      for (const char* key : {"inputs", "results", "within"}) {
        if (node.contains(key)) use[key] = std::move(node[key]);
        node.erase(key);
      }
      const auto [entry, is_new] = numbers.try_emplace(to_text(node, -1), nodes.size());
      if (is_new) nodes.push_back(std::move(node));
      use["node"] = entry->second;
      node = std::move(use);
    }
  };
  if (names_onnx(model.path)) add(describe_source(model));
  std::string previous;
  for (const Stage& stage : inspection.stages) {
    if (std::string text = print_graph(stage.graph, false);
        std::exchange(previous, text) == text && !inspection.is_routed(stage)) {
      stages.push_back({{"name", stage.name}, {"unchanged", true}});
    } else {
      add(describe_stage(inspection, stage));
    }
  }
  data["nodes"] = std::move(nodes);
  data["stages"] = std::move(stages);
}

std::string listing_for(const Inspection& inspection, int kernel) {
  if (!inspection.sources.empty()) return kernels::listing_of(inspection.sources[kernel]);
  try {
    return assembly_of(inspection, kernel);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return fmt::format("There is no listing: {}", error.what());
  }
}

/// Long listings are cut, so that the page stays small enough to send.
Json describe_kernels(const Inspection& inspection) {
  constexpr std::size_t budget = 4 << 20;
  const std::size_t count = inspection.plan.code.size();
  Json listings = Json::array();
  for (std::size_t kernel = 0; kernel < count; ++kernel) {
    const std::string text = listing_for(inspection, static_cast<int>(kernel));
    const std::size_t end = text.find('\n', std::min<std::size_t>(budget / count, 64 << 10));
    listings.push_back({{"language", inspection.sources.empty() ? "asm" : "mlir"},
                        {"text", text.substr(0, end)},
                        {"cut", end < text.size() - 1}});
  }
  return listings;
}

Json describe_profile(const Profile& profile) {
  Json timeline = Json::array();
  for (const ProfiledStep& launch : profile.timeline)
    timeline.emplace_back(to_json(launch))["start_us"] = launch.start_us;
  Json json = to_json(profile);
  json["timeline"] = std::move(timeline);
  return json;
}

/// Without a `<`, nothing in it can end its element or start a comment.
std::string embeddable(const Json& data) {
  std::string text;
  for (const char c : to_text(data, -1)) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace

std::string page_of(const ModelFlags& model, const Inspection& inspection,
                    const std::optional<Profile>& profile) {
  Json data = {{"model", inspection.title},
               {"vanished", describe_fates(inspection.stages.back().lineage)}};
  if (inspection.has_plan()) {
    data["plan"] = describe_plan(inspection);
    data["kernels"] = describe_kernels(inspection);
  }
  if (profile) data["profile"] = describe_profile(*profile);
  add_stages(model, inspection, data);
  return fmt::format(fmt::runtime(page_html), fmt::arg("style", page_style),
                     fmt::arg("script", page_script), fmt::arg("data", embeddable(data)));
}

}  // namespace turnout::tools
