#include "lazy/recipe.h"

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "ir/matrices.h"
#include "ir/rewrite.h"
#include "lazy/blame.h"
#include "lazy/state.h"
#include "passes/transforms/compute.h"

namespace turnout::lazy {
namespace {

template <typename T>
std::shared_ptr<const T> for_this_thread(std::shared_ptr<const T> shared) {
  return with_own_count(std::move(shared));
}

std::shared_ptr<const Outline> for_this_thread(const std::shared_ptr<const Outline>& shared) {
  Outline own = *shared;
  for (Type& type : own.results) type = with_own_count(type);
  return std::make_shared<const Outline>(std::move(own));
}

template <typename T>
struct Tables {
  using Table = std::unordered_map<std::string, std::shared_ptr<const T>>;

  /// Never destroyed, since other threads may outlive `main`.
  static Tables& common() {
    static auto* const only = new Tables;
    return *only;
  }
  static Table& own() {
    thread_local Table table;
    return table;
  }

  Mutex mutex;
  Table table;
};

/// The `T` under `key`, which `make` gives the first time. Each thread has a table of its own
/// before the common one. A table starts afresh when it is full, since losing an entry only costs
/// time.
template <typename T, typename Make>
std::shared_ptr<const T> remembered(const std::string& key, Make make) {
  constexpr std::size_t capacity = 1 << 14;
  auto& own = Tables<T>::own();
  if (const auto found = own.find(key); found != own.end()) return found->second;

  std::string kept = key;  // `make` may use a table too, and write another key
  Tables<T>& common = Tables<T>::common();
  std::shared_ptr<const T> entry;
  if (const std::scoped_lock lock(common.mutex); common.table.contains(kept))
    entry = common.table.at(kept);
  if (!entry) {
    entry = make();
    const std::scoped_lock lock(common.mutex);
    if (common.table.size() >= capacity) common.table.clear();
    entry = common.table.try_emplace(kept, entry).first->second;
  }
  if (own.size() >= capacity) own.clear();
  return own[std::move(kept)] = for_this_thread(entry);
}

/// Empty. Allocating a key for each lookup would take longer than the lookup.
std::string& fresh_key() {
  thread_local std::string key;
  key.clear();
  return key;
}

template <typename T>
void append(std::string& key, const T& plain) {
  key.append(reinterpret_cast<const char*>(&plain), sizeof plain);
}

/// One name may stand for sizes with other bounds in another trace.
void append_size(std::string& key, const Size& size) {
  constexpr int64_t escape = INT64_MIN;
  if (size.is_constant() && size.offset() != escape) return append(key, size.offset());
  append(key, escape);
  key.append(size.text()) += '\0';
  append(key, size.bounds());
  size.for_each_symbol([&](const Symbol& symbol) {
    append(key, std::array{symbol.bounds.low, symbol.bounds.high, symbol.multiple, symbol.typical});
  });
}

template <typename List>
Type find_type(DType dtype, const List& sizes) {
  std::string& key = fresh_key() += static_cast<char>(dtype);
  for (const auto& size : sizes) append_size(key, size);
  return remembered<ArrayType>(key,
                               [&] { return std::make_shared<const ArrayType>(dtype, sizes); });
}

void add_traits(const Graph& graph, Traits& traits) {
  for (const Node& node : graph.nodes()) {
    traits.may_fail |=
        node.op == Op::gather || node.op == Op::scatter || is_matrix_operation(node.op);
    traits.branches |= (info(node.op).op_class == OpClass::control && node.op != Op::derivative) ||
                       node.op == Op::bind;
    traits.multiplies |= is_contraction(node.op) || is_attention(node.op);
    traits.communicates |= is_collective(node.op);
    traits.shards |= node.op == Op::shard;
    for (const auto& [role, inner] : node.subgraphs()) add_traits(inner, traits);
  }
}

}  // namespace

ArrayType::ArrayType(DType dtype, Integers shape) : dtype(dtype), shape(std::move(shape)) {
  constexpr int64_t block = 256;  // holds whole blocks of any quantized type
  double total = static_cast<double>(byte_count(dtype, {block})) / block;
  for (const Size& size : this->shape)
    total = std::min(total * static_cast<double>(size.is_constant() ? size.value() : 0), 0x1p50);
  bytes = static_cast<int64_t>(std::max(total, 0.0));
}

Type type_of(DType dtype, const Extents& extents) { return find_type(dtype, extents); }
Type type_of(DType dtype, const Integers& shape) { return find_type(dtype, shape); }

RecipePointer find_recipe(std::string_view name, std::span<const int64_t> parameters,
                          const std::function<Recipe::Build()>& make, int weight,
                          Sizes open_parameters) {
  static std::atomic<uint64_t> next_id;
  std::string& key = fresh_key().append(name) += '\0';
  // Two functions may record under one name, and with equal parameters.
  append(key, reinterpret_cast<std::uintptr_t>(&make.target_type()));
  append(key, parameters.size());
  key.append(reinterpret_cast<const char*>(parameters.data()), parameters.size_bytes());
  for (const Size& size : open_parameters) append_size(key, size);
  return remembered<Recipe>(key, [&] {
    return std::make_shared<const Recipe>(Recipe{next_id++, std::string(name), make(), weight});
  });
}

RecipePointer computing_in(DType half, const RecipePointer& recipe) {
  const auto make = [&]() -> Recipe::Build {
    return [=](GraphBuilder& b, const Values& operands, Sizes integers) {
      const Subgraph whole =
          make_subgraph(types_of(b.graph(), operands), [&](GraphBuilder& inner, const Values& in) {
            inner.set_name(b.name());
            return recipe->build(inner, in, integers);
          });
      return inline_graph(b.graph(), round_products(*whole, half), operands);
    };
  };
  const Extents parameters = {static_cast<int64_t>(recipe->id), static_cast<int64_t>(half)};
  return find_recipe(recipe->name, parameters, make, recipe->weight);
}

std::shared_ptr<const Outline> outline_of(const Recipe& recipe, const Tensors& operands,
                                          Sizes integers) {
  std::string& key = fresh_key();
  append(key, recipe.id);
  append(key, static_cast<uint32_t>(integers.size()));
  for (const Size& size : integers) append_size(key, size);
  for (const Tensor& x : operands)
    append(key, reinterpret_cast<std::uintptr_t>(x.state()->type.get()));
  return remembered<Outline>(key, [&] {
    Graph graph;
    GraphBuilder builder(graph);
    Values inputs;
    auto made = std::make_shared<Outline>();
    for (const Tensor& x : operands) {
      inputs.push_back(builder.input("", {x.dtype(), x.shape()}));
      made->operands.push_back(x.state()->type);
    }
    for (const Value result :
         blaming(recipe, [&] { return recipe.build(builder, inputs, integers); })) {
      graph.type(result).bytes();  // throws if the size overflows
      made->results.push_back(type_of(builder.dtype(result), Integers(builder.shape(result))));
      const Node& node = graph.node(result);
      made->traits.writes = made->results.size() == 1 && node.op == Op::scatter &&
                            !inputs.empty() && node.inputs[0] == inputs[0];
    }
    add_traits(graph, made->traits);
    return made;
  });
}

}  // namespace turnout::lazy
