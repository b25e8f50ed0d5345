#include "lazy/plan_cache.h"

#include <algorithm>

#include "base/log.h"
#include "ir/matrices.h"
#include "ir/planning.h"
#include "ir/views.h"
#include "planner/compile.h"

namespace turnout::lazy {
namespace {

constexpr std::size_t most_entries = 256;
constexpr std::size_t most_variants = 8;
constexpr std::size_t few_inputs = 64;
constexpr int64_t most_summed_symbols = 8;

Graph build_graph(const Trace& trace, const Inputs& inputs, const Pattern& pattern) {
  Graph graph;
  GraphBuilder builder(graph);
  auto next = pattern.begin();
  for (const DeviceArray& input : inputs.arrays) {
    Node node{.op = Op::input,
              .types = {input.array.type()},
              .name = fmt::format("input{}", graph.inputs().size())};
    for (Size& size : node.types[0].shape) size = size_for(*next++, size.value());
    if (input.device) node.plan().device = input.device->info().name;
    graph.add(std::move(node));
  }
  const auto next_part = [&] {
    const int64_t entry = *next;
    const Size raised = size_for(entry, inputs.sizes[next++ - pattern.begin()]);
    if (entry < 0)
      builder.input(fmt::format("input{}", graph.inputs().size()), {DType::u8, {0, raised}});
    return raised - smallest_symbol;
  };
  Shape integers;
  while (next != pattern.end()) {
    const Size positive = next_part();
    integers.push_back(positive - next_part());
  }
  Values leaves;
  for (const auto& [array, element] : inputs.sources) {
    const Value whole = graph.inputs()[array];
    leaves.push_back(element < 0 ? whole
                                 : builder.reshape(builder.slice(whole, 0, element, 1), {}));
  }
  for (const Value output : trace.build(builder, leaves, integers))
    graph.add_output(fmt::format("output{}", graph.outputs().size()), output);
  return graph;
}

bool has_node(const Graph& graph, bool (*wanted)(const Node&)) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return wanted(node) || std::ranges::any_of(node.subgraphs(), [&](const auto& inner) {
             return has_node(inner.second, wanted);
           });
  });
}

/// A GPU has kernels for all else.
bool may_need_host(const Graph& graph) {
  return has_node(graph, [](const Node& node) { return is_matrix_operation(node.op); });
}

std::unique_ptr<Program> load(Graph graph, const std::shared_ptr<Device>& device) {
  CompileOptions options = compile_options({});
  options.resident_outputs = true;
  std::vector<Destination> candidates = {
      destination_of(device, options.bindings, options.cache_folder)};
  if (device->target().backend != Backend::cpu && may_need_host(graph))
    candidates.push_back(
        destination_of(place_of("cpu").device(), options.bindings, options.cache_folder));
  Plan plan = compile(std::move(graph), candidates, options).plan;
  std::vector<std::shared_ptr<Device>> devices =
      devices_for(plan, std::array{device, place_of("cpu").device()});
  return std::make_unique<Program>(std::move(plan), std::move(devices));
}

}  // namespace

void Inputs::add_array(DeviceArray value, bool may_be_batch, uint64_t symbolic_axes) {
  const Extents& extents = arrays.emplace_back(std::move(value)).array.extents();
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Guess guess = may_be_batch && axis == 0 ? Guess::may_vary : Guess::fixed;
    guesses.push_back((symbolic_axes >> axis & 1) != 0 ? Guess::will_vary : guess);
    sizes.push_back(extents[axis]);
  }
}

void Inputs::add_leaf(DeviceArray value, const Device* device, uint64_t symbolic_axes) {
  sources.emplace_back(arrays.size(), -1);
  if (value.device && value.device != device) value = {value.download()};
  add_array(std::move(value), true, symbolic_axes);
}

void Inputs::add_integers(Sizes integers) {
  first_integer = sizes.size();
  for (const Size& integer : integers) {
    const bool is_negative = integer.value() < 0;
    const int64_t raised = ((is_negative ? -integer : integer) + smallest_symbol).value();
    sizes.insert(sizes.end(),
                 {is_negative ? smallest_symbol : raised, is_negative ? raised : smallest_symbol});
  }
  guesses.resize(sizes.size(), Guess::integer_argument);
}

std::vector<DeviceArray> Inputs::integer_arrays(const Pattern& pattern) const {
  std::vector<DeviceArray> passed;
  for (std::size_t i = first_integer; i < sizes.size(); ++i) {
    if (pattern[i] < 0) passed.push_back({Array(DType::u8, {0, sizes[i]})});
  }
  return passed;
}

Inputs::Inputs(const Tensors& leaves, const Device* device) {
  arrays.reserve(leaves.size());
  sources.reserve(leaves.size());
  std::map<DType, std::vector<std::size_t>> numbers;
  for (const Tensor& leaf : leaves) {
    if (leaf.state()->number) {
      numbers[leaf.dtype()].push_back(sources.size());
      sources.emplace_back();
    } else {
      add_leaf(value_of(leaf), device, leaf.state()->symbolic_axes);
    }
  }
  for (const auto& [dtype, positions] : numbers) {
    Array packed(dtype, {std::ssize(positions)});
    for (int64_t element = 0; element < std::ssize(positions); ++element) {
      write_number(*leaves[positions[element]].state(), packed, element);
      sources[positions[element]] = {arrays.size(), element};
    }
    add_array({packed}, false, 0);
  }
}

/// A symbolic plan may require more than the trace does, such as sizes that fit 32-bit indices.
bool PlanCache::Variant::accepts(const Inputs& inputs) {
  if (inputs.sizes == last_sizes) return true;
  if (!fits(pattern, inputs.sizes)) return false;
  std::vector<Array> arrays;
  for (const DeviceArray& input : inputs.arrays) arrays.push_back(input.array);
  for (const DeviceArray& input : inputs.integer_arrays(pattern)) arrays.push_back(input.array);
  const SymbolValues symbols = bind_symbols(program->plan(), arrays);
  if (std::ranges::any_of(program->plan().requirements,
                          [&](const Requirement& r) { return r.zero.evaluate(symbols) != 0; }))
    return false;
  if (is_outgrown(inputs, symbols)) return false;
  last_sizes = inputs.sizes;
  return true;
}

/// The effort counts operations and bytes. Each new plan bears 32 times as much as the last, so a
/// size that keeps growing meets few of them. The user's promise that sizes vary asks for one plan.
bool PlanCache::Variant::is_outgrown(const Inputs& inputs, const SymbolValues& symbols) {
  constexpr double most_growth = 32;
  constexpr double worth_a_compilation = 1 << 27;
  if (std::ranges::equal(inputs.sizes, largest_sizes, std::less_equal()) ||
      std::ranges::count(inputs.guesses, Guess::will_vary) != 0)
    return false;
  double effort = 0;
  for (const Plan::Step& step : program->plan().steps)
    effort += static_cast<double>(step.work.evaluate(symbols)) +
              static_cast<double>(step.bytes.evaluate(symbols));
  if (most_effort == 0) most_effort = std::max(most_growth * effort, worth_a_compilation);
  if (effort <= most_effort) largest_sizes = inputs.sizes;
  return effort > most_effort;
}

PlanCache::Entry& PlanCache::entry_for(Extents key) {
  if (entries_.size() >= most_entries && !entries_.contains(key)) {
    entries_.erase(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  Entry& entry = entries_[std::move(key)];
  entry.last_use = ++clock_;
  return entry;
}

std::shared_ptr<const Program> PlanCache::program_for(const Trace& trace, Inputs& inputs,
                                                      Allocator& place) {
  inputs.add_integers(trace.integers);
  const Variant& variant = variant_for(trace, inputs, place);
  std::ranges::move(inputs.integer_arrays(variant.pattern), std::back_inserter(inputs.arrays));
  return variant.program;
}

const PlanCache::Variant& PlanCache::variant_for(const Trace& trace, const Inputs& inputs,
                                                 Allocator& place) {
  Extents key = trace.key();
  key.push_back(reinterpret_cast<int64_t>(&place));
  for (const auto& source : inputs.sources) key.push_back(source.first);
  for (const auto& [array, memory, device] : inputs.arrays) {
    key.insert(key.end(),
               {static_cast<int64_t>(array.dtype()), std::ssize(array.extents()), device ? 1 : 0});
  }
  std::list<Variant>& variants = entry_for(std::move(key)).variants;
  for (Variant& variant : variants) {
    if (variant.accepts(inputs)) return variant;
  }

  const auto build = [&](const Pattern& pattern) { return build_graph(trace, inputs, pattern); };
  Variant variant{inputs.sizes};
  try {
    // Each offset in a concat sums the sizes before it, so symbols for all take quadratic time.
    const bool joins_many =
        inputs.arrays.size() > few_inputs && has_node(build(inputs.sizes), is_wide_concat);
    if (!variants.empty()) {
      variant.pattern = generalize(variants.front().pattern, inputs.sizes);
    } else if (!joins_many) {
      variant.pattern = find_free_sizes(inputs.sizes, inputs.guesses, build);
    }
    if (joins_many && std::ranges::count(variant.pattern, ~most_summed_symbols) != 0)
      variant.pattern = inputs.sizes;
    if (variant.pattern != inputs.sizes)
      variant.program = load(build(variant.pattern), place.device());
  } catch (const Error& error) {
    log(LogLevel::info, "a trace needs fixed sizes: {}", error.what());
  }
  if (!variant.program || !variant.accepts(inputs))
    variant = {inputs.sizes, load(build(inputs.sizes), place.device()), inputs.sizes};
  ++compilations_;
  if (variants.size() == most_variants) variants.pop_back();
  return variants.emplace_front(std::move(variant));
}

}  // namespace turnout::lazy
