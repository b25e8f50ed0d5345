#include "backends/cpu/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <istream>
#include <map>

#include "base/error.h"

namespace turnout::cpu {
namespace {

#ifdef __x86_64__
/// Linux gives a process the tile registers only on request, and may refuse.
bool is_granted_amx() {
  constexpr unsigned tiles_of_bf16_and_bytes = (1 << 22) | (1 << 24) | (1 << 25);
  constexpr long request_permission = 0x1023, tile_data = 18;
  unsigned ignored = 0;
  unsigned flags = 0;
  return __get_cpuid_count(7, 0, &ignored, &ignored, &ignored, &flags) != 0 &&
         (flags & tiles_of_bf16_and_bytes) == tiles_of_bf16_and_bytes &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

}  // namespace

InstructionSets instruction_sets() {
  InstructionSets present;
  const auto note = [&](const char* name, bool is_present) {
    if (is_present) present.insert(name);
  };
#ifdef __x86_64__
  // The builtin also asks whether the system saves the registers.
  note("avx2", __builtin_cpu_supports("avx2"));
  note("fma", __builtin_cpu_supports("fma"));
  note("bmi1", __builtin_cpu_supports("bmi"));
  note("bmi2", __builtin_cpu_supports("bmi2"));
  note("avx512f", __builtin_cpu_supports("avx512f"));
  note("avx512bw", __builtin_cpu_supports("avx512bw"));
  note("avx512cd", __builtin_cpu_supports("avx512cd"));
  note("avx512dq", __builtin_cpu_supports("avx512dq"));
  note("avx512vl", __builtin_cpu_supports("avx512vl"));
  note("avx512_vnni", __builtin_cpu_supports("avx512vnni"));
  // Older compilers have no name for the others.
  const auto flags_of = [](unsigned leaf) {
    unsigned ignored = 0;
    unsigned flags = 0;
    return __get_cpuid(leaf, &ignored, &ignored, &flags, &ignored) != 0 ? flags : 0;
  };
  static const unsigned basic = flags_of(1);  // a virtual machine takes long to answer
  static const unsigned extended = flags_of(0x80000001);
  static const unsigned newer = [] {
    unsigned ignored = 0;
    unsigned flags = 0;
    return __get_cpuid_count(7, 1, &flags, &ignored, &ignored, &ignored) != 0 ? flags : 0;
  }();
  note("avx_vnni", (newer & bit_AVXVNNI) != 0);
  note("avx512_bf16", (newer & bit_AVX512BF16) != 0);
  static const bool has_amx = is_granted_amx();
  note("amx_tile", has_amx);
  note("f16c", (basic & bit_F16C) != 0);
  note("movbe", (basic & bit_MOVBE) != 0);
  note("abm", (extended & bit_LZCNT) != 0);
#elif defined(__aarch64__)
  note("asimd", true);
  note("asimddp", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
  note("i8mm", (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0);
#endif
  return present;
}

std::string architecture_with(const InstructionSets& present) {
  const auto extended = [&](std::string level) {
    for (const Extension& extension : extensions) {
      if (present.contains(extension.instruction_set) &&
          (extension.base != "avx512" || level.starts_with("x86-64-v4")))
        level += fmt::format("+{}", extension.name);
    }
    return level;
  };
  if (present.contains("asimd")) return extended("armv8-a");
  // LLVM uses all of x86-64-v3, and a virtual machine may hide any part.
  for (const char* name : {"avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"}) {
    if (!present.contains(name)) {
      fail(ErrorCode::device_unavailable,
           "this processor lacks {}, and Turnout needs x86-64-v3 or NEON", name);
    }
  }
  const InstructionSets v4 = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"};
  return extended(std::ranges::includes(present, v4) ? "x86-64-v4" : "x86-64-v3");
}

std::pair<std::string, std::string> vendor_and_model(std::istream& facts) {
  std::map<std::string, std::string> first;  // a blank line ends the first processor
  for (std::string line; std::getline(facts, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (colon != std::string::npos)
      first.emplace(line.substr(0, line.find_last_not_of("\t :", colon) + 1),
                    line.substr(colon + 2));
  }
  const bool is_arm = first.contains("CPU implementer");
  const std::string& code = first[is_arm ? "CPU implementer" : "vendor_id"];
  const std::map<std::string, std::string> names = {
      {"AuthenticAMD", "AMD"}, {"GenuineIntel", "Intel"}, {"0x41", "Arm"},   {"0x4e", "NVIDIA"},
      {"0x51", "Qualcomm"},    {"0x61", "Apple"},         {"0xc0", "Ampere"}};
  const std::string vendor = names.contains(code) ? names.at(code) : code;
  if (is_arm) return {vendor, fmt::format("{} part {}", vendor, first["CPU part"])};
  return {vendor, fmt::format("{} (family {}, model {})", first["model name"], first["cpu family"],
                              first["model"])};
}

}  // namespace turnout::cpu
