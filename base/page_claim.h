// Memory for a large file or for weights. It goes back to the system part by part, as the slices
// that cover a part die. A weight that has been packed therefore leaves no second copy behind, and
// one small tensor does not keep a whole checkpoint.
#pragma once

#include "base/bytes.h"

namespace turnout {

/// The deleter of such Bytes.
class PageClaim {
 public:
  static constexpr std::size_t alignment = 256;  // that of the blocks in a plan file

  /// Uninitialized. A size of less than a page is freed only as a whole.
  static Bytes allocate(std::size_t size);
  /// A range within the claimed one, with a claim of its own.
  Bytes part(std::byte* data, std::size_t size) const;
  void operator()(void* data) const;

 private:
  struct Region;

  PageClaim(std::shared_ptr<Region> region, std::size_t first, std::size_t end)
      : region_(std::move(region)), first_(first), end_(end) {}

  std::shared_ptr<Region> region_;
  std::size_t first_, end_;  // pages
};

}  // namespace turnout
