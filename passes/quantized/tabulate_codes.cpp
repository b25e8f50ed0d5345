// An activation between two quantizations, however many steps it is spelled in, has only 256
// arguments. The reference interpreter gives its results.
#include <numeric>

#include "ir/constants.h"
#include "ir/reference.h"
#include "ir/rewrite.h"
#include "passes/quantized/quantized.h"

namespace turnout {
namespace {

constexpr int64_t code_count = 256;
constexpr int cost_of_lookup = 14;

/// A value as a function of the unsigned codes `source`.
struct Table {
  Value source;
  Array results;
  int cost = 0;

  Value look_up(GraphBuilder& b) const {
    const Value table = b.constant(results);
    return b.gather(table, {b.cast(source, DType::i32)}, 0);
  }
};

Value flip_sign(GraphBuilder& b, Value codes) {
  const DType other = b.dtype(codes) == DType::u8 ? DType::i8 : DType::u8;
  const auto reread = [&](Value x) { return b.add(Op::bitcast, {x}, {}, {{other, b.shape(x)}}); };
  return other == DType::u8 ? b.apply(Op::bitwise_xor, reread(codes), 128)
                            : reread(b.apply(Op::bitwise_xor, codes, 128));
}

/// All readers of signed codes share one unsigned copy, which is then the only one in memory.
Graph read_unsigned(const Graph& graph) {
  std::map<Value, Value> copies;
  return rewrite(graph, [&](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    const DType to = node.types.empty() ? DType::i8 : node.type().dtype;
    if (node.op != Op::cast || (to != DType::f32 && to != DType::i16)) return std::nullopt;
    const Value codes = node.inputs[0];
    if (b.dtype(codes) != DType::i8 || is_constant(b.graph(), codes)) return std::nullopt;
    if (!copies.contains(codes)) copies[codes] = flip_sign(b, codes);
    return Values{b.apply(Op::subtract, b.cast(copies[codes], to), 128)};
  });
}

bool has_no_empty_window(const Node& pool) {
  const Shape& window = pool.as<op::Pool>().window;
  const Sliding& sliding = pool.sliding();
  for (std::size_t axis = 0; axis < window.size(); ++axis) {
    if (sliding.dilations[axis] != 1 ||
        !provably_at_most(max(sliding.before[axis], sliding.after[axis]) + 1, window[axis]))
      return false;
  }
  return true;
}

class Tabulator {
 public:
  std::optional<Values> operator()(GraphBuilder& b, const Node& node, int /*position*/) {
    if (node.op == Op::pool) return pool_codes(b, node);
    if (!is_scalar(node.op)) return std::nullopt;
    std::optional<Table> table = tabulate(b.graph(), node);
    if (!table) return std::nullopt;
    Value result;
    if (node.type().dtype == DType::u8 && is_identity(table->results)) {
      result = table->source;
    } else if (is_code(node.type().dtype) && table->cost > cost_of_lookup) {
      result = table->look_up(b);
    } else {
      result = b.graph().add(node);
    }
    if (result != table->source) tables_.emplace(result, std::move(*table));
    return Values{result};
  }

 private:
  static Array all_codes() {
    std::vector<int64_t> codes(code_count);
    std::iota(codes.begin(), codes.end(), 0);
    return Array::of_integers(DType::u8, {code_count}, codes);
  }

  static bool is_identity(const Array& results) { return results == all_codes(); }

  /// The largest of a rising function is that of the largest code.
  std::optional<Values> pool_codes(GraphBuilder& b, Node node) {
    const auto found = tables_.find(node.inputs[0]);
    if (found == tables_.end() || node.combine() != Op::maximum || !has_no_empty_window(node))
      return std::nullopt;
    Table table = found->second;
    for (int64_t i = 1; i < code_count; ++i) {
      if (!(table.results.real(i - 1) <= table.results.real(i))) return std::nullopt;
    }
    node.inputs = {table.source};
    node.types[0].dtype = DType::u8;
    table.source = b.graph().add(std::move(node));
    const Value result = table.look_up(b);
    table.cost = 2 * cost_of_lookup;  // so that the next codes come from the table too
    tables_.emplace(result, std::move(table));
    return Values{result};
  }

  std::optional<Table> tabulate(const Graph& graph, Node node) const {
    Table whole{.cost = info(node.op).cost};
    std::vector<Array> operands;
    for (const Value input : node.inputs) {
      if (const std::optional<Array> element = splat(graph, input)) {
        operands.emplace_back(element->dtype(), Extents{code_count});
        copy_strided(operands.back().bytes().data(), *element, {code_count}, {0}, 0);
        continue;
      }
      const auto found = tables_.find(input);
      if (found == tables_.end() && graph.type(input).dtype != DType::u8) return std::nullopt;
      const Table part = found == tables_.end() ? Table{input, all_codes()} : found->second;
      if (whole.source != Value{} && whole.source != part.source) return std::nullopt;
      whole.source = part.source;
      whole.cost = std::min(whole.cost + part.cost, 2 * cost_of_lookup);
      operands.push_back(part.results);
    }
    if (whole.source == Value{} || !is_real(node.type().dtype)) return std::nullopt;
    node.types[0].shape = {code_count};
    whole.results = evaluate_node(node, operands);
    return whole;
  }

  std::map<Value, Table> tables_;
};

}  // namespace

Graph tabulate_codes(const Graph& graph) { return rewrite(read_unsigned(graph), Tabulator{}); }

}  // namespace turnout
