#pragma once

#include <memory>

#include "backends/cuda/driver.h"
#include "backends/device.h"

namespace turnout::cuda {

/// A MatrixCall through cuSOLVER and cuBLAS. Several of their routines wait for the device, so no
/// graph can hold it: starting it runs it to its end.
std::unique_ptr<Recording> record_cusolver(Handle context, const Command& command);
void bind_cusolver();

}  // namespace turnout::cuda
