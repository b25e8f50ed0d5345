#include "executor/plan_file.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "backends/abi.h"
#include "base/hash.h"
#include "base/scanner.h"

namespace turnout {
namespace {

using Json = nlohmann::json;

constexpr std::string_view magic = "TURNPLAN";
constexpr uint64_t format_version = 1;

struct Header {
  std::array<char, magic.size()> signature;
  uint64_t version;
  uint64_t index_bytes;
  std::array<char, digest_length> index_digest;
};

std::size_t padding_after(std::size_t offset) { return -offset % abi::buffer_alignment; }

// One description of the fields serves both directions, so that they cannot drift apart.
#define FIELD(name) archive.field(#name, value.name)
template <typename Archive, typename T>
void fields(Archive& archive, T& value) {
  // clang-format off
  if constexpr (std::is_same_v<T, Plan>) {
    FIELD(devices); FIELD(inputs); FIELD(outputs); FIELD(value_bindings); FIELD(donations); FIELD(requirements);
    FIELD(checks); FIELD(constants); FIELD(code); FIELD(buffers); FIELD(placements); FIELD(steps); FIELD(deterministic);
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
    FIELD(device); FIELD(bytes);
  } else if constexpr (std::is_same_v<T, Plan::Buffer>) {
    FIELD(storage); FIELD(device); FIELD(bytes); FIELD(source);
  } else if constexpr (std::is_same_v<T, Plan::Placement>) {
    FIELD(buffer); FIELD(above);
  } else if constexpr (std::is_same_v<T, Plan::Argument>) {
    FIELD(buffer); FIELD(value); FIELD(written);
  } else {
    static_assert(std::is_same_v<T, Plan::Step>);
    FIELD(kind); FIELD(device); FIELD(node); FIELD(contract); FIELD(code); FIELD(function);
    FIELD(arguments); FIELD(tasks); FIELD(group_size); FIELD(work);
    FIELD(nanoseconds); FIELD(copies); FIELD(members); FIELD(span); FIELD(requirements);
  }
  // clang-format on
}
#undef FIELD

template <typename T>
constexpr bool is_plain =
    std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, std::string> ||
    std::is_same_v<T, std::set<std::string>>;

struct Writer {
  std::vector<std::string_view> blobs;
  std::size_t blob_bytes = 0;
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
    } else if constexpr (is_plain<T>) {
      return value;
    } else if constexpr (std::is_same_v<T, Size>) {
      value.for_each_symbol([&](const Symbol& symbol) {
        symbols[symbol.name] = {symbol.bounds.low, symbol.bounds.high, symbol.multiple};
      });
      return value.text();
    } else if constexpr (std::is_same_v<T, Bytes>) {
      blobs.push_back(value.text());
      const std::size_t offset = blob_bytes + padding_after(blob_bytes);
      blob_bytes = offset + value.size();
      return Json::array({offset, value.size(), digest({value.text()})});
    } else if constexpr (std::ranges::range<T>) {
      Json list = Json::array();
      for (auto& item : value) list.push_back(write(item));
      return list;
    } else {
      Json made = Json::object();
      Json* outer = std::exchange(object, &made);
      fields(*this, value);
      object = outer;
      return made;
    }
  }
};

struct Reader {
  Bytes blobs;
  const Json& symbols;
  const Json* object = nullptr;

  template <typename T>
  void field(const char* name, T& value) {
    read(object->at(name), value);
  }

  Size symbol(const std::string& name) const {
    const auto [low, high, multiple] = symbols.at(name).get<std::array<int64_t, 3>>();
    if (multiple <= 0) fail(ErrorCode::invalid_file, "the size '{}' is damaged", name);
    return Size(Symbol{name, {low, high}, multiple});
  }

  template <typename T>
  void read(const Json& json, T& value) {
    if constexpr (std::is_same_v<T, DType>) {
      value = parse_dtype(json.get<std::string>());
    } else if constexpr (std::is_same_v<T, Backend>) {
      value = parse_backend(json.get<std::string>());
    } else if constexpr (is_plain<T>) {
      json.get_to(value);
    } else if constexpr (std::is_same_v<T, Size>) {
      value = parse_size(json.get<std::string>(), [&](const auto& name) { return symbol(name); });
    } else if constexpr (std::is_same_v<T, Bytes>) {
      value = blobs.slice(json.at(0), json.at(1));
      if (digest({value.text()}) != json.at(2).get<std::string>()) {
        fail(ErrorCode::invalid_file, "damaged: the checksum of a kernel or constant is wrong");
      }
    } else if constexpr (std::ranges::range<T>) {
      for (const Json& item : json) read(item, value.emplace_back());
    } else {
      const Json* outer = std::exchange(object, &json);
      fields(*this, value);
      object = outer;
    }
  }
};

Plan parse_plan(const Bytes& file) {
  if (!file.text().starts_with(magic)) fail(ErrorCode::invalid_file, "it is not a Turnout plan");
  Header header{};
  std::memcpy(&header, file.slice(0, sizeof header).data(), sizeof header);
  if (header.version != format_version) {
    fail(ErrorCode::invalid_file, "it has format version {}; this release reads version {}",
         header.version, format_version);
  }
  const std::string_view encoded = file.slice(sizeof header, header.index_bytes).text();
  if (!std::ranges::equal(digest({encoded}), header.index_digest)) {
    fail(ErrorCode::invalid_file, "damaged: the checksum of its index is wrong");
  }
  std::size_t start = sizeof header + encoded.size();
  start = std::min(start + padding_after(start), file.size());
  Plan plan;
  try {
    const Json index = Json::from_cbor(encoded);
    Reader{file.slice(start, file.size() - start), index.at("symbols")}.read(index, plan);
  } catch (const Json::exception& error) {
    fail(ErrorCode::invalid_file, "its index is malformed: {}", error.what());
  }
  validate(plan);
  return plan;
}

}  // namespace

void save_plan(const Plan& plan, const std::filesystem::path& path) {
  Writer writer;
  Plan copy = plan;  // `fields` takes mutable references; the large parts are shared
  Json index = writer.write(copy);
  index["symbols"] = writer.symbols;
  std::string encoded;
  Json::to_cbor(index, encoded);

  Header header{{}, format_version, encoded.size(), {}};
  std::ranges::copy(magic, header.signature.begin());
  std::ranges::copy(digest({encoded}), header.index_digest.begin());
  const std::string zeros(abi::buffer_alignment, '\0');
  std::vector<std::string_view> parts = {{reinterpret_cast<const char*>(&header), sizeof header},
                                         encoded};
  std::size_t offset = sizeof header + encoded.size();
  for (const std::string_view blob : writer.blobs) {
    parts.emplace_back(zeros.data(), padding_after(offset));
    parts.push_back(blob);
    offset += padding_after(offset) + blob.size();
  }
  write_file(path, parts);
}

Plan load_plan(const std::filesystem::path& path) {
  const Bytes file = Bytes::map_file(path);
  return with_context(path.string(), [&] { return parse_plan(file); });
}

}  // namespace turnout
