#include "ir/attributes.h"

#include <algorithm>

#include "base/error.h"
#include "base/suggest.h"
#include "ir/matrices.h"

namespace turnout {
namespace {

std::vector<std::string> attributes_of(Op op) {
  if (is_matrix_operation(op))
    return {"vectors", "pivoted", "upper", "unit", "transposed", "form", "complaint"};
  if (info(op).op_class == OpClass::planned) {
    return {"body",     "panel",     "to",          "kernel", "device",   "nanoseconds",
            "rejected", "elsewhere", "passed_over", "tile",   "in_place", "core"};
  }
  switch (op) {
    case Op::input: return {"donated_to", "device"};
    case Op::constant: return {"value"};
    case Op::sizes: return {"values"};
    case Op::bind: return {"symbols"};
    case Op::cast: return {"rounding"};
    case Op::reshape:
    case Op::broadcast: return {"stored"};
    case Op::permute:
    case Op::softmax: return {"axes"};
    case Op::slice: return {"starts", "steps"};
    case Op::window: return {"axes", "window", "strides", "dilations"};
    case Op::pad: return {"before", "after", "value"};
    case Op::concat: return {"axis"};
    case Op::gather:
    case Op::scatter: return {"axis", "combine", "unique", "complaint"};
    case Op::reduce: return {"axes", "combine"};
    case Op::scan: return {"axis", "combine"};
    case Op::conv: return {"strides", "dilations", "before", "after"};
    case Op::pool: return {"strides", "dilations", "before", "after", "window", "combine"};
    case Op::layer_norm: return {"axes", "epsilon"};
    case Op::attention:
    case Op::attention_gradient:
      return {"scale", "softcap", "left", "right", "logsumexp", "strict", "of"};
    case Op::fft: return {"inverse"};
    case Op::if_else: return {"then", "else", "device", "elsewhere"};
    case Op::while_loop: return {"body", "condition", "count", "device", "elsewhere"};
    case Op::for_loop: return {"body", "count", "carried", "sliced", "reverse"};
    default: return {};
  }
}

}  // namespace

void check_attribute_names(const Node& node) {
  const std::vector<std::string> known = attributes_of(node.op);
  for (const auto& [name, attribute] : node.attributes) {
    // A dump notes on any node where it came from.
    const bool is_note = name == "origins" && std::holds_alternative<std::string>(attribute);
    if (!is_note && std::ranges::count(known, name) == 0) {
      fail(ErrorCode::invalid_graph, "{} has no attribute '{}'{}", describe(node), name,
           did_you_mean(name, known));
    }
  }
}

}  // namespace turnout
