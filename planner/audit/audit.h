#pragma once

#include "ir/op.h"
#include "planner/options.h"

namespace turnout::audit {

struct Finding {
  std::string check;  // error, layout, repeatability, writes, cost or failure
  std::string detail;
};

struct FunctionError {
  Op op;
  DType dtype;
  double ulps;
};

struct Verdict {
  /// Those that the binding took. With none, nothing is known of it.
  int cases = 0;
  double worst_ulps = 0;
  /// The first of each check.
  std::vector<Finding> findings;
  std::vector<FunctionError> functions;
};

/// Checks each claim of `contract`, which is one of `options.bindings`, on `device`. A quick audit
/// tries fewer types and shapes, and leaves out the cost.
Verdict audit_binding(const Contract& contract, const std::shared_ptr<Device>& device,
                      const CompileOptions& options, bool quick);

}  // namespace turnout::audit
