#pragma once

#include <optional>

#include "base/error.h"

namespace turnout {

/// The value that an earlier check or stage has made sure of.
template <typename T>
T required(std::optional<T> value) {
  if (!value) fail(ErrorCode::internal, "a required value is missing");
  return std::move(*value);
}

}  // namespace turnout
