#include "base/signature.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/computed_sizes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/scanner.h"
#include "base/suggest.h"

namespace turnout {
namespace {

std::string bounds_text(const Interval& bounds) {
  if (bounds.high == Interval::unbounded) return fmt::format("of {} or more", bounds.low);
  if (bounds.low == Interval::unbounded_below) return fmt::format("of {} or less", bounds.high);
  return fmt::format("{}..{}", bounds.low, bounds.high);
}

void bind(const Symbol& symbol, int64_t value, SymbolValues& values) {
  const auto name = [&] {
    return is_computed(std::string_view(symbol.name)) ? "a size" : quote_name(symbol.name);
  };
  if (value < symbol.bounds.low || value > symbol.bounds.high) {
    fail(ErrorCode::invalid_argument, "{} is {}, outside its bounds {}", name(), value,
         bounds_text(symbol.bounds));
  }
  if (value % symbol.multiple != 0)
    fail(ErrorCode::invalid_argument, "{} is {}, not a multiple of {}", name(), value,
         symbol.multiple);
  values.try_emplace(symbol.name, value);
}

[[noreturn]] void mismatch(const Port& port, const Array& array, std::string_view detail = {}) {
  fail(ErrorCode::invalid_argument, "input '{}': expected {}{}, found {}", port.name,
       to_string(port.type), detail, to_string(array.type()));
}

}  // namespace

Array converted_for(const Port& port, const Array& array) {
  const DType from = array.dtype();
  const DType to = port.type.dtype;
  const bool are_floats = is_float(from) && is_float(to);
  if (from == to || !(are_floats || (is_integer(from) && is_integer(to)))) return array;
  Array converted(to, array.extents());
  for (int64_t i = 0, count = array.size(); i < count; ++i) {
    if (are_floats) {
      converted.set_real(i, array.real(i));
      continue;
    }
    converted.set_integer(i, array.integer(i));
    if (converted.integer(i) != array.integer(i) || converted.real(i) != array.real(i)) {
      fail(ErrorCode::invalid_argument,
           "input '{}': expected {}, found {} with the element {}, which does not fit", port.name,
           to, from,
           is_signed(from) ? std::to_string(array.integer(i))
                           : std::to_string(static_cast<uint64_t>(array.integer(i))));
    }
  }
  static Mutex mutex;
  static std::set<std::string> given;  // once is enough, in a program that serves many requests
  const std::string notice =
      fmt::format("input {} is converted from {} to {}", quote(port.name), from, to);
  if (const std::scoped_lock lock(mutex); given.insert(notice).second)
    write_log(LogLevel::warning, notice);
  return converted;
}

std::vector<Array> order_inputs(std::span<const Port> ports, const NamedArrays& arrays) {
  std::vector<Array> ordered;
  std::vector<std::string> missing;
  std::vector<std::string> names;
  for (const Port& port : ports) {
    names.push_back(port.name);
    if (const auto found = arrays.find(port.name); found != arrays.end()) {
      ordered.push_back(converted_for(port, found->second));
    } else {
      missing.push_back(fmt::format("'{}' ({})", port.name, to_string(port.type)));
    }
  }
  for (const auto& entry : arrays) {
    if (ordered.size() < arrays.size() &&
        std::ranges::find(ports, entry.first, &Port::name) == ports.end()) {
      fail(ErrorCode::invalid_argument, "the model has no input '{}'; its inputs are [{}]{}",
           entry.first, names.empty() ? "" : fmt::format("'{}'", fmt::join(names, "', '")),
           did_you_mean(entry.first, names));
    }
  }
  if (!missing.empty()) {
    fail(ErrorCode::invalid_argument, "missing input {}", fmt::join(missing, ", "));
  }
  return ordered;
}

SymbolValues bind_inputs(std::span<const Port> ports, std::span<const Array> arrays) {
  if (ports.size() != arrays.size()) {
    fail(ErrorCode::invalid_argument, "expected {} inputs, found {}", ports.size(), arrays.size());
  }
  SymbolValues values;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const TensorType& type = ports[i].type;
    const Extents& extents = arrays[i].extents();
    if (arrays[i].dtype() != type.dtype || extents.size() != type.shape.size()) {
      mismatch(ports[i], arrays[i]);
    }
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const Symbol* symbol = type.shape[axis].as_symbol();
      try {
        if (symbol) bind(*symbol, extents[axis], values);
      } catch (const Error& error) {  // `with_context` would format the name on every run
        fail(error.code(), "input '{}': {}", ports[i].name, error.what());
      }
    }
  }
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Extents expected = evaluate(ports[i].type.shape, values);
    if (expected == arrays[i].extents()) continue;
    mismatch(ports[i], arrays[i],
             is_static(ports[i].type.shape) ? "" : " = " + to_string(to_shape(expected)));
  }
  return values;
}

void bind_elements(const Shape& symbols, const Array& array, SymbolValues& values) {
  for (int64_t i = 0; i < std::ssize(symbols); ++i) {
    const Symbol& symbol = *symbols[i].as_symbol();
    values.erase(symbol.name);  // a loop body binds again on each pass
    bind(symbol, array.integer(i), values);
  }
}

}  // namespace turnout
