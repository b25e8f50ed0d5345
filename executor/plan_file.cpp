#include "executor/plan_file.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/hash.h"
#include "base/scanner.h"
#include "executor/plan_container.h"
#include "executor/plan_version_1.h"

namespace turnout {
namespace {

using Json = nlohmann::json;

/// Enumerations are stored by name, so that their order may change.
template <typename Enumeration>
std::span<const std::string_view> names_in() {
  if constexpr (std::is_same_v<Enumeration, Plan::Kind>) {
    return Plan::kind_names;
  } else if constexpr (std::is_same_v<Enumeration, MatrixArguments::Routine>) {
    return MatrixArguments::routine_names;
  } else if constexpr (std::is_same_v<Enumeration, CollectiveArguments::Kind>) {
    return CollectiveArguments::kind_names;
  } else {
    static_assert(std::is_same_v<Enumeration, Plan::Storage>);
    return Plan::storage_names;
  }
}

// One description of the fields serves both directions, so that they cannot drift apart.
#define FIELD(name) archive.field(#name, value.name)
template <typename Archive, typename T>
void fields(Archive& archive, T& value) {
  // clang-format off
  if constexpr (std::is_same_v<T, Plan>) {
    FIELD(devices); FIELD(inputs); FIELD(outputs); FIELD(value_bindings); FIELD(donations); FIELD(requirements);
    FIELD(checks); FIELD(constants); FIELD(code); FIELD(buffers); FIELD(placements); FIELD(steps); FIELD(outlines); FIELD(deterministic);
  } else if constexpr (std::is_same_v<T, Plan::DeviceNeeds>) {
    FIELD(name); FIELD(backend); FIELD(architecture); FIELD(features);
    FIELD(submission_nanoseconds); FIELD(memory_limit);
  } else if constexpr (std::is_same_v<T, Port>) {
    FIELD(name); FIELD(type);
  } else if constexpr (std::is_same_v<T, TensorType>) {
    FIELD(dtype); FIELD(shape);
  } else if constexpr (std::is_same_v<T, Plan::ValueBinding>) {
    FIELD(input); FIELD(symbols);
  } else if constexpr (std::is_same_v<T, Plan::Donation>) {
    FIELD(input); FIELD(output);
  } else if constexpr (std::is_same_v<T, Requirement>) {
    FIELD(zero); FIELD(message); FIELD(shown);
  } else if constexpr (std::is_same_v<T, Plan::Check>) {
    FIELD(node); FIELD(extent);
  } else if constexpr (std::is_same_v<T, Plan::Code>) {
    FIELD(device); FIELD(bytes); FIELD(traits);
  } else if constexpr (std::is_same_v<T, KernelTraits>) {
    FIELD(shared_bytes); FIELD(waits_by_itself); FIELD(architecture);
  } else if constexpr (std::is_same_v<T, Plan::Buffer>) {
    FIELD(storage); FIELD(device); FIELD(bytes); FIELD(source);
  } else if constexpr (std::is_same_v<T, Plan::Placement>) {
    FIELD(buffer); FIELD(above);
  } else if constexpr (std::is_same_v<T, Plan::Argument>) {
    FIELD(buffer); FIELD(value); FIELD(written);
  } else if constexpr (std::is_same_v<T, Plan::Step>) {
    FIELD(kind); FIELD(device); FIELD(node); FIELD(contract); FIELD(code); FIELD(function); FIELD(call);
    FIELD(arguments); FIELD(tasks); FIELD(group_size); FIELD(work); FIELD(bytes);
    FIELD(nanoseconds); FIELD(copies); FIELD(members); FIELD(symbols); FIELD(element); FIELD(span); FIELD(requirements);
  } else {
    T::describe(value, [&](const char* name, auto& field) { archive.field(name, field); });
  }
  // clang-format on
}
#undef FIELD

template <typename T>
constexpr bool is_plain = std::is_arithmetic_v<T> || std::is_same_v<T, std::string> ||
                          std::is_same_v<T, std::set<std::string>>;

using Call = std::shared_ptr<const LibraryArguments>;

struct Writer {
  std::vector<Bytes> blocks{1};  // the first is for the index
  std::map<std::string, std::size_t> blocks_by_digest;
  Json symbols = Json::object();
  Json* object = nullptr;

  template <typename T>
  void field(const char* name, T& value) {
    Json written = write(value);
    (*object)[name] = std::move(written);
  }

  template <typename T>
  Json write(T& value) {
    if constexpr (std::is_same_v<T, DType>) {
      return info(value).name;
    } else if constexpr (std::is_same_v<T, Backend>) {
      return name_of(value);
    } else if constexpr (std::is_enum_v<T>) {
      return names_in<T>()[static_cast<std::size_t>(value)];
    } else if constexpr (is_plain<T>) {
      return value;
    } else if constexpr (std::is_same_v<T, Size>) {
      value.for_each_symbol([&](const Symbol& symbol) {
        symbols[symbol.name] = {symbol.bounds.low, symbol.bounds.high, symbol.multiple,
                                symbol.typical};
      });
      return value.is_constant() ? Json(value.value()) : Json(value.text());
    } else if constexpr (std::is_same_v<T, Bytes>) {
      const auto [known, is_new] =
          blocks_by_digest.try_emplace(digest({value.text()}), blocks.size());
      if (!is_new && blocks[known->second].text() == value.text()) return known->second;
      blocks.push_back(value);
      return blocks.size() - 1;
    } else if constexpr (std::is_same_v<T, Call>) {
      Json named;
      if (value) std::visit([&](auto call) { named[call.name] = write(call); }, value->kinds());
      return named;
    } else if constexpr (std::ranges::range<T>) {
      Json list = Json::array();
      for (auto& item : value) list.push_back(write(item));
      return list;
    } else {
      Json made = write_fields(value);
      // Most of a step is as it was made, and reading the index is much of the time to start.
      if constexpr (std::is_same_v<T, Plan::Step> || std::is_same_v<T, Plan::Argument> ||
                    std::is_same_v<T, KernelTraits>) {
        T blank;
        static const Json defaults = write_fields(blank);
        for (const auto& [name, usual] : defaults.items()) {
          if (made.at(name) == usual) made.erase(name);
        }
      }
      return made;
    }
  }

  template <typename T>
  Json write_fields(T& value) {
    Json made = Json::object();
    Json* outer = std::exchange(object, &made);
    fields(*this, value);
    object = outer;
    return made;
  }
};

struct Reader {
  const std::vector<Bytes>& blocks;
  const Json& symbols;
  std::map<std::string, Size> parsed;  // most sizes come many times
  const Json* object = nullptr;

  template <typename T>
  void field(const char* name, T& value) {
    if (const auto found = object->find(name); found != object->end()) read(*found, value);
  }

  Size symbol(const std::string& name) const {
    const auto [low, high, multiple, typical] = symbols.at(name).get<std::array<int64_t, 4>>();
    if (multiple <= 0 || low > high)
      fail(ErrorCode::invalid_file, "the size '{}' is damaged", name);
    return Size(Symbol{name, {low, high}, multiple, typical});
  }

  Size size(const std::string& text) {
    if (const auto found = parsed.find(text); found != parsed.end()) return found->second;
    return parsed[text] = parse_size(text, [&](const auto& name) { return symbol(name); });
  }

  /// Its one entry is named after the kind of call.
  template <std::size_t Kind = 0>
  Call read_call(const Json& json) {
    if constexpr (Kind == std::variant_size_v<LibraryArguments::Kinds>) {
      fail(ErrorCode::invalid_file, "its index has an unknown kind of library call");
    } else {
      std::variant_alternative_t<Kind, LibraryArguments::Kinds> call;
      if (json.size() != 1 || !json.contains(call.name)) return read_call<Kind + 1>(json);
      read(json.at(call.name), call);
      return share(std::move(call));
    }
  }

  template <typename T>
  void read(const Json& json, T& value) {
    if constexpr (std::is_same_v<T, DType>) {
      value = parse_dtype(json.get<std::string>());
    } else if constexpr (std::is_same_v<T, Backend>) {
      value = parse_backend(json.get<std::string>());
    } else if constexpr (std::is_enum_v<T>) {
      const std::span<const std::string_view> names = names_in<T>();
      const auto found = std::ranges::find(names, json.get<std::string>());
      if (found == names.end())
        fail(ErrorCode::invalid_file, "its index has the unknown word '{}'",
             json.get<std::string>());
      value = static_cast<T>(found - names.begin());
    } else if constexpr (is_plain<T>) {
      json.get_to(value);
    } else if constexpr (std::is_same_v<T, Size>) {
      value =
          json.is_string() ? size(json.get_ref<const std::string&>()) : Size(json.get<int64_t>());
    } else if constexpr (std::is_same_v<T, Bytes>) {
      if (json.get<std::size_t>() >= blocks.size())
        fail(ErrorCode::invalid_file, "its index names a block that it lacks");
      value = blocks[json.get<std::size_t>()];
    } else if constexpr (std::is_same_v<T, Call>) {
      value = read_call(json);
    } else if constexpr (std::ranges::range<T>) {
      for (const Json& item : json) read(item, value.emplace_back());
    } else {
      const Json* outer = std::exchange(object, &json);
      fields(*this, value);
      object = outer;
    }
  }
};

std::vector<Plan> parse_plans(const Container& container) {
  const auto& [blocks, version] = container;
  if (blocks.empty()) fail(ErrorCode::invalid_file, "it has no index");
  std::vector<Plan> plans;
  try {
    const Json index = Json::from_cbor(blocks[0].text());
    Reader{blocks, index.at("symbols")}.read(index.at("plans"), plans);
  } catch (const Json::exception& error) {
    fail(ErrorCode::invalid_file, "its index is malformed: {}", error.what());
  }
  if (plans.empty()) fail(ErrorCode::invalid_file, "it holds no plan");
  for (Plan& plan : plans) {
    if (version == 1) migrate_from_version_1(plan);
    validate(plan);
  }
  return plans;
}

}  // namespace

void save_plans(std::span<const Plan> plans, const std::filesystem::path& path) {
  Writer writer;
  std::vector copies(plans.begin(), plans.end());  // `fields` takes mutable references
  Json index;
  index["plans"] = writer.write(copies);
  index["symbols"] = writer.symbols;
  std::string encoded;
  Json::to_cbor(index, encoded);
  writer.blocks[0] = Bytes::copy_of(encoded);
  write_container(path, {std::move(writer.blocks)});
}

std::vector<Plan> read_plans(const Bytes& file) { return parse_plans(read_container(file)); }

std::vector<Plan> load_plans(const std::filesystem::path& path, bool mmap) {
  const Bytes file = read_file(path, FileKind::plan, mmap);
  return with_context(path.string(), [&] { return read_plans(file); });
}

}  // namespace turnout
