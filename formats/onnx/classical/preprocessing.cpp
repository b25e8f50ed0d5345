// Scalers, imputers and encoders.

#include "formats/onnx/classical/scores.h"
#include "ops/elementwise/checks.h"
#include "turnout/order.h"
#include "turnout/sorting.h"

namespace turnout::onnx {
namespace {

Tensor vector_of(const std::vector<double>& numbers) {
  return Tensor(Array::of_reals(DType::f32, {std::ssize(numbers)}, numbers));
}

Tensor vector_of(const Extents& numbers) {
  return Tensor(Array::of_integers(DType::i64, {std::ssize(numbers)}, numbers));
}

/// One number for all features, or one for each.
Tensor by_feature(const Tensor& numbers, const Tensor& x) {
  return broadcast_to(astype(numbers, x.dtype()), x.shape());
}

Tensor scaler(Call& call) {
  Tensor x = as_wide_float(call.tensor_of_least_rank(0, 1));
  if (call.has("offset")) x = x - by_feature(vector_of(call.reals("offset")), x);
  if (call.has("scale")) x = x * by_feature(vector_of(call.reals("scale")), x);
  return astype(x, DType::f32);
}

Tensor normalizer(Call& call) {
  const Tensor x = astype(call.tensor_of_least_rank(0, 1), DType::f32);
  const std::string_view kind = call.choice("norm", {"MAX", "L1", "L2"});
  Tensor norm = reduce(Op::maximum, x, {-1}, true);
  if (kind == "L1") norm = reduce(Op::add, abs(x), {-1}, true);
  if (kind == "L2") norm = sqrt(reduce(Op::add, square(x), {-1}, true));
  return where(equal(norm, 0), x, x / norm);
}

/// A NaN matches a NaN.
Tensor matches(const Tensor& x, const Tensor& y) { return equal(x, y) | (isnan(x) & isnan(y)); }

Tensor imputer(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 1);
  const double real = call.real("replaced_value_float", 0.0F);
  const int64_t integer = call.integer("replaced_value_int64", 0);
  if (is_float(x.dtype())) {
    return where(matches(x, astype(real, x.dtype())),
                 by_feature(vector_of(call.reals("imputed_value_floats")), x), x);
  }
  return where(equal(astype(x, DType::i64), integer),
               by_feature(vector_of(call.integers("imputed_value_int64s")), x), x);
}

void refuse_strings(Call& call, std::initializer_list<std::string_view> names) {
  if (std::ranges::any_of(names, [&](std::string_view name) { return call.has(name); }))
    fail(ErrorCode::unsupported, "it works on strings, which only turnout.ort takes");
}

Tensor one_hot_encoder(Call& call) {
  refuse_strings(call, {"cats_strings"});
  const Tensor hot = equal(append_axes(astype(call.tensor(0), DType::i64)),
                           vector_of(call.integers("cats_int64s")));
  Tensor result = astype(hot, DType::f32);
  if (call.flag("zeros", true)) return result;
  return unless_any(!any(hot, Extents{-1}), result, "a value is of no known category");
}

/// The attribute `ROLE_tensor`, `ROLE_int64s` or `ROLE_floats`.
Tensor listed(Call& call, const std::string& role) {
  if (call.has(role + "_tensor")) return flatten(Tensor(call.array(role + "_tensor")));
  return call.has(role + "_int64s") ? vector_of(call.integers(role + "_int64s"))
                                    : vector_of(call.reals(role + "_floats"));
}

Tensor label_encoder(Call& call) {
  refuse_strings(call, {"keys_strings", "values_strings", "classes_strings"});
  const Tensor x = call.tensor(0);
  const Tensor keys = astype(listed(call, "keys"), x.dtype());
  const Tensor values = with_shape(listed(call, "values"), keys.shape(), "the values");
  expect(keys.size() > 0, "it has no keys");
  call.ignore("default_string");
  const Tensor real = call.real("default_float", -0.0F);
  const Tensor integer = call.integer("default_int64", -1);
  Tensor otherwise = is_float(values.dtype()) ? real : integer;
  if (call.has("default_tensor")) otherwise = reshape(Tensor(call.array("default_tensor")), {});
  // Of equal keys the last one counts, and the sort is stable.
  const Tensor order = argsort(keys);
  const Tensor found = take(order, maximum(searchsorted(take(keys, order), x, "right") - 1, 0));
  return where(matches(take(keys, found), x), take(values, found),
               astype(otherwise, values.dtype()));
}

Tensor feature_vectorizer(Call& call) {
  const Extents widths = call.integers("inputdimensions");
  Tensors parts = call.tensors();
  expect(widths.size() == parts.size(), "expected {} inputs, found {}", widths.size(),
         parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    expect(widths[i] >= 0 && parts[i].ndim() >= 1, "input {} is a scalar, or has no width", i);
    const Tensor rows = parts[i].ndim() == 1 ? expand_dims(parts[i], 0) : flatten(parts[i], 1);
    parts[i] = narrow(pad(astype(rows, DType::f32), {0, 0}, {0, widths[i]}), 1, 0, widths[i]);
  }
  return concat(parts, 1);
}

const Family family{
    {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer}, {"ai.onnx.ml.Imputer", imputer},
    {"ai.onnx.ml.LabelEncoder", label_encoder},           {"ai.onnx.ml.Normalizer", normalizer},
    {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},        {"ai.onnx.ml.Scaler", scaler},
};

}  // namespace

}  // namespace turnout::onnx
