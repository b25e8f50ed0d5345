// Which of the CPU architectures a processor can run.
#pragma once

#include <array>
#include <iosfwd>
#include <set>
#include <string>
#include <string_view>

namespace turnout::cpu {

/// Named as in /proc/cpuinfo.
using InstructionSets = std::set<std::string_view>;

/// Instructions beyond a level of the architecture. A plan needs only those that its kernels use.
struct Extension {
  std::string_view name;  // as a feature of a target, and after the + in an architecture
  std::string_view base;  // the feature that it builds on
  std::string_view instruction_set;
  std::array<std::string_view, 2> in_llvm;
};

constexpr auto extensions = std::to_array<Extension>({
    {"vnni", "avx512", "avx512_vnni", {"avx512vnni"}},
    {"bf16", "avx512", "avx512_bf16", {"avx512bf16"}},
    {"amx", "avx512", "amx_tile", {"amx-bf16", "amx-int8"}},
    {"avxvnni", "avx2", "avx_vnni", {"avxvnni"}},
    {"dotprod", "neon", "asimddp", {"dotprod"}},
    {"i8mm", "neon", "i8mm", {"i8mm"}},
});

/// The architecture without its extensions.
constexpr std::string_view level_of(std::string_view architecture) {
  return architecture.substr(0, architecture.find('+'));
}

/// Those of this processor that a kernel may use.
InstructionSets instruction_sets();

/// The best architecture that needs no others. Throws if there is none.
std::string architecture_with(const InstructionSets& present);

/// From the text of /proc/cpuinfo. Arm's cores have numbers there instead of a name.
std::pair<std::string, std::string> vendor_and_model(std::istream& facts);

}  // namespace turnout::cpu
