#include "lazy/recipe.h"

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "lazy/state.h"

namespace turnout::lazy {
namespace {

/// A table that starts afresh when it is full. Losing an entry only costs time.
template <typename Entry>
class Memo {
 public:
  template <typename Make>
  Entry find(const std::string& key, Make make) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
    }
    std::string kept = key;  // `make` may use this table too, and write another key
    Entry made = make();
    const std::scoped_lock lock(mutex_);
    constexpr std::size_t capacity = 1 << 14;
    if (entries_.size() >= capacity) entries_.clear();
    return entries_.try_emplace(std::move(kept), std::move(made)).first->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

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

Memo<Type>& all_types() {
  static Memo<Type> types;
  return types;
}

template <typename List>
Type find_type(DType dtype, const List& sizes) {
  std::string& key = fresh_key() += static_cast<char>(dtype);
  for (const auto& size : sizes) append_size(key, size);
  return all_types().find(key, [&] { return std::make_shared<const ArrayType>(dtype, sizes); });
}

}  // namespace

Type type_of(DType dtype, const Extents& extents) { return find_type(dtype, extents); }
Type type_of(DType dtype, const Integers& shape) { return find_type(dtype, shape); }

RecipePointer find_recipe(std::string_view name, std::span<const int64_t> parameters,
                          const std::function<Recipe::Build()>& make, int weight,
                          Sizes open_parameters) {
  static Memo<RecipePointer> recipes;
  static std::atomic<uint64_t> next_id;
  std::string& key = fresh_key().append(name) += '\0';
  append(key, parameters.size());
  key.append(reinterpret_cast<const char*>(parameters.data()), parameters.size_bytes());
  for (const Size& size : open_parameters) append_size(key, size);
  return recipes.find(key, [&] {
    return std::make_shared<const Recipe>(Recipe{next_id++, std::string(name), make(), weight});
  });
}

std::shared_ptr<const std::vector<Type>> result_types(const Recipe& recipe, const Tensors& operands,
                                                      Sizes integers) {
  struct Signature {
    std::vector<Type> operands;  // kept alive, since the key holds their addresses
    std::vector<Type> results;
  };
  static Memo<std::shared_ptr<Signature>> signatures;
  std::string& key = fresh_key();
  append(key, recipe.id);
  append(key, static_cast<uint32_t>(integers.size()));
  for (const Size& size : integers) append_size(key, size);
  for (const Tensor& x : operands)
    append(key, reinterpret_cast<std::uintptr_t>(x.state()->type.get()));
  const auto signature = signatures.find(key, [&] {
    Graph graph;
    GraphBuilder builder(graph);
    Values inputs;
    auto made = std::make_shared<Signature>();
    for (const Tensor& x : operands) {
      inputs.push_back(builder.input("", {x.dtype(), x.shape()}));
      made->operands.push_back(x.state()->type);
    }
    for (const Value result :
         with_context(recipe.name, [&] { return recipe.build(builder, inputs, integers); })) {
      graph.type(result).bytes();  // throws if the size overflows
      made->results.push_back(type_of(builder.dtype(result), Integers(builder.shape(result))));
    }
    return made;
  });
  return {signature, &signature->results};
}

}  // namespace turnout::lazy
