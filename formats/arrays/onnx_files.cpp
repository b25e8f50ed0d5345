#include "formats/arrays/onnx_files.h"

#include <algorithm>

#include "base/hash.h"
#include "formats/arrays/locations.h"

namespace turnout::onnx {
namespace {

namespace fs = std::filesystem;

/// Without links. The end of it need not exist.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::absolute(path, error);
  if (!error) real = fs::weakly_canonical(real, error);
  if (error) fail(ErrorCode::io, "cannot read '{}': {}", path.string(), error.message());
  return real;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

Files::Files(const fs::path& path, FileKind kind, bool mmap)
    : mmap_(mmap),
      main_(open(path, kind)),
      given_folder_(resolved(path.has_parent_path() ? path.parent_path() : ".")),
      real_folder_(main_.absolute.parent_path()) {}

Files::Files(const Bytes& content, FileKind kind)
    : mmap_(false), main_{bytes_name, {}, kind, content} {
  with_context(fmt::format("'{}'", bytes_name),
               [&] { expect_file_kind(content.text().substr(0, signature_bytes), kind); });
}

Files::File Files::open(const fs::path& path, FileKind kind) const {
  const Bytes content = read_file(path, kind, mmap_);
  return {path, resolved(path), kind, content};
}

Files::File& Files::find(std::string_view location) {
  const auto [entry, is_new] = external_.try_emplace(std::string(location));
  File& file = entry->second;
  if (!is_new) return file;
  try {
    if (!is_on_disk()) {
      fail(
          ErrorCode::invalid_file,
          "bytes have no folder that could hold the external data '{}': load the model by its path",
          location.substr(0, location.find('\0')));
    }
    if (!stays_below(location)) {
      fail(ErrorCode::invalid_file, "external data '{}' lies outside the model's folder",
           location.substr(0, location.find('\0')));
    }
    // Hugging Face's cache links a model and its data into one other folder.
    const fs::path real = resolved(given_folder_ / location);
    if (!lies_in(real, given_folder_) && !lies_in(real, real_folder_)) {
      fail(ErrorCode::invalid_file, "external data '{}' lies outside the model's folder, at '{}'",
           location, real.string());
    }
    file = open(real, FileKind::external_data);
  } catch (const Error& error) {
    file.failure = error;
  }
  return file;
}

Bytes Files::content_of(File& file) const {
  if (file.failure) throw Error(*file.failure);
  if (file.content) return *file.content;
  const auto changed = [&](std::string_view detail) {
    return Error(ErrorCode::io, fmt::format("'{}' has changed since it was loaded{}: load it again",
                                            file.path.string(), detail));
  };
  Bytes again;
  try {
    again = read_file(file.absolute, file.kind);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
    throw changed(fmt::format(" ({})", error.what()));
  }
  if (digest({again.text()}) != file.digest) throw changed("");
  if (keeps_) file.content = again;
  return again;
}

Bytes Files::main() {
  const std::scoped_lock lock(mutex_);
  return content_of(main_);
}

Bytes Files::external(std::string_view location) {
  const std::scoped_lock lock(mutex_);
  return content_of(find(location));
}

void Files::prefetch(std::string_view location) {
  const std::scoped_lock lock(mutex_);
  find(location);
}

void Files::keep_in_memory(bool keeps) {
  const std::scoped_lock lock(mutex_);
  keeps_ = keeps;
  if (keeps || mmap_ || !is_on_disk()) return;
  std::size_t allowance = 16 << 20;  // a second copy of so little is not worth a refusal
  const auto let_go = [&](File& file) {
    if (!file.content) return;
    if (file.content->size() <= allowance) {
      allowance -= file.content->size();
    } else {
      file.digest = digest({file.content->text()});
      file.content.reset();
    }
  };
  let_go(main_);
  for (auto& entry : external_) let_go(entry.second);
}

}  // namespace turnout::onnx
