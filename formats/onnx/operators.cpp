#include "formats/onnx/operators.h"

namespace turnout::onnx {

namespace {

std::map<std::string_view, Converter>& converters() {
  static std::map<std::string_view, Converter> all;
  return all;
}

}  // namespace

Family::Family(std::initializer_list<Operator> operators) noexcept : operators_(operators) {
  for (const auto& [type, convert] : operators) converters().emplace(type, convert);
}

const Converter* find_converter(std::string_view domain, std::string_view type) {
  const auto found =
      converters().find(domain.empty() ? std::string(type) : fmt::format("{}.{}", domain, type));
  return found == converters().end() ? nullptr : &found->second;
}

Tensor of_rank(const Tensor& x, int64_t rank, std::string_view what) {
  expect(x.ndim() == rank, "expected {} to have rank {}, found {}", what, rank, x.shape());
  return x;
}

}  // namespace turnout::onnx
