#include "base/files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/descriptor.h"
#include "base/page_claim.h"

namespace turnout {
namespace {

thread_local int guards = 0;
thread_local std::vector<SourceGuard::Source> sources;

class InputFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit InputFile(const std::filesystem::path& path)
      : path_(path), file_(path, O_RDONLY | O_NONBLOCK), opened_(status()) {
    if (!S_ISREG(opened_.st_mode))
      fail(ErrorCode::io, "cannot read '{}': it is not a regular file", path.string());
  }

  void take_as(FileKind kind) const {
    if (kind == FileKind::cache_entry) return;
    with_context(fmt::format("'{}'", path_.string()),
                 [&] { expect_file_kind(read(signature_bytes).text(), kind); });
    SourceGuard::note({path_, kind, opened_.st_dev, opened_.st_ino});
  }

  Bytes read(std::size_t most) const {
    const std::size_t size = std::min<std::size_t>(opened_.st_size, most);
    const Bytes bytes = with_context(fmt::format("cannot read '{}' without mmap", path_.string()),
                                     [&] { return PageClaim::allocate(size); });
    std::size_t done = 0;
    while (done < size) {
      const ssize_t count =
          pread(file_.number(), bytes.data() + done, size - done, static_cast<off_t>(done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail_on_file("read", path_);
      done += std::max<ssize_t>(count, 0);
    }
    const struct stat now = status();
    if (done < size || now.st_size != opened_.st_size ||
        now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec)
      fail(ErrorCode::io, "cannot read '{}': it is being written", path_.string());
    return bytes;
  }

 private:
  struct stat status() const {
    struct stat found = {};
    if (!file_.is_open() || fstat(file_.number(), &found) != 0) fail_on_file("read", path_);
    return found;
  }

  std::filesystem::path path_;
  Descriptor file_;
  struct stat opened_;
};

}  // namespace

bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  std::string name = path;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.ends_with(extension);
}

Bytes read_start(const std::filesystem::path& path, FileKind kind, std::size_t size) {
  const InputFile file(path);
  file.take_as(kind);
  return file.read(size);
}

Bytes read_file(const std::filesystem::path& path, FileKind kind, bool mmap) {
  if (!mmap) return read_start(path, kind, SIZE_MAX);
  InputFile(path).take_as(kind);
  return Bytes::map_file(path);
}

std::optional<FileKind> kind_of_file(const std::filesystem::path& path) {
  if (std::error_code absent;
      !std::filesystem::is_regular_file(path, absent) || access(path.c_str(), R_OK) != 0)
    return std::nullopt;
  return recognise_file(InputFile(path).read(signature_bytes).text());
}

SourceGuard::SourceGuard() { ++guards; }

SourceGuard::~SourceGuard() {
  if (--guards == 0) sources.clear();
}

void SourceGuard::note(const Source& source) {
  if (guards > 0) sources.push_back(source);
}

void SourceGuard::release_arrays() {
  // The shards of a checkpoint are weights, and one run's outputs could not stand in for one.
  if (std::ranges::count(sources, FileKind::json, &Source::kind) != 0) return;
  std::erase_if(sources, [](const Source& source) {
    return source.kind == FileKind::npy || source.kind == FileKind::npz ||
           source.kind == FileKind::safetensors;
  });
}

void SourceGuard::check_output(const std::filesystem::path& path) {
  struct stat output = {};
  if (sources.empty() || stat(path.c_str(), &output) != 0) return;
  for (const Source& source : sources) {
    if (source.device != output.st_dev || source.inode != output.st_ino) continue;
    const bool is_model = source.kind == FileKind::onnx || source.kind == FileKind::text_graph ||
                          source.kind == FileKind::plan;
    fail(ErrorCode::invalid_argument, "writing '{}' would replace {} '{}', which is read as {}",
         path.string(), is_model ? "the model" : "the file", source.path.string(),
         name_of(source.kind));
  }
}

}  // namespace turnout
