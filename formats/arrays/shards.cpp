#include "formats/arrays/shards.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "formats/arrays/locations.h"
#include "formats/arrays/quoting.h"
#include "formats/arrays/safetensors.h"

namespace turnout {
namespace {

using Json = nlohmann::json;

Json read_index(const std::filesystem::path& path) {
  const auto refuse = [&](std::string_view cause) {
    fail(ErrorCode::invalid_file, "{}: not an index of shards: {}", in_quotes(path), cause);
  };
  Json index;
  try {
    index = Json::parse(read_file(path, FileKind::json).text());
  } catch (const Json::parse_error& error) {
    refuse(fmt::format("it is not valid JSON at its byte {}", error.byte));
  } catch (const Json::out_of_range&) {
    refuse("it has a number that is out of range");
  }
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    refuse("it has no object 'weight_map'");
  return index;
}

/// By shard, the tensors that it must hold.
std::map<std::string, std::set<std::string>> contents_of(const Json& places) {
  std::map<std::string, std::set<std::string>> contents;
  for (const auto& [name, place] : places.items()) {
    if (!place.is_string() || !stays_below(place.get<std::string>())) {
      fail(ErrorCode::invalid_file, "tensor {}: expected the name of a file in the index's folder",
           in_quotes(name));
    }
    contents[place.get<std::string>()].insert(name);
  }
  return contents;
}

}  // namespace

NamedArrays read_shards(const std::filesystem::path& index, bool mmap) {
  const Json whole = read_index(index);
  const Json& places = whole["weight_map"];
  return with_context(in_quotes(index), [&] {
    NamedArrays all;
    for (const auto& [shard, listed] : contents_of(places)) {
      const NamedArrays arrays = read_safetensors(index.parent_path() / shard, mmap);
      for (const std::string& name : listed) {
        if (!arrays.contains(name))
          fail(ErrorCode::invalid_file, "tensor {} is not in {}", in_quotes(name),
               in_quotes(shard));
      }
      for (const auto& [name, array] : arrays) {
        if (places.contains(name) && !listed.contains(name)) continue;  // another shard's counts
        if (!all.emplace(name, array).second)
          fail(ErrorCode::invalid_file, "tensor {} is in two shards", in_quotes(name));
      }
    }
    return all;
  });
}

Metadata read_shards_metadata(const std::filesystem::path& index) {
  Json whole = read_index(index);
  Metadata metadata;
  if (!whole["metadata"].is_object()) return metadata;
  for (const auto& [key, value] : whole["metadata"].items()) {
    if (value.is_boolean()) metadata.emplace(key, value.get<bool>());
    if (value.is_number_integer()) metadata.emplace(key, value.get<int64_t>());
    if (value.is_number_float()) metadata.emplace(key, value.get<double>());
    if (value.is_string()) metadata.emplace(key, value.get<std::string>());
  }
  return metadata;
}

}  // namespace turnout
