#include "kernels/gpu/cuda/ptx.h"

#include <fmt/ranges.h>

namespace turnout::kernels {
namespace {

std::string constraint_for(DType dtype) {
  if (dtype == DType::f32) return "f";
  if (dtype == DType::f64) return "d";
  return byte_width(dtype) == 8 ? "l" : "r";
}

/// The last `tied` operands share the registers of the results.
Registers write(Builder& builder, const std::string& text, const Registers& operands,
                const std::vector<DType>& results, std::size_t tied) {
  std::vector<std::string> constraints;
  std::vector<Type> result_types;
  std::vector<Type> operand_types;
  for (const DType dtype : results) {
    constraints.push_back("=" + constraint_for(dtype));
    result_types.push_back({dtype});
  }
  const std::size_t free = operands.size() - tied;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    constraints.push_back(i < free ? constraint_for(operands[i].dtype())
                                   : std::to_string(i - free));
    operand_types.push_back(operands[i].type);
  }
  constraints.emplace_back("~{memory}");
  const std::string call = fmt::format(
      R"(llvm.inline_asm has_side_effects "{}", "{}" {} : ({}) -> )", text,
      fmt::join(constraints, ","), fmt::join(operands, ", "), fmt::join(operand_types, ", "));
  if (results.empty()) {
    builder.statement(call + "()");
    return {};
  }
  if (results.size() == 1)
    return {builder.effect(result_types[0], fmt::format("{}{}", call, result_types[0]))};
  const std::string record = fmt::format("!llvm.struct<({})>", fmt::join(result_types, ", "));
  const Register all = builder.effect({}, call + record);
  Registers values;
  for (const Type type : result_types) {
    values.push_back(builder.effect(
        type, fmt::format("llvm.extractvalue {}[{}] : {}", all, values.size(), record)));
  }
  return values;
}

}  // namespace

Registers ptx(Builder& builder, const std::string& text, const Registers& operands,
              const std::vector<DType>& results) {
  return write(builder, text, operands, results, 0);
}

Registers ptx_in_place(Builder& builder, const std::string& text, const Registers& updated,
                       const Registers& operands) {
  Registers all = operands;
  std::vector<DType> results;
  for (const Register& value : updated) {
    all.push_back(value);
    results.push_back(value.dtype());
  }
  return write(builder, text, all, results, updated.size());
}

Register global_address(const Pointer& pointer) {
  const Register& address = pointer.address;
  return address.builder->pure({}, fmt::format("llvm.ptrtoint {} : !llvm.ptr<1> to i64", address),
                               {address});
}

Register shared_address(const Register& pointer) {
  return pointer.builder->pure(
      {DType::u32}, fmt::format("llvm.ptrtoint {} : !llvm.ptr<3> to i32", pointer), {pointer});
}

}  // namespace turnout::kernels
