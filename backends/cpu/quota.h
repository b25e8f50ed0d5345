#pragma once

#include <filesystem>

namespace turnout::cpu {

/// The processors' worth of time that the control groups of this process allow it, rounded up, or
/// INT_MAX. `root` holds proc/ and sys/. More threads than that would only be throttled.
int processor_quota(const std::filesystem::path& root);

}  // namespace turnout::cpu
