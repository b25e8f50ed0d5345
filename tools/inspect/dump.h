#pragma once

#include "tools/cli/model.h"

namespace turnout::tools {

/// Adds the flags and the action of `turnout dump`. `model` outlives the command.
void define_dump(CLI::App& command, const ModelFlags& model);

}  // namespace turnout::tools
