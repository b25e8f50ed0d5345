#include "base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <system_error>

#include "base/error.h"

namespace turnout {
namespace {

struct Unmap {
  std::size_t size;
  void operator()(std::byte* data) const { munmap(data, size); }
};

[[noreturn]] void fail_on_file(std::string_view verb, const std::filesystem::path& path) {
  fail(ErrorCode::io, "cannot {} '{}': {}", verb, path.string(),
       std::generic_category().message(errno));
}

class File {
 public:
  File(const std::filesystem::path& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  int descriptor() const { return descriptor_; }

  bool write_all(std::span<const std::string_view> parts) const {
    for (std::string_view part : parts) {
      while (!part.empty()) {
        const ssize_t written = write(descriptor_, part.data(), part.size());
        if (written < 0 && errno != EINTR) return false;
        part.remove_prefix(std::max<ssize_t>(written, 0));
      }
    }
    return descriptor_ >= 0;
  }

 private:
  int descriptor_;
};

}  // namespace

Bytes Bytes::allocate(std::size_t size) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const std::size_t alignment = size >= huge_page ? huge_page : cache_line;
  // glibc keeps a freed block for the next request of its size only if it did not align that block
  // itself. Otherwise each large result would get new pages.
  std::size_t space = std::max(size, cache_line) + alignment;
  void* data = space > size ? std::malloc(space) : nullptr;
  if (!data) fail(ErrorCode::out_of_memory, "cannot allocate {} bytes of host memory", size);
  const std::shared_ptr<void> block(data, std::free);
  std::align(alignment, size, data, space);
  if (alignment == huge_page) madvise(data, size, MADV_HUGEPAGE);
  return borrow(data, size, block);
}

Bytes Bytes::copy_of(std::string_view text) {
  Bytes bytes = allocate(text.size());
  std::ranges::copy(text, reinterpret_cast<char*>(bytes.data()));
  return bytes;
}

Bytes Bytes::borrow(void* data, std::size_t size, const std::shared_ptr<void>& owner) {
  return {std::shared_ptr<std::byte>(owner, static_cast<std::byte*>(data)), size};
}

Bytes Bytes::map_file(const std::filesystem::path& path) {
  const File file(path, O_RDONLY | O_NONBLOCK);
  struct stat status = {};
  if (file.descriptor() < 0 || fstat(file.descriptor(), &status) != 0) fail_on_file("read", path);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::io, "cannot read '{}': it is not a regular file", path.string());
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return allocate(0);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data == MAP_FAILED) fail_on_file("map", path);
  return {std::shared_ptr<std::byte>(static_cast<std::byte*>(data), Unmap{size}), size};
}

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(ErrorCode::invalid_file, "truncated: expected {} bytes at offset {}, but it ends at {}",
         size, offset, size_);
  }
  return {std::shared_ptr<std::byte>(data_, data() + offset), size};
}

void Bytes::evict() const {
  if (std::get_deleter<Unmap>(data_) == nullptr) return;
  const std::size_t within_page = reinterpret_cast<std::uintptr_t>(data()) % getpagesize();
  madvise(data() - within_page, size_ + within_page, MADV_DONTNEED);
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts,
                Durability durability) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {  // renaming would replace the pipe or device
    if (!File(path, O_WRONLY).write_all(parts)) fail_on_file("write", path);
    return;
  }
  // A link keeps leading to the file, and the file keeps who may read it.
  std::filesystem::path target = std::filesystem::canonical(path, ignored);
  if (target.empty()) target = path;
  struct stat old = {};
  const bool replaces = stat(target.c_str(), &old) == 0;
  // Not by process ID, which containers that share a folder have in common.
  std::random_device random;
  const std::filesystem::path temporary =
      target.parent_path() / fmt::format(".turnout-{:08x}{:08x}.tmp", random(), random());
  const File file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (replaces && file.descriptor() >= 0) fchmod(file.descriptor(), old.st_mode & ACCESSPERMS);
  if (!file.write_all(parts) ||
      (durability == Durability::synced && fdatasync(file.descriptor()) != 0) ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    unlink(temporary.c_str());
    errno = cause;
    fail_on_file("write", path);
  }
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  write_file(path, std::span(&content, 1));
}

}  // namespace turnout
