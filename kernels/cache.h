#pragma once

#include <filesystem>
#include <optional>

#include "backends/target.h"
#include "base/bytes.h"

namespace turnout::kernels {

/// Compiled kernels on disk, a file each. The key is a digest of everything that the code depends
/// on: the kernel's whole source, the architecture and the build. A damaged entry is a miss. Past
/// the limit, the entries that have gone unused for longest are removed.
class Cache {
 public:
  /// An empty `folder` turns the cache off.
  explicit Cache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// `TURNOUT_CACHE_DIR`, else `turnout` in `XDG_CACHE_HOME` or `~/.cache`.
  static std::filesystem::path default_folder();

  /// In bytes: `TURNOUT_CACHE_LIMIT`, else 512 MiB.
  static int64_t limit();

  std::optional<Bytes> find(const std::string& source, const Target& target) const;
  /// Warns, and goes on, if the entry cannot be written.
  void store(const std::string& source, const Target& target, std::string_view code) const;

  struct Usage {
    int64_t kernels = 0;
    int64_t bytes = 0;
  };
  Usage usage() const;
  /// Removes entries until at most `bytes` are left, and never any other file. Throws if it cannot.
  void shrink_to(int64_t bytes) const;

 private:
  void make_room(int64_t added, int64_t most) const;

  std::filesystem::path folder_;
};

}  // namespace turnout::kernels
