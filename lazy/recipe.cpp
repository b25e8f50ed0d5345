#include "lazy/recipe.h"

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/error.h"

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
    Entry made = make();  // which may use this table too
    const std::scoped_lock lock(mutex_);
    constexpr std::size_t capacity = 1 << 14;
    if (entries_.size() >= capacity) entries_.clear();
    return entries_.try_emplace(key, std::move(made)).first->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

template <typename T>
void append(std::string& key, const T& plain) {
  key.append(reinterpret_cast<const char*>(&plain), sizeof plain);
}

std::string key_of(std::string_view name, std::span<const int64_t> numbers) {
  std::string key(name);
  key += '\0';
  for (const int64_t number : numbers) append(key, number);
  return key;
}

}  // namespace

Type type_of(DType dtype, const Extents& extents) {
  static Memo<Type> types;
  return types.find(key_of(info(dtype).name, extents),
                    [&] { return std::make_shared<const ArrayType>(ArrayType{dtype, extents}); });
}

RecipePointer find_recipe(std::string_view name, std::span<const int64_t> parameters,
                          const std::function<Recipe::Build()>& make, int weight) {
  static Memo<RecipePointer> recipes;
  static std::atomic<uint64_t> next_id;
  return recipes.find(key_of(name, parameters), [&] {
    return std::make_shared<const Recipe>(Recipe{next_id++, std::string(name), make(), weight});
  });
}

std::shared_ptr<const std::vector<Type>> result_types(const Recipe& recipe,
                                                      const std::vector<Type>& operands) {
  struct Signature {
    std::vector<Type> operands;  // kept alive, since the key holds their addresses
    std::vector<Type> results;
  };
  static Memo<std::shared_ptr<Signature>> signatures;
  std::string key;
  key.reserve(8 * (operands.size() + 1));
  append(key, recipe.id);
  for (const Type& type : operands) append(key, reinterpret_cast<std::uintptr_t>(type.get()));
  const auto signature = signatures.find(key, [&] {
    Graph graph;
    GraphBuilder builder(graph);
    Values inputs;
    for (const Type& type : operands)
      inputs.push_back(builder.input("", {type->dtype, to_shape(type->extents)}));
    auto made = std::make_shared<Signature>(Signature{operands});
    for (const Value result :
         with_context(recipe.name, [&] { return recipe.build(builder, inputs); })) {
      graph.type(result).bytes();  // throws if the size overflows
      made->results.push_back(type_of(builder.dtype(result), evaluate(builder.shape(result))));
    }
    return made;
  });
  return {signature, &signature->results};
}

}  // namespace turnout::lazy
