#include "formats/arrays/npy.h"

#include <zip.h>

#include <array>
#include <deque>

#include "base/error.h"
#include "base/files.h"
#include "base/limits.h"
#include "base/writing.h"
#include "formats/arrays/npy_format.h"
#include "formats/arrays/quoting.h"

namespace turnout {
namespace {

template <auto release>
struct Releaser {
  void operator()(auto* handle) const { release(handle); }
};
using Source = std::unique_ptr<zip_source_t, Releaser<zip_source_free>>;
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using Member = std::unique_ptr<zip_file_t, Releaser<zip_fclose>>;

constexpr std::string_view suffix = ".npy";

Source empty_buffer() {
  Source source(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  if (!source) fail(ErrorCode::out_of_memory, "cannot allocate a zip archive");
  return source;
}

Archive open_archive(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail(ErrorCode::invalid_file, "not an npz file, or a truncated one: {}", cause);
  zip_source_keep(source.get());  // the archive has taken over one reference
  return archive;
}

Bytes read_member(zip_t* archive, const zip_stat_t& entry) {
  const Member member(zip_fopen_index(archive, entry.index, 0));
  if (!member) fail(ErrorCode::invalid_file, "{}", zip_strerror(archive));
  const Bytes bytes = Bytes::allocate(entry.size);
  // The checksum is only compared by a read that meets the end.
  char beyond = 0;
  if (zip_fread(member.get(), bytes.data(), bytes.size()) != static_cast<int64_t>(bytes.size()) ||
      zip_fread(member.get(), &beyond, 1) != 0) {
    fail(ErrorCode::invalid_file, "its data is damaged");
  }
  return bytes;
}

/// Straight from the file, which is then not in memory beside its arrays.
NamedArrays decode_npz(const std::filesystem::path& path) {
  const Source file(zip_source_file_create(path.c_str(), 0, -1, nullptr));
  zip_stat_t whole;
  if (!file || zip_source_stat(file.get(), &whole) != 0) fail(ErrorCode::io, "it cannot be read");
  if (whole.size == 0) fail(ErrorCode::invalid_file, "not an npz file: it is empty");
  const Archive archive = open_archive(file, ZIP_RDONLY);
  NamedArrays arrays;
  uint64_t bytes_left = whole.size * limits::npz_expansion;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), i, 0, &entry) != 0) {
      fail(ErrorCode::invalid_file, "{}", zip_strerror(archive.get()));
    }
    std::string name = entry.name;
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    if (entry.size > bytes_left) {
      fail(ErrorCode::invalid_file,
           "with array {}, of {} bytes, it would expand more than {} times", in_quotes(name),
           entry.size, limits::npz_expansion);
    }
    bytes_left -= entry.size;
    if (arrays.contains(name))
      fail(ErrorCode::invalid_file, "two arrays are named {}", in_quotes(name));
    arrays[name] = with_context("array " + in_quotes(name),
                                [&] { return decode_npy(read_member(archive.get(), entry)); });
  }
  return arrays;
}

/// The archive reads `header` and `array` when it is closed.
void add_member(zip_t* archive, const std::string& name, std::string& header, const Array& array) {
  const std::array<zip_buffer_fragment_t, 2> parts{{
      {reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
      {reinterpret_cast<zip_uint8_t*>(array.bytes().data()), array.bytes().size()},
  }};
  const Source source(zip_source_buffer_fragment(archive, parts.data(), parts.size(), 0));
  const int64_t index =
      source ? zip_file_add(archive, name.c_str(), source.get(), ZIP_FL_ENC_UTF_8) : -1;
  if (index >= 0) zip_source_keep(source.get());  // the archive has taken over one reference
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0) {
    fail(ErrorCode::io, "{}", zip_strerror(archive));
  }
}

Bytes encode_npz(const NamedArrays& arrays) {
  if (arrays.empty()) {  // libzip writes nothing at all for an empty archive
    constexpr std::size_t end_record_size = 22;
    std::string end_record = "PK\x05\x06";
    end_record.resize(end_record_size);
    return Bytes::copy_of(end_record);
  }
  std::deque<std::string> headers;
  const Source buffer = empty_buffer();
  Archive archive = open_archive(buffer, ZIP_TRUNCATE);
  for (const auto& [name, array] : arrays) {
    with_context("array " + in_quotes(name), [&] {
      add_member(archive.get(), name + std::string(suffix), headers.emplace_back(npy_header(array)),
                 array);
    });
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);  // it stays open on failure
    fail(ErrorCode::io, "{}", zip_strerror(closing));
  }
  zip_stat_t written;
  if (zip_source_stat(buffer.get(), &written) == 0 && zip_source_open(buffer.get()) == 0) {
    Bytes bytes = Bytes::allocate(written.size);
    const int64_t count = zip_source_read(buffer.get(), bytes.data(), bytes.size());
    if (count == static_cast<int64_t>(bytes.size())) return bytes;
  }
  fail(ErrorCode::io, "{}", zip_error_strerror(zip_source_error(buffer.get())));
}

}  // namespace

Array read_npy(const std::filesystem::path& path, bool mmap) {
  const Bytes file = read_file(path, FileKind::npy, mmap);
  return with_context(in_quotes(path), [&] { return decode_npy(file); });
}

NamedArrays read_npz(const std::filesystem::path& path) {
  read_start(path, FileKind::npz, 0);  // for its checks
  return with_context(in_quotes(path), [&] { return decode_npz(path); });
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  const std::string header = with_context(in_quotes(path), [&] { return npy_header(array); });
  write_file(path, std::array{std::string_view(header), array.bytes().text()});
}

void write_npz(const std::filesystem::path& path, const NamedArrays& arrays) {
  write_file(path, with_context(in_quotes(path), [&] { return encode_npz(arrays); }).text());
}

}  // namespace turnout
