#include "executor/plan_container.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "base/writing.h"

namespace turnout {
namespace {

constexpr std::string_view magic = "TURNPLAN";
constexpr std::size_t alignment = 256;
/// Each piece of the contents has a checksum, so that threads can share the checking.
constexpr std::size_t piece_bytes = 4 << 20;

struct Header {
  std::array<char, magic.size()> signature;
  uint64_t version;
  uint64_t table_bytes;
  std::array<char, digest_length> table_digest;
};

std::size_t padding_after(std::size_t offset) { return -offset % alignment; }

template <typename Plain>
std::string_view text_of(const Plain& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

template <typename Plain>
Plain read_at(const Bytes& bytes, std::size_t offset) {
  Plain plain{};
  std::memcpy(&plain, bytes.slice(offset, sizeof plain).data(), sizeof plain);
  return plain;
}

std::string checksums_of(std::span<const Bytes> blocks) {
  std::vector<Bytes> pieces;
  for (const Bytes& block : blocks) {
    for (std::size_t done = 0; done < block.size(); done += piece_bytes)
      pieces.push_back(block.slice(done, std::min(piece_bytes, block.size() - done)));
  }
  std::string checksums(pieces.size() * digest_length, ' ');
  parallel_for(pieces.size(), [&](std::size_t i) {
    std::ranges::copy(digest({pieces[i].text()}), &checksums[i * digest_length]);
    pieces[i].evict();  // a run may never read it, as with most rows of a table
  });
  return checksums;
}

}  // namespace

void write_container(const std::filesystem::path& path, const Container& container) {
  const auto& [blocks, version] = container;
  std::string table(text_of<uint64_t>(blocks.size()));
  for (const Bytes& block : blocks) table += text_of<uint64_t>(block.size());
  table += checksums_of(blocks);
  Header header{{}, version, table.size(), {}};
  std::ranges::copy(magic, header.signature.begin());
  std::ranges::copy(digest({table}), header.table_digest.begin());

  const std::string zeros(alignment, '\0');
  std::vector<std::string_view> parts = {text_of(header), table};
  std::size_t offset = sizeof header + table.size();
  for (const Bytes& block : blocks) {
    parts.emplace_back(zeros.data(), padding_after(offset));
    parts.push_back(block.text());
    offset += padding_after(offset) + block.size();
  }
  write_file(path, parts, Durability::synced);
}

Container read_container(const Bytes& file) {
  if (!file.text().starts_with(magic)) fail(ErrorCode::invalid_file, "it is not a Turnout plan");
  const auto header = read_at<Header>(file, 0);
  if (header.version == 0 || header.version > plan_format_version) {
    fail(ErrorCode::invalid_file,
         "it has format version {}, and this release reads versions 1 to {}; compile it again, or "
         "use a later release",
         header.version, plan_format_version);
  }
  const Bytes table = file.slice(sizeof header, header.table_bytes);
  if (!std::ranges::equal(digest({table.text()}), header.table_digest))
    fail(ErrorCode::invalid_file, "damaged: the checksum of its table of contents is wrong");

  std::vector<Bytes> blocks;
  std::size_t offset = sizeof header + table.size();
  for (const auto count = read_at<uint64_t>(table, 0); blocks.size() < count;) {
    const Bytes padding = file.slice(offset, padding_after(offset));
    if (padding.text().find_first_not_of('\0') != std::string_view::npos)
      fail(ErrorCode::invalid_file, "damaged: the padding at offset {} is not zero", offset);
    offset += padding.size();
    blocks.push_back(
        file.slice(offset, read_at<uint64_t>(table, (blocks.size() + 1) * sizeof(uint64_t))));
    offset += blocks.back().size();
  }
  if (offset != file.size())
    fail(ErrorCode::invalid_file, "damaged: {} bytes follow its end", file.size() - offset);
  if (checksums_of(blocks) != table.text().substr((blocks.size() + 1) * sizeof(uint64_t)))
    fail(ErrorCode::invalid_file,
         "damaged: the checksum of its index, a kernel or a constant is wrong");
  return {std::move(blocks), header.version};
}

}  // namespace turnout
