#include "formats/onnx/classical/scores.h"

#include <numbers>

#include "turnout/special.h"

namespace turnout::onnx {

Tensor samples_of(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 1);
  expect(x.ndim() <= 2, "expected a vector or a matrix, found {}", x.shape());
  return as_wide_float(x.ndim() == 1 ? expand_dims(x, 0) : x);
}

std::vector<double> elements_of(Call& call, std::string_view name) {
  const Array array = call.array(name);
  std::vector<double> elements;
  for (int64_t i = 0; i < array.size(); ++i) elements.push_back(array.real(i));
  return elements;
}

std::vector<double> numbers_of(Call& call, const std::string& name) {
  if (call.has(name)) return call.reals(name);
  const std::string other = name + "_as_tensor";
  return call.has(other) ? elements_of(call, other) : std::vector<double>{};
}

Tensor table_of(const std::vector<double>& numbers, int64_t rows, DType dtype,
                std::string_view name) {
  expect(rows > 0 && !numbers.empty() && std::ssize(numbers) % rows == 0,
         "the {} numbers of '{}' do not make {} rows", numbers.size(), name, rows);
  return Tensor(Array::of_reals(dtype, {rows, std::ssize(numbers) / rows}, numbers));
}

Transform transform_of(Call& call) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC",
                                                         "SOFTMAX_ZERO", "PROBIT"};
  const auto* const found = std::ranges::find(names, call.choice("post_transform", names));
  return static_cast<Transform>(found - names.begin());
}

Tensor transformed(const Tensor& scores, Transform transform) {
  switch (transform) {
    case Transform::none: break;
    case Transform::softmax: return nn::softmax(scores);
    case Transform::logistic: return nn::sigmoid(scores);
    case Transform::softmax_zero: {
      const Tensor counts = abs(scores) > 1e-7;
      return where(counts, nn::softmax(where(counts, scores, -INFINITY)), 0);
    }
    case Transform::probit: return erfinv((scores * 2) - 1) * std::numbers::sqrt2;
  }
  return scores;
}

Extents labels_of(Call& call, std::string_view name) {
  if (call.has("classlabels_strings") && !call.texts("classlabels_strings").empty())
    fail(ErrorCode::unsupported, "its labels are strings, which only turnout.ort takes");
  const Extents labels = call.integers(name);
  expect(!labels.empty(), "'{}' is empty", name);
  return labels;
}

Tensor classified(Call& call, const Extents& labels, const Tensor& chosen, const Tensor& scores) {
  call.set_output(1, astype(scores, DType::f32));
  return take(Tensor(Array::of_integers(DType::i64, {std::ssize(labels)}, labels)),
              astype(chosen, DType::i64));
}

}  // namespace turnout::onnx
