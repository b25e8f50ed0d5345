#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/mutex.h"

namespace turnout::onnx {

/// A model or a TensorProto, and its external data. Each file gives the same bytes whenever it is
/// asked for, or else an error. Several threads may ask.
class Files {
 public:
  Files(const std::filesystem::path& path, FileKind kind, bool mmap);
  /// Of a model that is no file. It stays in memory, and has no external data.
  Files(const Bytes& content, FileKind kind);

  /// What messages call a model that is no file.
  static constexpr const char* bytes_name = "<bytes>";

  const std::filesystem::path& path() const { return main_.path; }
  FileKind kind() const { return main_.kind; }
  Bytes main();
  /// Throws unless `location` leads into the folder of `path`, or of the file that it links to.
  Bytes external(std::string_view location);
  /// Reads it now, so that it is of the same moment as the rest. An error waits for `external`.
  void prefetch(std::string_view location);

  /// At first the files stay in memory. Without that, large ones are read again when they are asked
  /// for, and refused if they have changed.
  void keep_in_memory(bool keeps);

 private:
  struct File {
    std::filesystem::path path, absolute;
    FileKind kind;
    std::optional<Bytes> content;
    std::string digest;  // once the content has been let go
    std::optional<Error> failure;
  };

  bool is_on_disk() const { return !main_.absolute.empty(); }
  File open(const std::filesystem::path& path, FileKind kind) const;
  File& find(std::string_view location);
  Bytes content_of(File& file) const;

  bool mmap_;
  bool keeps_ = true;
  File main_;
  std::filesystem::path given_folder_, real_folder_;
  std::map<std::string, File, std::less<>> external_;
  Mutex mutex_;
};

}  // namespace turnout::onnx
