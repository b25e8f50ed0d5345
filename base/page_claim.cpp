#include "base/page_claim.h"

#include <sys/mman.h>

#include <atomic>
#include <vector>

#include "base/error.h"

namespace turnout {

constexpr std::size_t page_bytes = std::size_t{2} << 20;  // a huge page

struct PageClaim::Region {
  explicit Region(std::size_t pages)
      : claims(pages),
        size((pages + 1) * page_bytes),
        mapping(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (mapping == MAP_FAILED)
      fail(ErrorCode::out_of_memory, "cannot allocate {} bytes of host memory", pages * page_bytes);
    start = static_cast<std::byte*>(mapping) +
            (-reinterpret_cast<std::uintptr_t>(mapping) % page_bytes);
    madvise(start, pages * page_bytes, MADV_HUGEPAGE);
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { munmap(mapping, size); }

  std::vector<std::atomic<int64_t>> claims;  // by page
  std::size_t size;
  void* mapping;
  std::byte* start = nullptr;
};

Bytes PageClaim::allocate(std::size_t size) {
  if (size < page_bytes) {
    const Bytes block = Bytes::allocate(size + alignment);
    return block.slice(-reinterpret_cast<std::uintptr_t>(block.data()) % alignment, size);
  }
  const auto region = std::make_shared<Region>((size + page_bytes - 1) / page_bytes);
  return PageClaim(region, 0, 0).part(region->start, size);
}

Bytes PageClaim::part(std::byte* data, std::size_t size) const {
  const std::size_t offset = data - region_->start;
  const std::size_t first = offset / page_bytes;
  const std::size_t end = size == 0 ? first : ((offset + size - 1) / page_bytes) + 1;
  for (std::size_t page = first; page < end; ++page) ++region_->claims[page];
  return Bytes::borrow(data, size, std::shared_ptr<void>(data, PageClaim(region_, first, end)));
}

// A page without claims never gets one again, since only a live claim makes another.
void PageClaim::operator()(void* /*data*/) const {
  for (std::size_t page = first_; page < end_; ++page) {
    if (--region_->claims[page] == 0)
      madvise(region_->start + (page * page_bytes), page_bytes, MADV_DONTNEED);
  }
}

}  // namespace turnout
