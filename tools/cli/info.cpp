#include <algorithm>

#include "tools/cli/commands.h"
#include "tools/cli/table.h"
#include "tools/inspect/contents.h"
#include "tools/inspect/escape.h"

namespace turnout::tools {
namespace {

constexpr std::size_t most_weights = 5;
constexpr std::size_t most_items = 8;
constexpr std::size_t most_characters = 100;

std::string text_of(const Json& value, bool all) {
  if (value.is_array() && value.size() > most_items && !all) return counted(value.size(), "value");
  if (value.is_structured()) {
    std::vector<std::string> parts;
    for (const auto& [key, item] : value.items())
      parts.push_back((value.is_object() ? key + " " : "") + text_of(item, all));
    return fmt::to_string(fmt::join(parts, ", "));
  }
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  return all || text.size() <= most_characters ? text : text.substr(0, most_characters) + "...";
}

void print_header(const Json& contents, bool all) {
  std::vector<Row> rows;
  for (const auto& [key, value] : contents.items()) {
    static const std::set<std::string> sections = {"kind",        "inputs",  "outputs", "operators",
                                                   "unsupported", "weights", "metadata"};
    const bool is_blank = value.is_string() ? value.get<std::string>().empty() : value.empty();
    if (sections.contains(key) || is_blank || value == 0) continue;
    std::string name = key;
    std::ranges::replace(name, '_', ' ');
    rows.push_back(key == "weight_bytes" ? Row{"weights", size_text(value)}
                                         : Row{name, text_of(value, all)});
  }
  print_rows("ll", rows);
}

void print_ports(std::string_view title, const Json& ports) {
  std::vector<Row> rows;
  for (const Json& port : ports) rows.push_back({port["name"], port["type"]});
  fmt::print("\n{}\n", title);
  print_rows("ll", rows);
}

void print_operators(const Json& operators, const Json& unsupported) {
  std::multimap<std::size_t, std::string, std::greater<>> by_count;
  std::size_t nodes = 0;
  for (const auto& [name, count] : operators.items()) nodes += by_count.emplace(count, name)->first;
  std::vector<Row> rows;
  for (const auto& [count, name] : by_count) {
    const bool is_missing = std::ranges::count(unsupported, Json(name)) != 0;
    rows.push_back({std::to_string(count), name, is_missing ? "not supported" : ""});
  }
  fmt::print("\nOperators: {}\n", counted(nodes, "node"));
  print_rows("rll", rows);
}

struct Total {
  std::size_t tensors = 0, elements = 0, bytes = 0;

  void add(const Json& weight) {
    ++tensors;
    elements += weight["elements"].get<std::size_t>();
    bytes += weight["bytes"].get<std::size_t>();
  }
  Row row(const std::string& name) const {
    return {name, counted(tensors, "tensor"), counted(elements, "element"), size_text(bytes)};
  }
};

void print_weights(std::vector<Json> weights, bool all) {
  Total total;
  std::map<std::string, Total> by_type;
  for (const Json& weight : weights) {
    total.add(weight);
    by_type[weight["type"]].add(weight);
  }
  std::vector<Row> rows;
  for (const auto& [type, sum] : by_type) rows.push_back(sum.row(type));
  if (by_type.size() != 1) rows.push_back(total.row("all"));
  fmt::print("\nWeights\n");
  print_rows("lrrr", rows);
  if (weights.empty()) return;

  if (all || weights.size() <= most_weights) {
    fmt::print("\nTensors\n");
  } else {
    fmt::print("\nLargest tensors (--all lists all {})\n", weights.size());
    std::ranges::sort(weights, std::greater(),
                      [](const Json& weight) { return weight["bytes"].get<int64_t>(); });
    weights.resize(most_weights);
  }
  rows.clear();
  for (const Json& weight : weights) {
    rows.push_back(
        {size_text(weight["bytes"]),
         fmt::format("{}[{}]", text_of(weight["type"], true), text_of(weight["shape"], true)),
         weight["name"]});
  }
  print_rows("rll", rows);
}

void print_metadata(const Json& metadata, bool all) {
  std::vector<Row> rows;
  for (const auto& [key, value] : metadata.items()) rows.push_back({key, text_of(value, all)});
  if (!rows.empty()) fmt::print("\nMetadata\n");
  print_rows("ll", rows);
}

}  // namespace

void print_info(const InfoFlags& flags) {
  const Json contents = describe_file(flags.path, flags.mmap);
  if (flags.json) return fmt::print("{}\n", to_text(contents));
  fmt::print("{}: {}\n", printable(flags.path), text_of(contents["kind"], true));
  print_header(contents, flags.all);
  if (contents.contains("inputs")) {
    print_ports("Inputs", contents["inputs"]);
    print_ports("Outputs", contents["outputs"]);
  }
  if (contents.contains("operators"))
    print_operators(contents["operators"], contents.value("unsupported", Json::array()));
  if (contents.contains("weights")) print_weights(contents["weights"], flags.all);
  if (contents.contains("metadata")) print_metadata(contents["metadata"], flags.all);
}

}  // namespace turnout::tools
