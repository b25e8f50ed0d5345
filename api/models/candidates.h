// The devices that a model may be compiled for.
#pragma once

#include "backends/device.h"
#include "ir/graph.h"
#include "turnout/model.h"

namespace turnout {

/// Tensors and models share a GPU, so that a model can read a tensor where it is.
std::shared_ptr<Device> open_shared(std::string_view name, int threads);

/// Those that `options.device` names, or for "auto" the CPU and each GPU that is free. With a state
/// "auto" gives one device, which has room for `graph` if that is to run now.
std::vector<std::shared_ptr<Device>> open_candidates(const LoadOptions& options,
                                                     const Graph* graph = nullptr);

}  // namespace turnout
