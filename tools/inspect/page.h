#pragma once

#include <optional>
#include <string>

#include "tools/cli/profile.h"
#include "tools/inspect/inspection.h"

namespace turnout::tools {

/// One HTML file that needs no other: the files in page/, and the data that they draw.
std::string page_of(const ModelFlags& model, const Inspection& inspection,
                    const std::optional<Profile>& profile);

}  // namespace turnout::tools
