#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace turnout {

/// A shared block of host memory: allocated, or part of a mapped file. Copies share the block.
class Bytes {
 public:
  Bytes() = default;
  /// Uninitialized, and aligned for any vector.
  static Bytes allocate(std::size_t size);
  static Bytes copy_of(std::string_view text);
  /// Memory that stays valid for as long as `owner` lives.
  static Bytes borrow(void* data, std::size_t size, const std::shared_ptr<void>& owner);
  /// Read-only.
  static Bytes map_file(const std::filesystem::path& path);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size_}; }
  /// Throws if the range does not lie within the block.
  Bytes slice(std::size_t offset, std::size_t size) const;
  /// Lets the system drop these pages from memory if they can be read again from a file.
  void evict() const;

 private:
  Bytes(std::shared_ptr<std::byte> data, std::size_t size) : data_(std::move(data)), size_(size) {}

  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
};

}  // namespace turnout
