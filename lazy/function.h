#pragma once

#include "lazy/scope.h"
#include "lazy/state.h"
#include "turnout/transforms.h"

namespace turnout::lazy {

/// A function as one recipe. Its operands are its arguments, its keys, then the other tensors that
/// it reads.
struct Traced {
  RecipePointer recipe;
  std::vector<Scope::Renewal> renewals;
  Tensors captured;
  Shape integers;
  int64_t outputs;
  bool has_hoisted = false;  // whether the function's own work is among `captured`
  Provenance provenance;

  /// New keys, then the captured tensors.
  Tensors hidden_operands() const;
  Tensors record(const Tensors& arguments) const;
  /// What a recipe that is built around this one depends on.
  Extents signature() const;
};

struct TraceOptions {
  std::size_t first_row =
      SIZE_MAX;              // the placeholders from here on lack their argument's first axis
  bool hoists = false;       // leaves outside the work that depends on no argument
  Guards* guards = nullptr;  // for arguments with open sizes of their own
  std::string_view transform = "a transform";  // for messages
};

/// Calls `function` on placeholders.
Traced trace(const Function& function, const Tensors& arguments, const TraceOptions& options = {});

Tensors joined(Tensors first, const Tensors& second);

/// Keys that have nothing in common with `keys`, one for each of `numbers`.
Value derive_keys(GraphBuilder& builder, Value keys, Value numbers);

}  // namespace turnout::lazy
