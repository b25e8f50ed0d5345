#pragma once

#include "tools/cli/model.h"

namespace turnout::tools {

/// Adds the flags and the action of `turnout compare`. `model` outlives the command.
void define_compare(CLI::App& command, const ModelFlags& model);

}  // namespace turnout::tools
