#pragma once

#include "planner/destination.h"
#include "turnout/model.h"

namespace turnout {

/// The destinations of each plan that `targets` call for, the most demanding first. A plan has one
/// architecture of each backend, so there is one for each combination. With a state it has one
/// target. Without targets there is one plan, for the devices that `options` admits.
std::vector<std::vector<Destination>> destinations_for(const std::vector<std::string>& targets,
                                                       const LoadOptions& options);

}  // namespace turnout
