#include "planner/measure/records.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/writing.h"

namespace turnout {
namespace {

/// Machines that share a home folder may have one instruction set and very different speeds.
const std::string& processor_name() {
  static const std::string name = [] {
    std::ifstream description("/proc/cpuinfo");
    std::string found;
    for (std::string line; std::getline(description, line) && !line.empty();) {
      for (const char* key : {"cpu family", "model", "CPU implementer", "CPU part"}) {
        if (line.starts_with(key)) found += line;
      }
    }
    return found;
  }();
  return name;
}

std::string folder_name(const Device& device) {
  const DeviceInfo& info = device.info();
  // A CPU's description counts its threads, on which not every record depends.
  const std::string_view model =
      info.backend == Backend::cpu ? std::string_view() : std::string_view(info.description);
  return fmt::format("{}-{}", name_of(info.backend),
                     digest({processor_name(), device.target().architecture, model, info.driver}));
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    names.push_back(entry.path().filename());
  return names;
}

/// Keeps other writers out of a folder, on a file system that has locks.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder) {
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder, reported_by_the_write);
    descriptor_ = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor_ >= 0) flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace

Records::Records(const std::string& device, const std::filesystem::path& root)
    : folder_(root / "measured" / device), is_kept_(!root.empty()) {}

Records::Records(const Device& device, const std::filesystem::path& root)
    : Records(folder_name(device), root) {}

std::vector<Records> Records::all_in(const std::filesystem::path& root) {
  std::vector<Records> all;
  if (root.empty()) return all;
  for (const std::string& name : names_in(root / "measured")) {
    const std::size_t dash = name.rfind('-');
    if (dash != std::string::npos && name.size() == dash + 1 + digest_length)
      all.push_back({name, root});
  }
  return all;
}

Records Records::below(const std::filesystem::path& root) const {
  return {folder_.filename().string(), root};
}

std::vector<std::string> Records::names() const {
  return is_kept_ ? names_in(folder_) : std::vector<std::string>();
}

bool Records::has(const std::string& name) const {
  std::error_code absent;
  return is_kept_ && std::filesystem::exists(folder_ / name, absent);
}

std::optional<std::string> Records::find(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  try {
    // A record is a line with a checksum of its name and its text, then the text.
    const Bytes record = read_file(folder_ / name, FileKind::cache_entry);
    const std::string_view checksum = record.slice(0, digest_length + 1).text();
    const std::string_view text = record.text().substr(checksum.size());
    if (checksum == digest({name, text}) + '\n') return std::string(text);
    log(LogLevel::info, "the record {} is damaged", name);
  } catch (const Error& error) {
    log(LogLevel::info, "the record {} is damaged: {}", name, error.what());
  }
  return std::nullopt;
}

void Records::store(const std::string& name, std::string_view text) const {
  update(name, [&](const std::optional<std::string>&) { return std::string(text); });
}

void Records::update(
    const std::string& name,
    const std::function<std::string(const std::optional<std::string>&)>& change) const {
  if (!is_kept_) return;
  const FolderLock lock(folder_);
  const std::string text = change(find(name));
  write_file(folder_ / name, fmt::format("{}\n{}", digest({name, text}), text));
}

void Records::erase(const std::string& name) const {
  if (!has(name)) return;
  std::error_code error;
  if (std::filesystem::remove(folder_ / name, error); error)
    fail(ErrorCode::io, "cannot remove '{}': {}", (folder_ / name).string(), error.message());
}

}  // namespace turnout
