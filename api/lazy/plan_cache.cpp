#include "api/lazy/plan_cache.h"

#include <algorithm>

#include "base/log.h"
#include "kernels/cache.h"
#include "planner/compile.h"

namespace turnout::lazy {
namespace {

constexpr std::size_t most_entries = 256;
constexpr std::size_t most_variants = 8;
constexpr int64_t smallest_symbol = 2;  // sizes of 0 and 1 change what an operation means

/// The leaves as a plan takes them: the tensors, then one host array of numbers for each type.
struct Inputs {
  std::vector<DeviceArray> arrays;
  std::vector<std::pair<int, int64_t>> sources;  // by leaf: its array, and its element or -1

  Inputs(const Tensors& leaves, const Device* device) : sources(leaves.size()) {
    std::map<DType, std::vector<std::size_t>> numbers;
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (leaves[i].state()->number) {
        numbers[leaves[i].dtype()].push_back(i);
        continue;
      }
      sources[i] = {arrays.size(), -1};
      const DeviceArray value = value_of(leaves[i]);
      arrays.push_back(value.device == device || !value.device ? value
                                                               : DeviceArray{value.download()});
    }
    for (const auto& [dtype, positions] : numbers) {
      Array packed(dtype, {std::ssize(positions)});
      for (int64_t element = 0; element < std::ssize(positions); ++element) {
        write_number(*leaves[positions[element]].state(), packed, element);
        sources[positions[element]] = {arrays.size(), element};
      }
      arrays.push_back({packed});
    }
  }
};

bool fits(const Extents& pattern, const Extents& sizes) {
  std::map<int64_t, int64_t> symbols;
  return std::ranges::equal(pattern, sizes, [&](int64_t wanted, int64_t size) {
    return wanted >= 0
               ? wanted == size
               : size >= smallest_symbol && symbols.try_emplace(wanted, size).first->second == size;
  });
}

/// Sizes that changed alike share a symbol.
Extents generalize(const Extents& before, Extents sizes) {
  std::map<std::pair<int64_t, int64_t>, int64_t> symbols;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (before[i] == sizes[i] || sizes[i] < smallest_symbol) continue;
    sizes[i] = symbols.try_emplace({before[i], sizes[i]}, ~std::ssize(symbols)).first->second;
  }
  return sizes;
}

Graph build_graph(const Trace& trace, const Inputs& inputs, const Extents& pattern) {
  Graph graph;
  GraphBuilder builder(graph);
  auto next = pattern.begin();
  for (const DeviceArray& input : inputs.arrays) {
    Node node{.op = Op::input,
              .types = {input.array.type()},
              .name = fmt::format("input{}", graph.inputs().size())};
    for (Size& size : node.types[0].shape) {
      if (const int64_t entry = *next++; entry < 0)
        size = Size(Symbol{fmt::format("size{}", ~entry), {smallest_symbol}});
    }
    if (input.device) node.attributes["device"] = input.device->info().name;
    graph.add(std::move(node));
  }
  Values leaves;
  for (const auto& [array, element] : inputs.sources) {
    const Value whole = graph.inputs()[array];
    leaves.push_back(element < 0 ? whole
                                 : builder.reshape(builder.slice(whole, 0, element, 1), {}));
  }
  for (const Value output : trace.build(builder, leaves))
    graph.add_output(fmt::format("output{}", graph.outputs().size()), output);
  return graph;
}

std::unique_ptr<Program> load(Graph graph, const std::shared_ptr<Device>& device) {
  const Destination destination{device->info().name, device->target()};
  const CompileOptions options{.resident_outputs = true,
                               .cache_folder = kernels::Cache::default_folder()};
  Plan plan = compile(std::move(graph), {&destination, 1}, options).plan;
  std::vector<std::shared_ptr<Device>> devices = {device};
  if (plan.devices.size() > 1) devices.insert(devices.begin(), place_of("cpu").device());
  return std::make_unique<Program>(std::move(plan), std::move(devices));
}

}  // namespace

PlanCache::Entry& PlanCache::entry_for(Extents key) {
  if (entries_.size() >= most_entries && !entries_.contains(key)) {
    entries_.erase(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  Entry& entry = entries_[std::move(key)];
  entry.last_use = ++clock_;
  return entry;
}

std::vector<DeviceArray> PlanCache::run(const Trace& trace, const Tensors& leaves,
                                        Allocator& place) {
  const Inputs inputs(leaves, place.device().get());
  Extents key = trace.key();
  Extents sizes;
  key.push_back(reinterpret_cast<int64_t>(&place));
  for (const auto& source : inputs.sources) key.push_back(source.first);
  for (const auto& [array, memory, device] : inputs.arrays) {
    key.insert(key.end(),
               {static_cast<int64_t>(array.dtype()), std::ssize(array.extents()), device ? 1 : 0});
    sizes.insert(sizes.end(), array.extents().begin(), array.extents().end());
  }

  std::list<Variant>& variants = entry_for(std::move(key)).variants;
  auto variant = std::ranges::find_if(
      variants, [&](const Variant& known) { return fits(known.pattern, sizes); });
  if (variant == variants.end()) {
    Pattern pattern = variants.empty() ? sizes : generalize(variants.front().pattern, sizes);
    std::unique_ptr<Program> program;
    try {
      program = load(build_graph(trace, inputs, pattern), place.device());
    } catch (const Error& error) {
      if (pattern == sizes) throw;
      log(LogLevel::info, "a trace needs fixed sizes: {}", error.what());
      program = load(build_graph(trace, inputs, pattern = sizes), place.device());
    }
    ++statistics_.compilations;
    if (variants.size() == most_variants) variants.pop_back();
    variant = variants.insert(variants.begin(), {std::move(pattern), std::move(program)});
  }
  ++statistics_.runs;
  statistics_.launches +=
      std::ranges::count_if(variant->program->plan().steps,
                            [](const Plan::Step& step) { return step.kind != CommandKind::copy; });
  return variant->program->run(inputs.arrays, &place);
}

}  // namespace turnout::lazy
