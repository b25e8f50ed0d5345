// Which of the CPU architectures a processor can run.
#pragma once

#include <iosfwd>
#include <set>
#include <string>
#include <string_view>

namespace turnout::cpu {

/// Named as in /proc/cpuinfo.
using InstructionSets = std::set<std::string_view>;

/// Those of this processor that a kernel may use.
InstructionSets instruction_sets();

/// The best architecture that needs no others. Throws if there is none.
std::string_view architecture_with(const InstructionSets& present);

/// From the text of /proc/cpuinfo. Arm's cores have numbers there instead of a name.
std::pair<std::string, std::string> vendor_and_model(std::istream& facts);

}  // namespace turnout::cpu
