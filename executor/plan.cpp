#include "executor/plan.h"

#include "backends/abi.h"

namespace turnout {
namespace {

/// A library call's arguments, or one of their fields.
template <typename T>
std::string text_of(const T& value) {
  if constexpr (std::is_same_v<T, Shape>) {
    return to_string(value);
  } else if constexpr (std::is_same_v<T, MatrixArguments::Routine>) {
    return std::string(MatrixArguments::routine_names.at(static_cast<std::size_t>(value)));
  } else if constexpr (std::is_same_v<T, CollectiveArguments::Kind>) {
    return std::string(CollectiveArguments::kind_names.at(static_cast<std::size_t>(value)));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return fmt::format("'{}'", value);
  } else if constexpr (std::is_class_v<T> && !std::is_same_v<T, Size>) {
    std::string text;
    T::describe(value, [&](const char* name, const auto& field) {
      text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", name, text_of(field));
    });
    return "{" + text + "}";
  } else {
    return fmt::format("{}", value);
  }
}

/// What the launch of a step needs, if anything.
std::string launch_data_of(const Plan& plan, const Plan::Step& step) {
  if (step.call) {
    const auto fields = [](const auto& call) { return text_of(call); };
    return fmt::format("  {} {}", step.function, std::visit(fields, step.call->kinds()));
  }
  if (step.kind != Plan::Kind::kernel || plan.code[step.code].traits == KernelTraits{}) return "";
  const auto& [shared_bytes, waits_by_itself, architecture] = plan.code[step.code].traits;
  return fmt::format("  {{shared_bytes = {}, waits_by_itself = {}{}{}}}", shared_bytes,
                     waits_by_itself,
                     architecture.empty() ? "" : ", architecture = ", architecture);
}

}  // namespace

SymbolValues bind_symbols(const Plan& plan, std::span<const Array> inputs) {
  SymbolValues symbols = bind_inputs(plan.inputs, inputs);
  for (const auto& binding : plan.value_bindings) {
    with_context(fmt::format("input '{}'", plan.inputs[binding.input].name),
                 [&] { bind_elements(binding.symbols, inputs[binding.input], symbols); });
  }
  return with_guesses(plan, std::move(symbols));
}

SymbolValues with_guesses(const Plan& plan, SymbolValues symbols) {
  for (const Plan::Step& step : plan.steps) {
    for (const Size& size : step.symbols)
      symbols.emplace(size.as_symbol()->name, typical_value(size));
  }
  return symbols;
}

Extents typical_extents(const Shape& shape) {
  Extents extents;
  for (const Size& size : shape) extents.push_back(typical_value(size));
  return extents;
}

SymbolValues typical_symbols(const Plan& plan) {
  SymbolValues values;
  const auto add = [&](const Shape& sizes) {
    for (const Size& size : sizes)
      size.for_each_symbol(
          [&](const Symbol& symbol) { values[symbol.name] = typical_value(Size(symbol)); });
  };
  for (const Port& input : plan.inputs) add(input.type.shape);
  for (const Plan::ValueBinding& binding : plan.value_bindings) add(binding.symbols);
  return with_guesses(plan, std::move(values));
}

ArenaLayout lay_out_arenas(const Plan& plan, const SymbolValues& symbols,
                           const std::vector<bool>& used, std::span<const int64_t> block_bytes) {
  ArenaLayout layout{std::vector<int64_t>(plan.buffers.size()),
                     std::vector<int64_t>(plan.devices.size())};
  std::vector<int64_t> ends(plan.buffers.size());
  for (const auto& [buffer, above] : plan.placements) {
    int64_t& offset = layout.offsets[buffer];
    for (const int below : above) offset = std::max(offset, ends[below]);
    // It takes no room, but those above it count on it to clear those below.
    ends[buffer] = offset;
    if (!used.empty() && !used[buffer]) continue;
    const int64_t bytes = std::max<int64_t>(plan.buffers[buffer].bytes.evaluate(symbols), 1);
    if (!block_bytes.empty()) {
      const int64_t block = block_bytes[plan.buffers[buffer].device];
      if (const int64_t within = offset % block; within != 0 && within + bytes > block)
        offset += block - within;
    }
    ends[buffer] = (round_up(bytes, abi::buffer_alignment) + offset).value();
    int64_t& total = layout.bytes[plan.buffers[buffer].device];
    total = std::max(total, ends[buffer]);
  }
  return layout;
}

std::string_view label_of(const Plan::Step& step) {
  return step.launches() ? step.contract : Plan::kind_names.at(static_cast<std::size_t>(step.kind));
}

std::string summarize(const Plan& plan) {
  Size constant_bytes;
  for (const Plan::Buffer& buffer : plan.buffers) {
    if (buffer.storage == Plan::Storage::constant) constant_bytes += buffer.bytes;
  }
  std::string text = fmt::format("{} steps, {} distinct kernels, {} bytes of constants\n",
                                 plan.steps.size(), plan.code.size(), constant_bytes);
  for (const Plan::Step& step : plan.steps) {
    text += fmt::format("  {:<9} {:<22} {}{}\n", plan.devices[step.device].name, label_of(step),
                        step.node, launch_data_of(plan, step));
  }
  return text;
}

}  // namespace turnout
