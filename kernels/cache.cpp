#include "kernels/cache.h"

#include <atomic>
#include <cstdlib>

#include "base/hash.h"
#include "base/log.h"

namespace turnout::kernels {
namespace {

std::string key_of(const std::string& source, const Target& target) {
  return digest({build_identity(), target.architecture, source});
}

std::filesystem::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

std::filesystem::path Cache::default_folder() {
  if (auto own = from_environment("TURNOUT_CACHE_DIR"); !own.empty()) return own;
  if (const auto shared = from_environment("XDG_CACHE_HOME"); !shared.empty())
    return shared / "turnout";
  const auto home = from_environment("HOME");
  return home.empty() ? home : home / ".cache" / "turnout";
}

std::optional<Bytes> Cache::find(const std::string& source, const Target& target) const {
  if (folder_.empty()) return std::nullopt;
  const std::string key = key_of(source, target);
  try {
    // An entry is a checksum of its key and its code, then the code.
    const Bytes entry = Bytes::map_file(folder_ / key);
    const std::string_view checksum = entry.slice(0, digest_length).text();
    const std::string_view code = entry.text().substr(digest_length);
    if (checksum == digest({key, code})) return Bytes::copy_of(code);
    log(LogLevel::info, "the cache entry {} is damaged", key);
  } catch (const Error& error) {
    log(LogLevel::debug, "cache miss: {}", error.what());
  }
  return std::nullopt;
}

void Cache::store(const std::string& source, const Target& target, std::string_view code) const {
  if (folder_.empty()) return;
  const std::string key = key_of(source, target);
  try {
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder_, reported_by_the_write);
    write_file(folder_ / key, digest({key, code}).append(code));
  } catch (const Error& error) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) log(LogLevel::warning, "kernels are not cached: {}", error.what());
  }
}

}  // namespace turnout::kernels
