// Finds and loads NVIDIA's libraries. A process holds one library of each name, so whoever loads it
// first chooses for all. Turnout therefore loads late, and takes the copy that PyTorch would.
#pragma once

#include "backends/shared_library.h"

namespace turnout::cuda {

/// What a library has to support.
struct Card {
  int driver_version;  // 13000 for CUDA 13.0
  int capability;
};

/// Whether there is a file of `library` for a CUDA release that supports `card`. It loads nothing.
/// `library` is one of `cuda_libraries`, or nvrtc.
bool has_library_file(std::string_view library, const Card& card);

/// Throws if it is missing, or does not support `card`. It loads once, so the first card chooses.
void load_library_file(std::string_view library, const Card& card);

/// What that has loaded. cuSOLVER brings cublas with it.
SharedLibrary loaded_library(std::string_view library);

}  // namespace turnout::cuda
