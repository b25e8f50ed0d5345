#include "kernels/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/settings.h"
#include "base/writing.h"

namespace turnout::kernels {
namespace {

namespace fs = std::filesystem;

std::string key_of(const std::string& source, const Target& target) {
  return digest({build_identity(), target.architecture, source});
}

bool is_digest(std::string_view text) {
  return text.size() == digest_length &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

struct Entry {
  std::pair<int64_t, int64_t> used;  // seconds and nanoseconds
  fs::path path;
  int64_t bytes;
};

/// Other processes may remove any of them meanwhile.
std::vector<Entry> entries_in(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    struct stat status = {};
    if (is_digest(next->path().filename().native()) && lstat(next->path().c_str(), &status) == 0 &&
        S_ISREG(status.st_mode))
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, *next, status.st_size});
  }
  return entries;
}

/// The folder may be one in which the user has files that are named by digests too.
bool starts_as_entry(const fs::path& path) {
  std::string start(digest_length, ' ');
  std::ifstream(path).read(start.data(), digest_length);
  return is_digest(start);
}

/// What a process leaves that is killed while it writes an entry.
void remove_abandoned_writes(const fs::path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    if (name.starts_with(".turnout-") && name.ends_with(".tmp") &&
        next->last_write_time(error) < long_ago)
      fs::remove(*next, error);
  }
}

}  // namespace

fs::path Cache::default_folder() {
  return user_folder("TURNOUT_CACHE_DIR", "XDG_CACHE_HOME", ".cache");
}

int64_t Cache::limit() {
  const char* text = std::getenv("TURNOUT_CACHE_LIMIT");
  if (!text || *text == '\0') return int64_t{512} << 20;
  const std::optional<int64_t> bytes = parse_byte_count(text);
  if (!bytes)
    fail(ErrorCode::invalid_argument, "TURNOUT_CACHE_LIMIT is '{}'; expected a size, as in 512M",
         text);
  return *bytes;
}

std::optional<Bytes> Cache::find(const std::string& source, const Target& target) const {
  if (folder_.empty()) return std::nullopt;
  const std::string key = key_of(source, target);
  try {
    // An entry is a checksum of its key and its code, then the code.
    const Bytes entry = read_file(folder_ / key, FileKind::cache_entry);
    const std::string_view checksum = entry.slice(0, digest_length).text();
    const std::string_view code = entry.text().substr(digest_length);
    if (checksum == digest({key, code})) {
      utimensat(AT_FDCWD, (folder_ / key).c_str(), nullptr, 0);  // marks it as used
      return Bytes::copy_of(code);
    }
    log(LogLevel::info, "the cache entry {} is damaged", key);
  } catch (const Error& error) {
    log(LogLevel::debug, "cache miss: {}", error.what());
  }
  return std::nullopt;
}

void Cache::store(const std::string& source, const Target& target, std::string_view code) const {
  if (folder_.empty()) return;
  const std::string key = key_of(source, target);
  const int64_t most = limit();
  try {
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder_, reported_by_the_write);
    write_file(folder_ / key, digest({key, code}).append(code));
    make_room(static_cast<int64_t>(digest_length + code.size()), most);
  } catch (const Error& error) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) log(LogLevel::warning, "kernels are not cached: {}", error.what());
  }
}

Cache::Usage Cache::usage() const {
  Usage total;
  for (const Entry& entry : entries_in(folder_)) {
    ++total.kernels;
    total.bytes += entry.bytes;
  }
  return total;
}

void Cache::shrink_to(int64_t bytes) const {
  remove_abandoned_writes(folder_);
  std::vector<Entry> entries = entries_in(folder_);
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (const Entry& entry : entries) {
    bytes -= entry.bytes;
    if (bytes >= 0 || !starts_as_entry(entry.path)) continue;
    if (std::error_code error; !fs::remove(entry.path, error) && error)
      fail(ErrorCode::io, "cannot remove '{}': {}", entry.path.string(), error.message());
  }
}

/// Listing the folder is slow, so a process counts what it adds. It looks again before that fills
/// the room that it found, and often enough to notice what other processes add.
void Cache::make_room(int64_t added, int64_t most) const {
  static Mutex mutex;
  static std::map<std::pair<fs::path, int64_t>, int64_t> allowances;
  const std::scoped_lock lock(mutex);
  int64_t& allowance = allowances[{folder_, most}];
  allowance -= added;
  if (allowance >= 0) return;
  const int64_t margin = most / 8;
  const int64_t room = most - usage().bytes;
  allowance = room < 0 ? margin : std::min(room, margin);
  if (room < 0) shrink_to(most - margin);
}

}  // namespace turnout::kernels
