#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/scanner.h"
#include "contracts/contract.h"
#include "contracts/toml.h"

namespace turnout {
namespace {

constexpr int64_t format_version = 1;

constexpr auto layout_names =
    std::to_array<std::string_view>({"any", "strided", "contiguous", "panels", "columns",
                                     "matrices", "interleaved", "joined_groups"});
constexpr auto group_kinds = std::to_array<std::string_view>({"map",
                                                              "reduce",
                                                              "scan",
                                                              "long_scan",
                                                              "scatter",
                                                              "matmul",
                                                              "conv",
                                                              "depthwise_conv",
                                                              "attention",
                                                              "sort",
                                                              "fft",
                                                              "fftn",
                                                              "cholesky",
                                                              "lu",
                                                              "qr",
                                                              "eigh",
                                                              "eig",
                                                              "svd",
                                                              "triangular_solve",
                                                              "all_reduce",
                                                              "all_gather",
                                                              "reduce_scatter",
                                                              "all_to_all",
                                                              "broadcast_from"});
constexpr auto fact_names = std::to_array<std::string_view>({"input_bytes",
                                                             "output_bytes",
                                                             "scalar_operations",
                                                             "elements",
                                                             "element_bytes",
                                                             "batches",
                                                             "rows",
                                                             "columns",
                                                             "depth",
                                                             "groups",
                                                             "spatial_rank",
                                                             "uneven_padding",
                                                             "odd_depth",
                                                             "dot_steps",
                                                             "has_narrow_groups",
                                                             "epsilon_f32",
                                                             "epsilon_f64",
                                                             "missing_types",
                                                             "capability",
                                                             "has_cublaslt",
                                                             "has_cudnn",
                                                             "has_cufft",
                                                             "has_cusolver",
                                                             "has_nccl",
                                                             "is_pivoted",
                                                             "column_bits",
                                                             "has_matrix_units",
                                                             "has_matrix_tiles",
                                                             "has_bf16_matrices",
                                                             "has_whole_vectors",
                                                             "has_broken_vectors",
                                                             "window_places",
                                                             "added_updates",
                                                             "has_atomics",
                                                             "has_byte_matrices",
                                                             "is_plain_attention",
                                                             "has_all_gradients",
                                                             "units",
                                                             "has_warpgroups",
                                                             "sums_over_pixels",
                                                             "has_byte_products",
                                                             "attention_operations"});

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::invalid_file, format, std::forward<Args>(args)...);
}

std::size_t choose(std::span<const std::string_view> choices, std::string_view name) {
  const auto found = std::ranges::find(choices, name);
  if (found == choices.end()) refuse("'{}' is none of {}", name, fmt::join(choices, ", "));
  return found - choices.begin();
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

/// A place in the file, which may be empty. Every complaint about it names its line and its key.
class Field {
 public:
  Field(const toml::table& table, const std::string& source, std::string owner)
      : node_(&table), line_(line_of(table)), source_(&source), owner_(std::move(owner)) {}

  explicit operator bool() const { return node_ != nullptr; }
  int line() const { return line_; }

  Field operator[](std::string_view key) const {
    return inner(table().get(key), fmt::format("{}{}{}", key_, key_.empty() ? "" : ".", key));
  }

  const toml::table& table() const {
    expect(present().is_table(), "expected a table");
    return *node_->as_table();
  }

  bool is_list() const { return present().is_array(); }

  std::vector<Field> list() const {
    expect(is_list() && !node_->as_array()->empty(), "expected a list that is not empty");
    std::vector<Field> entries;
    for (const toml::node& entry : *node_->as_array()) entries.push_back(inner(&entry, key_));
    return entries;
  }

  std::string text() const { return value<std::string>("expected a string"); }
  int64_t integer() const { return value<int64_t>("expected an integer"); }
  bool flag() const { return value<bool>("expected true or false"); }

  double number() const {
    const double found = present().value_or(std::nan(""));
    expect(std::isfinite(found) && found >= 0, "expected a finite number that is not negative");
    return found;
  }

  template <typename Parse>
  auto parsed(const Parse& parse) const {
    const std::string written = text();
    try {
      return parse(written);
    } catch (const Error& error) {
      complain(error.what());
    }
  }

  std::size_t one_of(std::span<const std::string_view> choices) const {
    return parsed([&](const std::string& name) { return choose(choices, name); });
  }

  Size formula() const {
    if (present().is_integer()) return integer();
    return parsed([](const std::string& written) { return parse_size(written, fact); });
  }

  void allow_keys(std::initializer_list<std::string_view> keys) const {
    for (const auto& [key, node] : table()) {
      (*this)[key.str()].expect(std::ranges::count(keys, key.str()) != 0,
                                fmt::format("the key is none of {}", fmt::join(keys, ", ")));
    }
  }

  void expect(bool condition, std::string_view complaint) const {
    if (!condition) complain(complaint);
  }

 private:
  static int line_of(const toml::node& node) { return static_cast<int>(node.source().begin.line); }

  [[noreturn]] void complain(std::string_view complaint) const {
    refuse("{}:{}: {}{}: {}", *source_, line_, owner_, key_, complaint);
  }

  const toml::node& present() const {
    if (!node_) complain("it is missing");
    return *node_;
  }

  template <typename T>
  T value(std::string_view complaint) const {
    const std::optional<T> found = present().value_exact<T>();
    if (!found) complain(complaint);
    return *found;
  }

  Field inner(const toml::node* node, std::string key) const {
    Field field = *this;
    field.node_ = node;
    field.key_ = std::move(key);
    if (node) field.line_ = line_of(*node);
    return field;
  }

  const toml::node* node_;
  int line_;  // for a missing field, that of its table
  const std::string* source_;
  std::string owner_;
  std::string key_;
};

void read_types(const Field& types, Contract& contract) {
  const std::string& operation = contract.operation;
  std::size_t arity = operation == "matmul" || operation == "conv" ||
                              operation == "depthwise_conv" || operation == "cast"
                          ? 2
                          : 1;
  // A user's own operation lists each operand, and then its result.
  if (contract.user_kernel && operation.starts_with("custom.")) {
    for (const auto& [kind, value] : contract.user_kernel->arguments) {
      if (kind == UserKernel::Argument::Kind::input)
        arity = std::max<std::size_t>(arity, value.value() + 2);
    }
  }
  for (const Field& entry : types.list()) {
    if (operation == "matmul" && entry.is_list() && entry.list().size() == 2 &&
        entry.list()[1].text() == "blocks") {
      for (const DTypeInfo& type : all_dtypes()) {
        if (is_quantized(type.dtype))
          contract.types.push_back({entry.list()[0].parsed(parse_dtype), type.dtype});
      }
      continue;
    }
    std::vector<DType> tuple;
    for (const Field& name : entry.is_list() ? entry.list() : std::vector(arity, entry))
      tuple.push_back(name.parsed(parse_dtype));
    entry.expect(tuple.size() == arity, fmt::format("{} takes {} types a tuple", operation, arity));
    contract.types.push_back(std::move(tuple));
  }
}

void read_cost(const Field& cost, Contract& contract) {
  cost.allow_keys({"operations", "bytes", "efficiency", "launches", "unit"});
  constexpr auto units = std::to_array<std::string_view>({"vector", "matrix"});
  contract.on_matrix_units = cost["unit"] && cost["unit"].one_of(units) == 1;
  contract.operations = cost["operations"].formula();
  contract.bytes = cost["bytes"].formula();
  contract.efficiency = cost["efficiency"].number();
  cost["efficiency"].expect(contract.efficiency > 0, "it must be positive");
  if (cost["launches"]) contract.launches = cost["launches"].number();
  contract.lines["cost.operations"] = cost["operations"].line();
  contract.lines["cost.bytes"] = cost["bytes"].line();
}

UserKernel::Argument read_argument(const Field& argument) {
  using enum UserKernel::Argument::Kind;
  constexpr auto inputs = std::to_array<std::string_view>({"input0", "input1", "input2"});
  const std::string text = argument.text();
  if (text == "output") return {output};
  if (text == "scratch") return {scratch};
  if (text.starts_with("input") && !text.starts_with("input_"))
    return {input, static_cast<int64_t>(argument.one_of(inputs))};
  return {formula, argument.formula()};
}

void read_user_kernel(const Field& kernel, Contract& contract) {
  kernel.allow_keys({"name", "operation", "file", "entry", "arguments", "tasks", "group_size",
                     "scratch_bytes", "types", "requires", "layouts", "cost", "precision"});
  // The IR's operations are not known here. planner/selection/user_contracts.cpp checks the name.
  contract.operation = kernel["operation"].text();
  contract.fuses_epilogue = false;
  UserKernel& user = contract.user_kernel.emplace();
  user.content = kernel["file"].parsed([&](const std::string& file) {
    user.file = std::filesystem::path(contract.source).parent_path() / file;
    return read_file(user.file, FileKind::kernel);
  });
  for (const Field& argument : kernel["arguments"].list())
    user.arguments.push_back(read_argument(argument));
  if (kernel["scratch_bytes"] ||
      std::ranges::count(user.arguments, UserKernel::Argument::Kind::scratch,
                         &UserKernel::Argument::kind) != 0) {
    user.scratch_bytes = kernel["scratch_bytes"].formula();
  }
  user.tasks = kernel["tasks"].formula();
  const Field group_size = kernel["group_size"];
  if (contract.backend == Backend::cpu) {
    return group_size.expect(!group_size, "a CPU kernel has no groups of threads");
  }
  const int most = descriptor_of(contract.backend).most_user_threads;
  group_size.expect(group_size.integer() >= 1 && group_size.integer() <= most,
                    fmt::format("it must lie in 1..{}", most));
  user.group_size = static_cast<int>(group_size.integer());
}

void read_generated_kernel(const Field& kernel, Contract& contract) {
  kernel["file"].expect(!kernel["arguments"], "it is missing");
  kernel.allow_keys({"name", "operation", "entry", "types", "requires", "layouts", "fuses_epilogue",
                     "in_place", "cost", "precision"});
  contract.operation = group_kinds[kernel["operation"].one_of(group_kinds)];
  if (kernel["fuses_epilogue"]) contract.fuses_epilogue = kernel["fuses_epilogue"].flag();
  if (kernel["in_place"]) contract.in_place = kernel["in_place"].flag();
}

void read_kernel(const Field& kernel, Contract& contract) {
  for (const auto& [key, node] : kernel.table())
    contract.lines.emplace(key.str(), kernel[key.str()].line());
  (kernel["file"] ? read_user_kernel : read_generated_kernel)(kernel, contract);
  contract.entry = kernel["entry"].text();
  read_types(kernel["types"], contract);
  for (const Field& layout : kernel["layouts"].list()) {
    contract.layouts.push_back(static_cast<Layout>(layout.one_of(layout_names)));
    layout.expect(!contract.user_kernel || contract.layouts.back() == Layout::contiguous,
                  "a kernel from a file takes only contiguous operands");
  }
  if (kernel["requires"]) {
    for (const Field& condition : kernel["requires"].list())
      contract.conditions.push_back(condition.parsed(parse_condition));
  }
  read_cost(kernel["cost"], contract);
  const Field precision = kernel["precision"];
  precision.allow_keys({"ulps", "repeatable"});
  contract.error_ulps = precision["ulps"].number();
  contract.repeatable = precision["repeatable"].flag();
}

std::vector<Contract> read_contracts(const toml::table& table, const std::string& source) {
  const Field file(table, source, "");
  const int64_t version = file["version"].integer();
  file["version"].expect(version == format_version,
                         fmt::format("it has format version {}; this release reads version {}",
                                     version, format_version));
  file.allow_keys({"version", "backend", "kernel"});
  std::vector<Contract> contracts;
  for (const Field& entry : file["kernel"].list()) {
    Contract contract;
    contract.source = source;
    contract.backend = file["backend"].parsed(parse_backend);
    const Field name = entry["name"];
    contract.name = name.text();
    name.expect(!contract.name.empty() && contract.name.find_first_of("\t\n") == std::string::npos,
                "expected a name on one line, without tabs");
    name.expect(std::ranges::count(contracts, contract.name, &Contract::name) == 0,
                fmt::format("two kernels are named '{}'", contract.name));
    read_kernel(Field(entry.table(), source, fmt::format("kernel '{}': ", contract.name)),
                contract);
    contracts.push_back(std::move(contract));
  }
  return contracts;
}

}  // namespace

std::string_view name_of(Layout layout) { return layout_names[static_cast<std::size_t>(layout)]; }

std::vector<Contract> parse_contracts(std::string_view text, const std::string& source) {
  try {
    return read_contracts(toml::parse(text), source);
  } catch (const toml::parse_error& error) {
    refuse("{}:{}: {}", source, error.source().begin.line, error.description());
  }
}

}  // namespace turnout
