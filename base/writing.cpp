#include "base/writing.h"

#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <random>

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/files.h"

namespace turnout {
namespace {

namespace fs = std::filesystem;
using Parts = std::span<const std::string_view>;

bool write_all(int descriptor, Parts parts) {
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(descriptor, part.data(), part.size());
      if (written < 0 && errno == EAGAIN) {
        pollfd room{descriptor, POLLOUT};
        poll(&room, 1, -1);
      } else if (written < 0 && errno != EINTR) {
        return false;
      }
      part.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
  return true;
}

/// Whether `path` is as `/proc/PID/fd/1`. It looks like a link, but stands for an open file.
bool names_descriptor(const fs::path& path) {
  return path.native().starts_with("/proc/") && path.parent_path().filename() == "fd";
}

/// The end of the chain of links, which need not exist, in its real folder.
fs::path followed(const fs::path& path) {
  constexpr int most_links = 40;
  fs::path place = path;
  for (int links = 0; links < most_links; ++links) {
    std::error_code error;
    const fs::path folder =
        fs::canonical(place.has_parent_path() ? place.parent_path() : ".", error);
    if (error) fail_on_file("write", path, error.value());
    place = folder / place.filename();
    if (names_descriptor(place)) return place;
    const fs::path next = fs::read_symlink(place, error);
    if (error) return place;
    place = folder / next;
  }
  fail_on_file("write", path, ELOOP);
}

std::optional<int> own_descriptor(const fs::path& place) {
  std::error_code absent;
  const std::string process = fs::canonical("/proc/self", absent) / "";
  const std::string name = place.filename();
  int number = 0;
  if (!names_descriptor(place) || !place.native().starts_with(process) ||
      std::from_chars(name.data(), name.data() + name.size(), number).ec != std::errc())
    return std::nullopt;
  return number;
}

/// The new file keeps who may read the old one.
void replace(const fs::path& path, const fs::path& place, Parts parts, Durability durability) {
  struct stat old = {};
  const bool exists = stat(place.c_str(), &old) == 0;
  if (exists && S_ISDIR(old.st_mode)) fail_on_file("write", path, EISDIR);
  // Not by process ID, which containers that share a folder have in common.
  std::random_device random;
  const fs::path temporary =
      place.parent_path() / fmt::format(".turnout-{:08x}{:08x}.tmp", random(), random());
  const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) fail_on_file("write", path);
  if (exists) fchmod(file.number(), old.st_mode & ACCESSPERMS);
  if (!write_all(file.number(), parts) ||
      (durability == Durability::synced && fdatasync(file.number()) != 0) ||
      rename(temporary.c_str(), place.c_str()) != 0) {
    const int cause = errno;
    unlink(temporary.c_str());
    fail_on_file("write", path, cause);
  }
}

}  // namespace

void write_file(const fs::path& path, Parts parts, Durability durability) {
  SourceGuard::check_output(path);
  const fs::path place = followed(path);
  if (const std::optional<int> descriptor = own_descriptor(place)) {
    // Opening it again would lose its position, and fails for a socket.
    std::fflush(stdout);
    if (!write_all(*descriptor, parts)) fail_on_file("write", path);
  } else if (std::error_code absent; names_descriptor(place) || fs::is_other(place, absent)) {
    const Descriptor file(place, O_WRONLY | (fs::is_regular_file(place, absent) ? O_APPEND : 0));
    if (!file.is_open() || !write_all(file.number(), parts)) fail_on_file("write", path);
  } else {
    replace(path, place, parts, durability);
  }
}

void write_file(const fs::path& path, std::string_view content) {
  write_file(path, std::span(&content, 1));
}

}  // namespace turnout
