// What a pipeline needs is read from its module, so that it holds for stored plans and for users'
// kernels too.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"

namespace turnout::vulkan {

class SpirvModule {
 public:
  /// Throws unless `code` is a row of whole SPIR-V instructions.
  explicit SpirvModule(const Bytes& code);

  std::span<const uint32_t> words() const { return words_; }

  /// Whether its threads work together in subgroups.
  bool uses_subgroups() const;
  /// The threads of a group along its first axis.
  uint32_t group_width() const;
  /// Without padding.
  uint64_t shared_bytes() const;

  /// If it rounds f16 to nearest, makes it do the same for the floats of these widths.
  void round_like_halves(std::span<const uint32_t> widths);

 private:
  struct Instruction {
    uint32_t opcode;
    std::span<const uint32_t> operands;
  };

  std::vector<Instruction> instructions() const;

  std::vector<uint32_t> words_;
};

}  // namespace turnout::vulkan
