#pragma once

#include "backends/abi.h"
#include "backends/device.h"

namespace turnout::cpu {

/// Maps a relocatable ELF object into executable memory. Kernels call no outside function, so a
/// few kinds of relocation suffice, and the runtime needs neither LLVM nor a linker.
class ObjectModule : public Module {
 public:
  explicit ObjectModule(const Bytes& object);
  abi::CpuKernel kernel() const { return kernel_; }

 private:
  std::shared_ptr<std::byte> image_;
  abi::CpuKernel kernel_ = nullptr;
};

}  // namespace turnout::cpu
