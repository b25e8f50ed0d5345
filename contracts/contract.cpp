#include "contracts/contract.h"

#include <toml++/toml.h>

#include <algorithm>
#include <array>

#include "base/scanner.h"

namespace turnout {
namespace {

constexpr int64_t format_version = 1;

constexpr auto layout_names =
    std::to_array<std::string_view>({"any", "strided", "contiguous", "panels", "columns"});
constexpr auto operations =
    std::to_array<std::string_view>({"map", "reduce", "scan", "scatter", "matmul", "conv"});
constexpr auto fact_names = std::to_array<std::string_view>(
    {"input_bytes", "output_bytes", "scalar_operations", "batches", "rows", "columns", "depth",
     "groups", "spatial_rank", "uneven_padding", "missing_types", "has_cublaslt", "has_cudnn"});

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::invalid_file, format, std::forward<Args>(args)...);
}

std::size_t choose(std::span<const std::string_view> choices, std::string_view name) {
  const auto found = std::ranges::find(choices, name);
  if (found == choices.end()) refuse("'{}' is none of {}", name, fmt::join(choices, ", "));
  return found - choices.begin();
}

void allow_keys(const toml::table& table, std::initializer_list<std::string_view> keys) {
  for (const auto& entry : table) choose(std::span(keys.begin(), keys.size()), entry.first.str());
}

template <typename T>
T required(const toml::table& table, std::string_view key) {
  const std::optional<T> value = table[key].value<T>();
  if (!value) refuse("'{}' is missing or of the wrong kind", key);
  return *value;
}

template <typename T>
T optional(const toml::table& table, std::string_view key, T otherwise) {
  return table.contains(key) ? required<T>(table, key) : otherwise;
}

template <typename Container>
const Container& nested(const toml::table& table, std::string_view key) {
  const Container* inner = table[key].as<Container>();
  if (!inner || inner->empty()) refuse("'{}' is missing, empty or of the wrong kind", key);
  return *inner;
}

std::string text_of(const toml::node& node) {
  const std::optional<std::string> text = node.value<std::string>();
  if (!text) refuse("expected a string at line {}", node.source().begin.line);
  return *text;
}

Size fact(const std::string& name) {
  choose(fact_names, name);
  return Size(Symbol{name, {Interval::unbounded_below, Interval::unbounded}});
}

Condition parse_condition(const std::string& text) {
  Scanner scanner(text);
  const Size left = scanner.size(fact);
  const auto right = [&] { return scanner.size(fact); };
  Size slack;
  if (scanner.accept("==")) {
    const Size difference = left - right();
    slack = min(difference, -difference);
  } else if (scanner.accept("<=")) {
    slack = right() - left;
  } else if (scanner.accept(">=")) {
    slack = left - right();
  } else {
    scanner.expected("==, <= or >=");
  }
  if (!scanner.at_end()) scanner.expected("the end of the condition");
  return {text, slack};
}

void read_types(const toml::array& list, Contract& contract) {
  const std::size_t arity = contract.operation == "matmul" || contract.operation == "conv" ? 2 : 1;
  for (const toml::node& entry : list) {
    std::vector<DType> tuple;
    if (const toml::array* names = entry.as_array()) {
      for (const toml::node& name : *names) tuple.push_back(parse_dtype(text_of(name)));
    } else {
      tuple.assign(arity, parse_dtype(text_of(entry)));
    }
    if (tuple.size() != arity) refuse("{} takes {} types a tuple", contract.operation, arity);
    contract.types.push_back(std::move(tuple));
  }
}

void read_cost(const toml::table& cost, Contract& contract) {
  allow_keys(cost, {"operations", "bytes", "efficiency", "launches"});
  contract.operations = parse_size(required<std::string>(cost, "operations"), fact);
  contract.bytes = parse_size(required<std::string>(cost, "bytes"), fact);
  contract.efficiency = required<double>(cost, "efficiency");
  contract.launches = optional(cost, "launches", 1.0);
  if (!(contract.efficiency > 0 && contract.launches >= 0)) {
    refuse("'efficiency' must be positive, and 'launches' not negative");
  }
}

void read_kernel(const toml::table& table, Contract& contract) {
  allow_keys(table, {"name", "operation", "entry", "types", "requires", "layouts", "fuses_epilogue",
                     "in_place", "cost", "precision"});
  contract.operation = operations[choose(operations, required<std::string>(table, "operation"))];
  contract.entry = required<std::string>(table, "entry");
  contract.fuses_epilogue = optional(table, "fuses_epilogue", true);
  contract.in_place = optional(table, "in_place", false);
  read_types(nested<toml::array>(table, "types"), contract);
  for (const toml::node& layout : nested<toml::array>(table, "layouts")) {
    contract.layouts.push_back(static_cast<Layout>(choose(layout_names, text_of(layout))));
  }
  if (table.contains("requires")) {
    for (const toml::node& condition : nested<toml::array>(table, "requires")) {
      contract.conditions.push_back(parse_condition(text_of(condition)));
    }
  }
  read_cost(nested<toml::table>(table, "cost"), contract);
  const auto& precision = nested<toml::table>(table, "precision");
  allow_keys(precision, {"ulps", "repeatable"});
  contract.error_ulps = required<double>(precision, "ulps");
  contract.repeatable = required<bool>(precision, "repeatable");
}

std::vector<Contract> read_file(const toml::table& file, const std::string& source) {
  if (const auto version = required<int64_t>(file, "version"); version != format_version) {
    refuse("it has format version {}; this release reads version {}", version, format_version);
  }
  allow_keys(file, {"version", "backend", "kernel"});
  std::vector<Contract> contracts;
  for (const toml::node& entry : nested<toml::array>(file, "kernel")) {
    if (!entry.is_table()) refuse("expected [[kernel]] tables");
    Contract contract;
    contract.source = source;
    contract.backend = parse_backend(required<std::string>(file, "backend"));
    contract.name = required<std::string>(*entry.as_table(), "name");
    if (std::ranges::count(contracts, contract.name, &Contract::name) != 0) {
      refuse("two kernels are named '{}'", contract.name);
    }
    with_context(fmt::format("kernel '{}'", contract.name),
                 [&] { read_kernel(*entry.as_table(), contract); });
    contracts.push_back(std::move(contract));
  }
  return contracts;
}

}  // namespace

std::string_view name_of(Layout layout) { return layout_names[static_cast<std::size_t>(layout)]; }

Size evaluate_formula(const Size& formula, const Facts& facts) {
  return formula.substitute([&](const Symbol& symbol) {
    const auto found = facts.find(symbol.name);
    if (found == facts.end()) refuse("'{}' is not known for this operation", symbol.name);
    return found->second;
  });
}

std::optional<std::string> Contract::unmet_condition(const Facts& facts) const {
  for (const Condition& condition : conditions) {
    if (evaluate_formula(condition.slack, facts).bounds().low < 0) return condition.text;
  }
  return std::nullopt;
}

std::vector<Contract> parse_contracts(std::string_view text, const std::string& source) {
  return with_context(source, [&] {
    try {
      return read_file(toml::parse(text), source);
    } catch (const toml::parse_error& error) {
      refuse("line {}: {}", error.source().begin.line, error.description());
    }
  });
}

}  // namespace turnout
