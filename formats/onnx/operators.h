#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "formats/onnx/call.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/nn/formulas.h"
#include "ops/reductions/reductions.h"
#include "turnout/nn.h"

namespace turnout::onnx {

constexpr int64_t oldest_opset = 7;

/// Gives a node's first output, by the operators of ops/.
using Formula = Tensor (*)(Call& call);
/// The same on the IR itself, for what is one operation of it or holds subgraphs. One that gives a
/// sequence or an optional sets that itself, and returns `{}`.
using Translation = Value (*)(GraphBuilder& builder, Call& call);
using Converter = std::variant<Formula, Translation>;

struct Operator {
  std::string_view type;  // as in `Add` or `com.microsoft.FastGelu`
  Converter convert;
};

/// The operators of one file, which are known from when the library is loaded.
class Family {
 public:
  Family(std::initializer_list<Operator> operators) noexcept;
  bool has(std::string_view type) const {
    return std::ranges::count(operators_, type, &Operator::type) != 0;
  }

 private:
  std::vector<Operator> operators_;
};

/// Null if there is none.
const Converter* find_converter(std::string_view domain, std::string_view type);

// What several families share.

/// An i64 scalar.
inline Value size_value(GraphBuilder& builder, const Size& size) {
  return builder.sizes({size}, {});
}
/// In f32, except that f64 stays, so that it is rounded only once.
inline Tensor as_wide_float(const Tensor& x) {
  return x.dtype() == DType::f64 ? x : astype(x, DType::f32);
}
/// `x`, after a check of its rank. An error names `what`.
Tensor of_rank(const Tensor& x, int64_t rank, std::string_view what);

}  // namespace turnout::onnx
