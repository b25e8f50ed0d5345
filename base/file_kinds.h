// Tells files apart by their first bytes, so that one given in the wrong place is named.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace turnout {

// clang-format off
enum class FileKind : std::uint8_t {
  onnx, text_graph, plan, external_data, contracts, kernel,
  npy, npz, safetensors, json, gguf, tensor_proto,
  cache_entry,
  // These are only recognised.
  lfs_pointer, gzip, pytorch, html,
};
// clang-format on

/// How much of a file's start the functions below need.
constexpr std::size_t signature_bytes = 512;

/// As in `a GGUF file`.
std::string_view name_of(FileKind kind);
std::optional<FileKind> recognise_file(std::string_view start);
/// Throws if the file is of another kind that is known, and says what to do with it.
void expect_file_kind(std::string_view start, FileKind expected);

}  // namespace turnout
