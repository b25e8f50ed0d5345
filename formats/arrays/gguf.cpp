#include "formats/arrays/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "formats/arrays/quoting.h"

namespace turnout {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t default_alignment = 32;
constexpr uint32_t most_axes = 8;
constexpr int deepest_list = 8;
constexpr uint32_t last_value_type = 12;

struct TypeCode {
  uint32_t code;
  std::string_view name;
  std::optional<DType> dtype;  // absent for those that are only known by name
};

constexpr auto type_codes = std::to_array<TypeCode>({{0, "F32", DType::f32},
                                                     {1, "F16", DType::f16},
                                                     {2, "Q4_0", DType::q4_0},
                                                     {3, "Q4_1", DType::q4_1},
                                                     {6, "Q5_0", DType::q5_0},
                                                     {7, "Q5_1", DType::q5_1},
                                                     {8, "Q8_0", DType::q8_0},
                                                     {9, "Q8_1"},
                                                     {10, "Q2_K", DType::q2_k},
                                                     {11, "Q3_K", DType::q3_k},
                                                     {12, "Q4_K", DType::q4_k},
                                                     {13, "Q5_K", DType::q5_k},
                                                     {14, "Q6_K", DType::q6_k},
                                                     {15, "Q8_K"},
                                                     {16, "IQ2_XXS"},
                                                     {17, "IQ2_XS"},
                                                     {18, "IQ3_XXS"},
                                                     {19, "IQ1_S"},
                                                     {20, "IQ4_NL", DType::iq4_nl},
                                                     {21, "IQ3_S", DType::iq3_s},
                                                     {22, "IQ2_S"},
                                                     {23, "IQ4_XS", DType::iq4_xs},
                                                     {24, "I8", DType::i8},
                                                     {25, "I16", DType::i16},
                                                     {26, "I32", DType::i32},
                                                     {27, "I64", DType::i64},
                                                     {28, "F64", DType::f64},
                                                     {29, "IQ1_M"},
                                                     {30, "BF16", DType::bf16},
                                                     {34, "TQ1_0"},
                                                     {35, "TQ2_0"},
                                                     {39, "MXFP4", DType::mxfp4},
                                                     {40, "NVFP4"},
                                                     {41, "Q1_0"}});

DType dtype_of(uint32_t code) {
  const auto* type = std::ranges::find(type_codes, code, &TypeCode::code);
  if (type != type_codes.end() && type->dtype) return *type->dtype;
  std::vector<std::string_view> blocks;
  for (const TypeCode& known : type_codes) {
    if (known.dtype && is_quantized(*known.dtype)) blocks.push_back(known.name);
  }
  fail(ErrorCode::unsupported, "{} is not supported; the block types are {}",
       type == type_codes.end() ? fmt::format("the unknown type {}", code)
                                : fmt::format("type {}", type->name),
       fmt::join(blocks, ", "));
}

/// Goes through the header in its order. No count is trusted further than the bytes that follow it.
class Reader {
 public:
  explicit Reader(Bytes file) : file_(std::move(file)) {
    if (!file_.text().starts_with("GGUF")) fail(ErrorCode::invalid_file, "not a GGUF file");
    next<uint32_t>();
    const auto version = next<uint32_t>();
    if (version != 0 && version % 0x10000 == 0) fail(ErrorCode::unsupported, "it is big-endian");
    if (version != 2 && version != 3)
      fail(ErrorCode::unsupported, "it has GGUF version {}; expected 2 or 3", version);
    tensors_ = next<uint64_t>();
    for (auto count = next<uint64_t>(); count > 0; --count) {
      const std::string key = text();
      with_context("key " + in_quotes(key), [&] {
        if (!metadata.emplace(key, value(next<uint32_t>(), 0)).second)
          fail(ErrorCode::invalid_file, "it appears twice");
      });
    }
  }

  NamedArrays arrays() {
    std::vector<Entry> entries;
    while (entries.size() < tensors_) {
      std::string name = text();
      entries.push_back(with_context("tensor " + in_quotes(name), [&] { return entry(name); }));
    }
    const uint64_t step = alignment();
    const uint64_t start = (position_ + step - 1) / step * step;
    std::ranges::sort(entries, {},
                      [](const Entry& each) { return std::pair(each.offset, each.bytes); });
    NamedArrays found;
    uint64_t covered = 0;
    for (const Entry& each : entries) {
      with_context("tensor " + in_quotes(each.name), [&] {
        if (each.offset % step != 0)
          fail(ErrorCode::invalid_file, "its offset {} is not a multiple of {}", each.offset, step);
        if (each.offset < covered)
          fail(ErrorCode::invalid_file, "it overlaps the tensor before it");
        const Bytes bytes =
            file_.slice(start + std::min<uint64_t>(each.offset, INT64_MAX), each.bytes);
        if (!found.emplace(each.name, Array(each.dtype, each.extents, bytes)).second)
          fail(ErrorCode::invalid_file, "it appears twice");
        covered = each.offset + each.bytes;
      });
    }
    return found;
  }

  Metadata metadata;

 private:
  struct Entry {
    std::string name;
    Extents extents;
    DType dtype;
    uint64_t offset, bytes;
  };

  std::string_view take(std::size_t count) {
    const std::string_view taken = file_.slice(position_, count).text();
    position_ += count;
    return taken;
  }

  template <typename Plain>
  Plain next() {
    Plain plain{};
    take(sizeof plain).copy(reinterpret_cast<char*>(&plain), sizeof plain);
    return plain;
  }

  std::string text() { return std::string(take(next<uint64_t>())); }

  MetadataValue value(uint32_t type, int depth) {
    switch (type) {
      case 0: return int64_t{next<uint8_t>()};
      case 1: return int64_t{next<int8_t>()};
      case 2: return int64_t{next<uint16_t>()};
      case 3: return int64_t{next<int16_t>()};
      case 4: return int64_t{next<uint32_t>()};
      case 5: return int64_t{next<int32_t>()};
      case 6: return double{next<float>()};
      case 7: {
        const auto flag = next<uint8_t>();
        if (flag > 1) fail(ErrorCode::invalid_file, "expected 0 or 1 as a bool, found {}", flag);
        return flag == 1;
      }
      case 8: return text();
      case 9: return list(depth);
      case 10: {
        const auto number = next<uint64_t>();
        return std::in_range<int64_t>(number) ? MetadataValue(static_cast<int64_t>(number))
                                              : MetadataValue(number);
      }
      case 11: return next<int64_t>();
      case 12: return next<double>();
      default: fail(ErrorCode::invalid_file, "its value has the unknown type {}", type);
    }
  }

  std::vector<MetadataValue> list(int depth) {
    if (depth == deepest_list)
      fail(ErrorCode::invalid_file, "its lists are nested more than {} deep", deepest_list);
    const auto type = next<uint32_t>();
    if (type > last_value_type)
      fail(ErrorCode::invalid_file, "its list has the unknown type {}", type);
    const auto count = next<uint64_t>();
    file_.slice(position_, count);  // each takes a byte at least
    std::vector<MetadataValue> values;
    while (values.size() < count) values.push_back(value(type, depth + 1));
    return values;
  }

  Entry entry(const std::string& name) {
    const auto axes = next<uint32_t>();
    if (axes > most_axes)
      fail(ErrorCode::invalid_file, "it has {} axes; the limit is {}", axes, most_axes);
    Extents extents(axes);
    for (uint32_t axis = axes; axis-- > 0;) {
      extents[axis] = next<int64_t>();
      if (extents[axis] < 0) fail(ErrorCode::invalid_file, "a size is above 2^63 - 1");
    }
    const DType dtype = dtype_of(next<uint32_t>());
    const int64_t row = extents.empty() ? 1 : extents.back();
    if (row % info(dtype).block_elements != 0)
      fail(ErrorCode::invalid_file, "its rows of {} do not divide into {} blocks of {}", row, dtype,
           info(dtype).block_elements);
    const int64_t bytes = TensorType{dtype, to_shape(extents)}.bytes().value();
    return {name, extents, dtype, next<uint64_t>(), static_cast<uint64_t>(bytes)};
  }

  uint64_t alignment() const {
    const auto found = metadata.find("general.alignment");
    const int64_t* given =
        found == metadata.end() ? &default_alignment : std::get_if<int64_t>(&found->second);
    if (!given || *given <= 0 || *given > UINT32_MAX)
      fail(ErrorCode::invalid_file, "general.alignment is not a positive 32-bit integer");
    // The specification asks for the first, and ggml for the second.
    if (*given % 8 != 0 && !std::has_single_bit(static_cast<uint64_t>(*given))) {
      fail(ErrorCode::invalid_file,
           "general.alignment is {}; expected a multiple of 8 or a power of two", *given);
    }
    return *given;
  }

  Bytes file_;
  std::size_t position_ = 0;
  uint64_t tensors_ = 0;
};

/// The header does not say how long it is, so more of the file is read until it is all there.
Metadata metadata_of_part(const std::filesystem::path& path) {
  for (std::size_t size = 1 << 20;; size *= 4) {
    const Bytes start = read_start(path, FileKind::gguf, size);
    try {
      return with_context(in_quotes(path), [&] { return Reader(start).metadata; });
    } catch (const Error& error) {
      if (start.size() < size || error.code() != ErrorCode::invalid_file) throw;
    }
  }
}

int64_t split_number(const Metadata& metadata, const char* key, int64_t fallback) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return fallback;
  const auto* number = std::get_if<int64_t>(&found->second);
  if (!number) fail(ErrorCode::invalid_file, "{} is not an integer", key);
  return *number;
}

/// The files of the model, as llama.cpp names them.
std::vector<std::filesystem::path> parts_of(const std::filesystem::path& path,
                                            const Metadata& metadata) {
  const int64_t count = split_number(metadata, "split.count", 1);
  if (count <= 1) return {path};
  if (count > UINT16_MAX) fail(ErrorCode::invalid_file, "split.count is {}", count);
  const auto ending = [&](uint64_t part) {
    return fmt::format("-{:05}-of-{:05}", part + 1, count);
  };
  const std::string own = ending(split_number(metadata, "split.no", 0));
  std::string stem = path.stem();
  if (!stem.ends_with(own)) {
    fail(ErrorCode::invalid_file,
         "it is one of {} parts, and the others are found only if its name ends in {}.gguf", count,
         own);
  }
  stem.resize(stem.size() - own.size());
  std::vector<std::filesystem::path> parts;
  for (int64_t part = 0; part < count; ++part)
    parts.push_back(path.parent_path() / (stem + ending(part) + path.extension().string()));
  return parts;
}

}  // namespace

NamedArrays read_gguf(const std::filesystem::path& path, bool mmap) {
  const Metadata given = metadata_of_part(path);
  const auto parts = with_context(in_quotes(path), [&] { return parts_of(path, given); });
  NamedArrays all;
  for (const std::filesystem::path& part : parts) {
    const Bytes file = read_file(part, FileKind::gguf, mmap);
    with_context(in_quotes(part), [&] {
      Reader reader(file);
      if (parts_of(part, reader.metadata) != parts)
        fail(ErrorCode::invalid_file, "it is not a part of {}", in_quotes(path));
      NamedArrays own = reader.arrays();
      all.merge(own);
      if (!own.empty())
        fail(ErrorCode::invalid_file, "tensor {} is in two parts", in_quotes(own.begin()->first));
    });
  }
  with_context(in_quotes(path), [&] {
    const int64_t expected = split_number(given, "split.tensors.count", std::ssize(all));
    if (parts.size() > 1 && expected != std::ssize(all))
      fail(ErrorCode::invalid_file, "its parts hold {} tensors, expected {}", all.size(), expected);
  });
  return all;
}

Metadata read_gguf_metadata(const std::filesystem::path& path) {
  Metadata given = metadata_of_part(path);
  const auto parts = with_context(in_quotes(path), [&] { return parts_of(path, given); });
  return parts[0].filename() == path.filename() ? std::move(given) : metadata_of_part(parts[0]);
}

}  // namespace turnout
