#include "base/bytes.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/page_claim.h"

namespace turnout {
namespace {

struct Unmap {
  std::size_t size;
  void operator()(std::byte* data) const { munmap(data, size); }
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
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status = {};
  if (!file.is_open() || fstat(file.number(), &status) != 0) fail_on_file("read", path);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::io, "cannot read '{}': it is not a regular file", path.string());
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return allocate(0);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (data == MAP_FAILED) fail_on_file("map", path);
  return {std::shared_ptr<std::byte>(static_cast<std::byte*>(data), Unmap{size}), size};
}

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(ErrorCode::invalid_file, "truncated: expected {} bytes at offset {}, but it ends at {}",
         size, offset, size_);
  }
  if (const auto* claim = std::get_deleter<PageClaim>(data_))
    return claim->part(data() + offset, size);
  return {std::shared_ptr<std::byte>(data_, data() + offset), size};
}

void Bytes::evict() const {
  if (std::get_deleter<Unmap>(data_) == nullptr) return;
  const std::size_t within_page = reinterpret_cast<std::uintptr_t>(data()) % getpagesize();
  madvise(data() - within_page, size_ + within_page, MADV_DONTNEED);
}

}  // namespace turnout
