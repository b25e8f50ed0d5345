#include "python/bindings/lists.h"

namespace turnout::python {
namespace {

bool is_list(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

bool holds_tensor(nb::handle list) {
  for (const nb::handle each : list) {
    if (nb::isinstance<Tensor>(each)) return true;
  }
  return false;
}

Tensor from_numbers(nb::handle list, std::optional<DType> dtype = {}) {
  return nb::cast<Tensor>(call_in("turnout", "asarray", list, "dtype"_a = dtype));
}

}  // namespace

Tensor to_tensor(const char* name, nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (is_list(object)) {
    if (!holds_tensor(object)) return from_numbers(object);
    return with_context(name, [&] { return stack(nb::cast<Tensors>(object)); });
  }
  if (const std::optional<Tensor> operand = to_operand(object)) return *operand;
  throw nb::type_error(fmt::format("{}: expected a tensor, an array, a number or a list, found {}",
                                   name, nb::inst_name(object).c_str())
                           .c_str());
}

Tensor to_tensor(const char* name, nb::handle object, const Tensor& data) {
  Tensor plain = to_tensor(name, object);
  if (!is_list(object) || holds_tensor(object) || !is_inexact(data.dtype())) return plain;
  const DType part = compute_type(part_type(data.dtype()));
  return from_numbers(object, is_complex(plain.dtype()) ? pair_type(part) : part);
}

Tensor like_data(const Tensor& result, std::initializer_list<nb::handle> arguments) {
  if (result.dtype() != DType::f32) return result;
  Tensors data;
  for (const nb::handle each : arguments) {
    if (!each.is_none() && (!is_list(each) || holds_tensor(each)))
      data.push_back(to_tensor("", each));
  }
  return is_half(result_type(data)) ? astype(result, result_type(data)) : result;
}

std::pair<Tensor, Tensor> to_tensors(const char* name, nb::handle first, nb::handle second) {
  if (is_list(first)) {
    const Tensor data = to_tensor(name, second);
    return {to_tensor(name, first, data), data};
  }
  const Tensor data = to_tensor(name, first);
  return {data, to_tensor(name, second, data)};
}

std::pair<Tensor, Tensor> to_comparands(const char* name, nb::handle first, nb::handle second) {
  auto [x, y] = to_tensors(name, first, second);
  // Beside wide integers, floats in f32 would not be those that were written.
  const auto widen = [](Tensor& own, nb::handle list, const Tensor& other) {
    if (is_list(list) && !holds_tensor(list) && own.dtype() == DType::f32 &&
        is_integer(other.dtype()) && byte_width(other.dtype()) >= 4)
      own = from_numbers(list, DType::f64);
  };
  widen(x, first, y);
  widen(y, second, x);
  return {like_data(x, {first, second}), like_data(y, {first, second})};
}

std::optional<Tensor> to_optional(const char* name, nb::handle object, const Tensor& data) {
  if (object.is_none()) return std::nullopt;
  return to_tensor(name, object, data);
}

}  // namespace turnout::python
