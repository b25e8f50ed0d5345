#include "ir/text_attributes.h"

#include <array>
#include <sstream>

#include "base/error.h"
#include "base/required.h"
#include "base/suggest.h"
#include "ir/planning.h"

namespace turnout {
namespace {

constexpr std::array<std::string_view, 2> names_of(op::Rounding /*kind*/) {
  return {"deferred", "quantized"};
}
constexpr std::array<std::string_view, 3> names_of(op::Form /*kind*/) {
  return {"value", "sign", "log"};
}

constexpr std::array<std::string_view, 3> names_of(op::Gives /*kind*/) {
  return {"tangents", "cotangents", "results"};
}

constexpr std::array<std::string_view, 4> names_of(op::Becomes /*kind*/) {
  return {"split", "whole", "assembled", "part"};
}

template <typename T, typename... Others>
constexpr bool is_one_of = (std::is_same_v<T, Others> || ...);

/// Whether a field of this type may be left out. It is then false or empty.
template <typename T>
constexpr bool is_optional =
    is_one_of<T, bool, std::string, Subgraph> || requires(T x) { x.has_value(); };

template <typename T>
TextAttribute write(const T& field) {
  if constexpr (requires { field.has_value(); }) {
    return write(required(field));
  } else if constexpr (is_one_of<T, bool, int64_t, Size>) {
    return Shape{Size(field)};
  } else if constexpr (is_one_of<T, Extents>) {
    return to_shape(field);
  } else if constexpr (is_one_of<T, Op>) {
    return std::string(info(field).name);
  } else if constexpr (std::is_enum_v<T>) {
    return std::string(names_of(field).at(static_cast<std::size_t>(field)));
  } else if constexpr (is_one_of<T, Rejections>) {
    std::string text;
    for (const auto& [kernel, reason] : field) text += fmt::format("{}\t{}\n", kernel, reason);
    return text;
  } else {
    return field;
  }
}

/// `given` is null where the text lacks it.
template <typename T>
T read(std::string_view name, const TextAttribute* given) {
  if constexpr (requires(T x) { x.has_value(); }) {
    return read<typename T::value_type>(name, given);
  } else if constexpr (is_one_of<T, bool>) {
    return true;  // by being there
  } else if constexpr (is_one_of<T, int64_t>) {
    return read<Size>(name, given).value();
  } else if constexpr (is_one_of<T, Size>) {
    const auto sizes = read<Shape>(name, given);
    if (sizes.size() != 1) fail(ErrorCode::invalid_graph, "'{}' must be one integer", name);
    return sizes[0];
  } else if constexpr (is_one_of<T, Extents>) {
    Extents numbers;
    for (const Size& size : read<Shape>(name, given)) numbers.push_back(size.value());
    return numbers;
  } else if constexpr (is_one_of<T, Op>) {
    return parse_op(read<std::string>(name, given));
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(T{});
    const auto found = std::ranges::find(names, read<std::string>(name, given));
    if (found == names.end())
      fail(ErrorCode::invalid_graph, "'{}' must be {}", name, fmt::join(names, " or "));
    return static_cast<T>(found - names.begin());
  } else if constexpr (is_one_of<T, Rejections>) {
    Rejections all;
    std::istringstream lines(read<std::string>(name, given));
    for (Rejection next;
         std::getline(lines, next.kernel, '\t') && std::getline(lines, next.reason);)
      all.push_back(next);
    return all;
  } else {
    constexpr std::array kinds = {"a list of sizes", "a number", "a string", "an array", "a graph"};
    if (const T* value = std::get_if<T>(given)) return *value;
    fail(ErrorCode::invalid_graph, "expected an attribute '{}' that is {}", name,
         kinds.at(TextAttribute(T{}).index()));
  }
}

/// Whether the planner or a dump may say this of such a node.
bool is_noted_on(Op op, std::string_view name) {
  if (name == "origins") return true;
  if (name == "stored") return op == Op::reshape || op == Op::broadcast;
  if (op == Op::if_else || op == Op::while_loop) return name == "device" || name == "elsewhere";
  return op == Op::input ? name == "device" : info(op).op_class == OpClass::planned;
}

}  // namespace

TextAttributes write_attributes(const Node& node) {
  TextAttributes written;
  const auto add = [&]<typename T>(std::string_view name, const T& field) {
    if constexpr (is_one_of<T, std::string>) {
      if (field.empty()) return;
    } else if constexpr (is_optional<T>) {
      if (!field) return;
    }
    written.emplace(name, write(field));
  };
  for_each_field(node.attributes, add);
  for_each_field(node.planning(), add);
  return written;
}

void read_attributes(TextAttributes given, Node& node) {
  node.attributes = Attributes::defaults_of(node.op);
  given.erase("tile");  // where version 1 has a schedule, it is a position in a list that is gone
  std::vector<std::string> known;
  for_each_field(node.attributes, [&](std::string_view name, auto&) { known.emplace_back(name); });
  for_each_field(node.planning(), [&](std::string_view name, auto&) {
    if (is_noted_on(node.op, name)) known.emplace_back(name);
  });
  for (const auto& [name, attribute] : given) {
    if (std::ranges::count(known, name) == 0)
      fail(ErrorCode::invalid_graph, "{} has no attribute '{}'{}", describe(node), name,
           did_you_mean(name, known));
  }
  const auto take = [&]<typename T>(std::string_view name, T& field) {
    const auto entry = given.extract(std::string(name));
    if (entry || !is_optional<T>) field = read<T>(name, entry ? &entry.mapped() : nullptr);
  };
  with_context(describe(node), [&] {
    for_each_field(node.attributes, take);
    if (!given.empty()) for_each_field(node.plan(), take);
  });
}

}  // namespace turnout
