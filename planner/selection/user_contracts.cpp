#include "planner/selection/user_contracts.h"

#include <algorithm>

#include "backends/abi.h"
#include "base/error.h"
#include "ir/opaque.h"
#include "kernels/user/binaries.h"

namespace turnout {
namespace {

void expect(bool condition, std::string_view complaint) {
  if (!condition) fail(ErrorCode::invalid_file, "{}", complaint);
}

bool is_known(std::string_view fact, Op op) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, fact) != 0;
  };
  if (fact == "scalar_operations") return !is_row_composite(op);
  if (fact == "rows" || fact == "columns") return !is_scalar(op);
  if (fact == "batches") return op == Op::matmul || op == Op::custom;
  if (is_among({"depth", "odd_depth", "dot_steps", "has_matrix_tiles", "has_matrix_units",
                "has_bf16_matrices", "has_byte_matrices", "has_whole_vectors",
                "has_broken_vectors"}))
    return op == Op::matmul;
  if (fact == "is_pivoted" || fact == "column_bits") return op == Op::custom;
  if (fact.starts_with("epsilon")) return op == Op::layer_norm;
  // No user can supply a convolution or attention.
  return !is_among({"groups", "has_narrow_groups", "spatial_rank", "uneven_padding",
                    "sums_over_pixels", "attention_operations", "has_all_gradients",
                    "is_plain_attention"});
}

void check_formulas(const Contract& contract, const UserKernel& kernel, Op op) {
  const auto check = [&](std::string_view field, const Size& formula) {
    formula.for_each_symbol([&](const Symbol& fact) {
      expect(is_known(fact.name, op),
             fmt::format("{}: '{}' is not known for {}", contract.place_of(field), fact.name,
                         info(op).name));
    });
  };
  for (const Condition& condition : contract.conditions) check("requires", condition.slack);
  for (const UserKernel::Argument& argument : kernel.arguments) check("arguments", argument.value);
  check("tasks", kernel.tasks);
  check("scratch_bytes", kernel.scratch_bytes);
  check("cost.operations", contract.operations);
  check("cost.bytes", contract.bytes);
}

void check_arguments(const UserKernel& kernel, Op op, int arity) {
  using Kind = UserKernel::Argument::Kind;
  std::set<int64_t> inputs;
  for (const auto& [kind, value] : kernel.arguments) {
    if (kind == Kind::input) inputs.insert(value.value());
  }
  expect(inputs.empty() || *inputs.rbegin() < arity,
         fmt::format("the last operand of {} is input{}", info(op).name, arity - 1));
  for (int i = 0; i < arity; ++i) expect(inputs.contains(i), fmt::format("it lacks input{}", i));
  expect(std::ranges::count(kernel.arguments, Kind::output, &UserKernel::Argument::kind) != 0,
         "it lacks output");
}

void check_user_kernel(const Contract& contract, const UserKernel& kernel) {
  const auto check = [&](std::string_view field, const auto& action) {
    return with_context(contract.place_of(field), action);
  };
  const Op op = check("operation", [&] {
    if (contract.operation.starts_with(custom_prefix)) return Op::custom;
    const auto found = std::ranges::find(all_ops(), contract.operation, &OpInfo::name);
    expect(found != all_ops().end() && may_be_supplied(found->op),
           fmt::format("'{}' is none of softmax, layer_norm, matmul and the scalar operations, and "
                       "does not begin with custom.",
                       contract.operation));
    return found->op;
  });
  const int arity = op == Op::custom ? std::max(static_cast<int>(contract.types[0].size()) - 1, 1)
                                     : info(op).arity;
  check("arguments", [&] { check_arguments(kernel, op, arity); });
  check_formulas(contract, kernel, op);
  if (contract.backend == Backend::cpu) {
    const bool exported =
        check("file", [&] { return kernels::exports_function(kernel.content, contract.entry); });
    return expect(exported,
                  fmt::format("{}: {} exports no function '{}'", contract.place_of("entry"),
                              kernel.file.string(), contract.entry));
  }
  expect(contract.entry == abi::entry_point,
         fmt::format("{}: on a GPU it must be {}", contract.place_of("entry"), abi::entry_point));
  if (descriptor_of(contract.backend).code == CodeFormat::spirv)
    check("file", [&] { kernels::check_spirv(kernel.content, kernel.group_size); });
}

}  // namespace

bool may_be_supplied(Op op) { return is_scalar(op) || is_row_composite(op) || op == Op::matmul; }

std::vector<DType> contract_types(const Graph& graph, const Node& node) {
  const DType last = graph.type(node.inputs.back()).dtype;
  if (is_contraction(node.op)) return {graph.type(node.inputs[0]).dtype, last};
  if (node.op == Op::cast) return {last, node.type().dtype};
  return {last};
}

BindingTable load_bindings(std::span<const std::filesystem::path> folders) {
  BindingTable table = BindingTable::built_in();
  for (const std::filesystem::path& folder : folders) table.add_folder(folder);
  for (const Contract& contract : table.contracts()) {
    if (contract.user_kernel) check_user_kernel(contract, *contract.user_kernel);
  }
  return table;
}

}  // namespace turnout
