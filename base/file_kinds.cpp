#include "base/file_kinds.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace turnout {
namespace {

using namespace std::string_view_literals;

bool is_any_of(std::string_view start, std::size_t position, std::string_view choices) {
  return position < start.size() && choices.find(start[position]) != std::string_view::npos;
}

bool is_zip(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
}

/// A pickle, or a zip whose first member is one that PyTorch writes.
bool is_pytorch(std::string_view start) {
  if (start.starts_with("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")) return true;
  constexpr std::size_t length_offset = 26;
  constexpr std::size_t name_offset = 30;
  if (!is_zip(start) || start.size() < name_offset) return false;
  const std::string_view name =
      start.substr(name_offset, static_cast<unsigned char>(start[length_offset]));
  constexpr auto members = std::to_array<std::string_view>(
      {"/data.pkl", "/data/", "/code/", "/extra/", "/archive_format", "/version"});
  return !name.ends_with(".npy") && std::ranges::any_of(members, [&](std::string_view member) {
    return name.find(member) != std::string_view::npos;
  });
}

/// The length of a header, of less than 4 GiB, and the start of its JSON.
bool is_safetensors(std::string_view start) {
  return is_any_of(start, 8, "{ \t\r\n\xef") && start.substr(4, 4) == "\0\0\0\0"sv;
}

/// The field `ir_version`, and then another of a ModelProto.
bool is_onnx(std::string_view start) {
  return is_any_of(start, 2, "\x12\x1a\x22\x28\x32\x3a\x42") && start[0] == '\x08' &&
         start[1] > 0 && start[1] < ' ';
}

struct Signature {
  FileKind kind;
  std::string_view name;
  bool (*matches)(std::string_view start) = nullptr;
  std::string_view advice;
};

/// The first that matches counts. Safetensors leads, since its first bytes may be any.
constexpr auto signatures = std::to_array<Signature>({
    {FileKind::safetensors, "a safetensors file", is_safetensors,
     "load_weights and --inputs read it under a name that ends in .safetensors"},
    {FileKind::lfs_pointer, "a Git LFS pointer",
     [](std::string_view start) { return start.starts_with("version https://git-lfs"); },
     "fetch the file itself with `git lfs pull`"},
    {FileKind::gzip, "a gzip file",
     [](std::string_view start) { return start.starts_with("\x1f\x8b\x08"); },
     "unpack it with gunzip"},
    {FileKind::pytorch, "a PyTorch file", is_pytorch,
     "export a model with torch.onnx.export, or save tensors with safetensors.torch.save_file"},
    {FileKind::npz, "an npz or zip archive", is_zip,
     "load_weights and --inputs read arrays from it under a name that ends in .npz"},
    {FileKind::npy, "an npy file",
     [](std::string_view start) { return start.starts_with("\x93NUMPY"); },
     "it holds one array and no name, so give it as --input NAME=FILE.npy, or read it with "
     "numpy.load"},
    {FileKind::gguf, "a GGUF file",
     [](std::string_view start) { return start.starts_with("GGUF"); },
     "it holds weights and no graph, and load_weights reads it under a name that ends in .gguf"},
    {FileKind::plan, "a Turnout plan",
     [](std::string_view start) { return start.starts_with("TURNPLAN"); },
     "give it as the model, under a name that ends in .plan"},
    {FileKind::onnx, "an ONNX model", is_onnx,
     "give it as the model to load or to the turnout command, under a name that ends in .onnx"},
    {FileKind::text_graph, "a text graph",
     [](std::string_view start) { return start.starts_with("turnout 1"); },
     "give it as the model to load or to the turnout command, under a name that ends in .tir"},
    {FileKind::json, "a JSON file", [](std::string_view start) { return start.starts_with('{'); },
     "load_weights reads the index of a sharded checkpoint under a name that ends in .index.json"},
    {FileKind::html, "a web page",
     [](std::string_view start) {
       return start.starts_with("<!DOCTYPE html") || start.starts_with("<!doctype html");
     },
     "download the file itself, not the page that shows it"},
    {FileKind::external_data, "external data"},
    {FileKind::contracts, "a contract file"},
    {FileKind::kernel, "a kernel"},
    {FileKind::tensor_proto, "an ONNX TensorProto"},
    {FileKind::cache_entry, "an entry of the cache"},
});

const Signature& signature_of(FileKind kind) {
  return *std::ranges::find(signatures, kind, &Signature::kind);
}

}  // namespace

std::string_view name_of(FileKind kind) { return signature_of(kind).name; }

std::optional<FileKind> recognise_file(std::string_view start) {
  for (const Signature& signature : signatures) {
    if (signature.matches && signature.matches(start)) return signature.kind;
  }
  return std::nullopt;
}

void expect_file_kind(std::string_view start, FileKind expected) {
  const std::optional<FileKind> found = recognise_file(start);
  if (!found || found == expected) return;
  // Weights may lie at an offset within any file, and their own bytes may look like anything.
  if (expected == FileKind::external_data && found != FileKind::lfs_pointer) return;
  fail(ErrorCode::invalid_file, "it is {}, not {}: {}", name_of(*found), name_of(expected),
       signature_of(*found).advice);
}

}  // namespace turnout
