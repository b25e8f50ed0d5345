// The vendor libraries that a command may call.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cuda/cusolver.h"
#include "backends/cuda/library_call.h"

namespace turnout::cuda {

struct LibraryEntry {
  std::string_view name;  // of the function in a command
  std::string_view feature;
  void (*bind)();
  std::unique_ptr<Library> (*open)();  // null where no graph can hold the call
};

inline constexpr std::array libraries = {
    LibraryEntry{"cublaslt", "cublaslt", bind_cublaslt, open_cublaslt},
    LibraryEntry{"cudnn", "cudnn", bind_cudnn, open_cudnn},
    LibraryEntry{"cudnn_attention", "cudnn", bind_cudnn, open_cudnn_attention},
    LibraryEntry{"cufft", "cufft", bind_cufft, open_cufft},
    LibraryEntry{"nccl", "nccl", bind_nccl, open_nccl},
    LibraryEntry{"cusolver", "cusolver", bind_cusolver, nullptr}};

inline const LibraryEntry& entry_for(const Command& command) {
  const auto* entry = std::ranges::find(libraries, command.function, &LibraryEntry::name);
  if (entry == libraries.end())
    fail(ErrorCode::unsupported, "CUDA has no library function '{}'", command.function);
  return *entry;
}

}  // namespace turnout::cuda
