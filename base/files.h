// Reading the user's files.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "base/bytes.h"
#include "base/file_kinds.h"

namespace turnout {

/// In any case. `extension` is in lower case.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

/// A copy of the file, which nothing that later happens to the file affects. With `mmap` it is
/// mapped instead: a write to the file then shows, and truncating it ends the process.
Bytes read_file(const std::filesystem::path& path, FileKind kind, bool mmap = false);
/// A copy of at most its first `size` bytes.
Bytes read_start(const std::filesystem::path& path, FileKind kind, std::size_t size);
/// Empty unless it is a regular file of a known kind.
std::optional<FileKind> kind_of_file(const std::filesystem::path& path);

/// While one lives, `write_file` on its thread refuses any file that has been read there, by
/// whatever name.
class SourceGuard {
 public:
  SourceGuard();
  SourceGuard(const SourceGuard&) = delete;
  SourceGuard& operator=(const SourceGuard&) = delete;
  ~SourceGuard();

  struct Source {
    std::filesystem::path path;
    FileKind kind;
    dev_t device;
    ino_t inode;
  };

  static void note(const Source& source);
  /// Lets an output replace the files of arrays that have been read.
  static void release_arrays();
  static void check_output(const std::filesystem::path& path);
};

}  // namespace turnout
