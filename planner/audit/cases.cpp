#include "planner/audit/cases.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ir/matrices.h"
#include "ir/opaque.h"
#include "planner/audit/matrix_cases.h"
#include "planner/audit/values.h"

namespace turnout::audit {
namespace {

using Cases = std::vector<Case>;

constexpr auto view_names = std::to_array<std::string_view>(
    {"dense", "transposed", "sliced", "reversed", "broadcast", "regrouped", "constant"});

/// Adds the input that holds an operand of `type`, and returns the operand.
Value add_operand(GraphBuilder& b, const TensorType& type, View view) {
  const auto input = [&](const Shape& shape) {
    return b.input(fmt::format("x{}", b.graph().inputs().size()), {type.dtype, shape});
  };
  Shape shape = type.shape;
  const int64_t last = type.rank() - 1;
  switch (last < 1 ? View::dense : view) {
    case View::dense: break;
    case View::transposed:
      std::swap(shape[last - 1], shape[last]);
      return b.move_axis(input(shape), last - 1, last);
    case View::constant:
      std::swap(shape[last - 1], shape[last]);
      input(shape);
      return b.move_axis(b.constant(random_blocks(type.dtype, evaluate(shape))), last - 1, last);
    case View::sliced:
      shape[last - 1] += 2;
      shape[last] = 2 * shape[last] + 3;
      return b.slice(b.slice(input(shape), last - 1, 1, type.shape[last - 1]), last, 1,
                     type.shape[last], 2);
    case View::reversed: return b.flip(b.flip(input(shape), last), last - 1);
    case View::broadcast: shape[last - 1] = 1; return b.broadcast_to(input(shape), type.shape);
    case View::regrouped: return b.reshape(b.move_axis(input(shape), last - 1, last), shape);
  }
  return input(shape);
}

Values add_operands(GraphBuilder& b, const Case& c) {
  Values operands;
  for (std::size_t i = 0; i < c.operands.size(); ++i)
    operands.push_back(
        add_operand(b, c.operands[i], i < c.views.size() ? c.views[i] : View::dense));
  return operands;
}

Case scalar_case(Op op, const std::vector<DType>& types, const Shape& shape) {
  const DType dtype = types.back();
  Case c{op, {}, dtype, std::vector(info(op).arity, TensorType{dtype, shape})};
  c.build = [op](GraphBuilder& b, const Values& x) { return b.apply(op, x); };
  if (op == Op::select) c.operands[0].dtype = DType::boolean;
  if (op == Op::cast) {
    const DType other = dtype == DType::f32 ? DType::i32 : DType::f32;
    c.operands[0].dtype = types.size() == 2 ? types[0] : other;
    c.build = [dtype](GraphBuilder& b, const Values& x) { return b.cast(x[0], dtype); };
  }
  return c;
}

/// A reduction, scan, softmax or layer norm along one axis of a matrix.
Case axis_case(Op op, Op combine, DType dtype, const Shape& shape, int64_t axis) {
  // A type without arithmetic can still be what a reduction is stored as.
  const bool casts = info(dtype).kind == DTypeKind::storage;
  const auto build = [=](GraphBuilder& b, const Values& x) {
    if (op == Op::softmax) return b.softmax(x[0], {axis});
    if (op == Op::layer_norm) return b.layer_norm(x[0], {axis}, 1e-5);
    const Value y = op == Op::scan ? b.scan(combine, x[0], axis) : b.reduce(combine, x[0], {axis});
    return casts ? b.cast(y, dtype) : y;
  };
  return {op, combine, dtype, {{casts ? DType::f32 : dtype, shape}}, build, shape[axis].value()};
}

Case indexed_case(Op op, std::optional<Op> combine, DType dtype, const Shape& shape) {
  const Size count = shape[0] + 3;  // so that some index comes twice
  Case c{op, combine, dtype, {{dtype, shape}}};
  if (op == Op::scatter) c.operands.push_back({dtype, {count, shape[1]}});
  c.operands.push_back({DType::i64, {count}});
  c.build = [=](GraphBuilder& b, const Values& x) {
    return op == Op::gather ? b.gather(x[0], {x[1]}, 0) : b.scatter(x[0], x[1], {x[2]}, 0, combine);
  };
  c.index_extent = shape[0].value();
  return c;
}

Case joining_case(Op op, DType dtype, const Shape& shape) {
  const auto build = [op](GraphBuilder& b, const Values& x) {
    return op == Op::concat ? b.concat(x, 1)
                            : b.pad(x[0], {1, 2}, {0, 3}, Array::of_reals(b.dtype(x[0]), {}, {1}));
  };
  return {op, {}, dtype, std::vector(op == Op::concat ? 2 : 1, TensorType{dtype, shape}), build};
}

Case matmul_case(const std::vector<DType>& types, const Shape& left, const Shape& right) {
  const bool is_quantized = types.back() == DType::i8;
  const bool has_wide_sums = types[0] == DType::i8 || is_float8(types[0]);
  const auto build = [=](GraphBuilder& b, const Values& x) {
    if (has_wide_sums) return b.add(Op::matmul, x, op::Matmul{.sum_bits = 32});
    return is_quantized ? b.integer_matmul(x[0], x[1]) : b.matmul(x[0], x[1]);
  };
  return {Op::matmul,
          Op::add,
          is_quantized    ? DType::i32
          : has_wide_sums ? DType::f32
                          : types[0],
          {{types[0], left}, {types.back(), right}},
          build,
          left.back().value()};
}

/// The depth is rounded up to whole blocks.
Cases block_cases(const std::vector<DType>& types, int64_t rows, int64_t depth) {
  const Size whole = round_up(depth, info(types.back()).block_elements);
  Cases cases;
  for (const auto& [height, view] : {std::pair(rows, View::constant),
                                     {rows, View::transposed},
                                     {1, View::constant},
                                     {1, View::transposed}})
    cases.emplace_back(matmul_case(types, {height, whole}, {whole, rows})).views = {View::dense,
                                                                                    view};
  return cases;
}

/// Two heads of queries share each head of keys.
Case attention_case(DType dtype, int64_t queries, int64_t keys, int64_t width) {
  const auto build = [=](GraphBuilder& b, Values x) {
    x.insert(x.end(), {b.full({DType::boolean, {1, 4, queries, keys}}, 1),
                       b.full({compute_type(b.dtype(x[0])), {1, 4}}, 0),
                       b.full({DType::i64, {1}}, 0), b.sizes({keys}, {1})});
    return b.add(Op::attention, x, op::Attention{attention_scale(width)});
  };
  const TensorType of_keys{dtype, {1, keys, 2, width}};
  return {Op::attention, Op::add,     dtype, {{dtype, {1, queries, 4, width}}, of_keys, of_keys},
          build,         keys * width};
}

Case conv_case(const std::vector<DType>& types, const Shape& image, const Shape& weights,
               int64_t stride) {
  const bool is_quantized = types.back() == DType::i8;
  const auto build = [=](GraphBuilder& b, const Values& x) {
    const Sliding sliding{{stride, stride}, {1, 1}, {1, 1}, {1, 1}};
    return is_quantized ? b.integer_conv(x[0], x[1], sliding) : b.conv(x[0], x[1], sliding);
  };
  return {Op::conv,
          Op::add,
          is_quantized ? DType::i32 : types[0],
          {{types[0], image}, {types.back(), weights}},
          build,
          (weights[1] * weights[2] * weights[3]).value()};
}

/// With a factor for each column and a residual, which keep the sum's bound.
Case with_epilogue(Case c) {
  Graph graph = c.graph();
  const TensorType result = graph.output_ports()[0].type;
  c.operands.insert(c.operands.end(), {{result.dtype, {result.shape.back()}}, result});
  c.build = [product = c.build](GraphBuilder& b, const Values& x) {
    return b.apply(Op::add, {b.apply(Op::multiply, {product(b, {x[0], x[1]}), x[2]}), x[3]});
  };
  return c;
}

Case transform_case(DType dtype, const Shape& shape, const op::Fourier& how) {
  const auto build = [how](GraphBuilder& b, const Values& x) { return b.add(Op::fft, x, how); };
  return {Op::fft, Op::add, dtype, {{dtype, shape}}, build};
}

Case pool_case(Op combine, DType dtype, const Shape& image) {
  const auto build = [combine](GraphBuilder& b, const Values& x) {
    return b.pool(combine, x[0], {3, 3}, {{2, 2}, {1, 1}, {1, 1}, {1, 1}});
  };
  return {Op::pool, combine, dtype, {{dtype, image}}, build, 9};
}

/// The cases of one operation, on a matrix of `rows` by `columns` or the like. Some may not suit
/// the type.
Cases cases_of(Op op, const std::vector<DType>& types, int64_t rows, int64_t columns) {
  const DType dtype = types[0];
  const Shape shape = {rows, columns};
  if (is_scalar(op)) return {scalar_case(op, types, shape)};
  if (is_matrix_operation(op)) return {matrix_case(op, dtype, rows, columns)};
  Cases cases;
  switch (op) {
    case Op::reduce:
    case Op::scan:
      for (const Op combine : {Op::add, Op::maximum, Op::multiply, Op::minimum}) {
        if (info(dtype).kind == DTypeKind::storage && combine != Op::maximum) continue;
        for (const int64_t axis : {1, 0})
          cases.push_back(axis_case(op, combine, dtype, shape, axis));
      }
      return cases;
    case Op::softmax:
    case Op::layer_norm:
      return {axis_case(op, Op::add, dtype, shape, 1), axis_case(op, Op::add, dtype, shape, 0)};
    case Op::scatter:
      return {indexed_case(op, Op::add, dtype, shape), indexed_case(op, {}, dtype, shape)};
    case Op::gather: return {indexed_case(op, {}, dtype, shape)};
    case Op::pad:
    case Op::concat: return {joining_case(op, dtype, shape)};
    case Op::sort:
    case Op::fft: {
      // A length that kernels transform, near the one that is asked for.
      const int64_t length = op == Op::fft && columns % 2 == 1 && columns > 1 ? 60 : columns;
      const auto build = [op](GraphBuilder& b, const Values& x) { return b.add(op, x); };
      return {{op,
               op == Op::fft ? std::optional(Op::add) : std::nullopt,
               dtype,
               {{dtype, {rows, length}}},
               build}};
    }
    case Op::attention:
      return {attention_case(dtype, rows, columns, rows % 2 == 0 ? 64 : 20),
              attention_case(dtype, 1, 16 * columns, 64)};
    case Op::matmul:
      if (is_quantized(types.back())) return block_cases(types, rows, columns);
      return {matmul_case(types, shape, {columns, rows}),
              matmul_case(types, {3, rows, columns}, {3, columns, 8}),
              matmul_case(types, {1, columns}, {columns, rows})};
    case Op::conv: {
      const int64_t channels = (columns + 3) / 4;
      const Shape image = {1, (rows + 3) / 4, 8, channels};
      return {conv_case(types, image, {1, 3, 3, channels, rows}, 1),
              conv_case(types, {2, 5, 6, 2 * channels}, {2, 3, 3, channels, 4}, 2)};
    }
    case Op::pool:
      return {pool_case(Op::add, dtype, {1, rows, 8, columns}),
              pool_case(Op::maximum, dtype, {1, rows, 8, columns})};
    default: return {};
  }
}

/// With groups of `width` inputs and outputs.
Cases narrow_cases(const std::vector<DType>& types, int64_t rows, int64_t columns, int64_t width) {
  const int64_t groups = (columns + 15) / width;
  return {
      conv_case(types, {1, (rows + 3) / 4, 19, groups * width}, {groups, 3, 3, width, width}, 1),
      conv_case(types, {2, 5, 6, groups * width}, {groups, 2, 5, width, width}, 2)};
}

bool is_valid(const Case& c) {
  try {
    c.graph();
    return true;
  } catch (const Error&) {  // the IR knows best which types an operation takes
    return false;
  }
}

bool asks_about(const Contract& contract, const std::string& fact) {
  return std::ranges::any_of(contract.conditions, [&](const Condition& condition) {
    return condition.slack.depends_on(fact);
  });
}

/// A user's own operation has none, a collective needs other ranks, and a case has one result.
bool has_reference(const Contract& contract) {
  return !contract.operation.starts_with(custom_prefix) &&
         !asks_about(contract, "has_all_gradients") &&
         std::ranges::none_of(all_ops(), [&](const OpInfo& op) {
           return is_collective(op.op) && op.name == contract.operation;
         });
}

/// The first is the one that is tried in every shape and layout.
std::vector<Op> operations_of(const Contract& contract, DType dtype) {
  if (contract.operation == "depthwise_conv") return {Op::conv};
  if (contract.operation == "fftn") return {Op::fft};
  if (contract.operation == "long_scan") return {Op::scan};
  if (asks_about(contract, "window_places")) return {Op::pool};
  if (contract.operation != "map") return {parse_op(contract.operation)};
  std::vector<Op> ops = {is_inexact(dtype) || is_integer(dtype) ? Op::multiply : Op::select,
                         Op::concat, Op::pad, Op::gather};
  for (const OpInfo& entry : all_ops()) {
    if (is_scalar(entry.op) && entry.op != ops[0] && entry.op != Op::bitcast)
      ops.push_back(entry.op);
  }
  return ops;
}

Cases suitable_cases(const Contract& contract, Op op, const std::vector<DType>& types, int64_t rows,
                     int64_t columns) {
  if (contract.layout(1) == Layout::joined_groups)
    return narrow_cases(types, rows, columns, contract.operation == "conv" ? 4 : 1);
  if (asks_about(contract, "sums_over_pixels"))
    return {conv_case(types, {round_up(rows, 32), 7, 8, 5}, {1, 7, 8, 5, round_up(columns, 8)}, 1)};
  if (contract.operation == "long_scan") {
    const Shape shape = {1 + (rows % 3), 4096 + (columns * 100) + (columns % 2)};
    return {axis_case(op, Op::add, types[0], shape, 1),
            axis_case(op, Op::maximum, types[0], shape, 1)};
  }
  if (contract.operation != "fftn") return cases_of(op, types, rows, columns);
  const DType dtype = types[0];
  if (!is_complex(dtype))
    return {transform_case(dtype, {rows, columns}, {.real_length = columns}),
            transform_case(dtype, {2, 6, columns}, {.rank = 2, .real_length = columns})};
  return {
      transform_case(dtype, {2, 6, columns}, {.rank = 2}),
      transform_case(dtype, {rows, (columns / 2) + 1}, {.inverse = true, .real_length = columns})};
}

Cases valid_cases(const Contract& contract, Op op, const std::vector<DType>& types, int64_t rows,
                  int64_t columns) {
  Cases cases = suitable_cases(contract, op, types, rows, columns);
  std::erase_if(cases, std::not_fn(is_valid));
  if (is_contraction(op) && contract.fuses_epilogue && !contract.user_kernel && !cases.empty())
    cases.push_back(with_epilogue(cases[0]));
  // Only constant blocks can be packed, and the rest are tried as inputs.
  const View unsuited = contract.layout(1) == Layout::panels ? View::transposed : View::constant;
  std::erase_if(cases, [&](const Case& c) { return !c.views.empty() && c.views[1] == unsuited; });
  return cases;
}

/// The most common types come first.
std::vector<std::vector<DType>> types_by_use(const Contract& contract) {
  std::vector<std::vector<DType>> types = contract.types;
  auto next = types.begin();
  for (const DType common : {DType::f32, DType::f16, DType::i32, DType::f64}) {
    const auto found =
        std::find_if(next, types.end(), [&](const auto& tuple) { return tuple[0] == common; });
    if (found != types.end()) std::iter_swap(next++, found);
  }
  return types;
}

bool restricts_sizes(const Contract& contract) {
  return std::ranges::any_of(contract.conditions, [](const Condition& condition) {
    return !condition.slack.depends_on("missing_types");
  });
}

void add_views(const Contract& contract, const Case& dense, Cases& cases) {
  for (const View view :
       {View::transposed, View::sliced, View::reversed, View::broadcast, View::regrouped}) {
    Case c = dense;
    c.views.clear();
    for (std::size_t i = 0; i < c.operands.size(); ++i) {
      if (is_quantized(c.operands[i].dtype)) {
        c.views.push_back(dense.views[i]);
        continue;
      }
      const Layout layout = contract.layout(i);
      const bool claimed = layout == Layout::any ||
                           (layout == Layout::strided && view != View::regrouped) ||
                           (layout == Layout::matrices && view == View::transposed);
      // With every operand repeated, the passes would compute one row and repeat that.
      const bool is_spared = view == View::broadcast && i == 0 && c.operands.size() > 1 &&
                             contract.layout(1) == layout;
      c.views.push_back(claimed && !is_spared ? view : View::dense);
    }
    if (std::ranges::count(c.views, view) != 0 && c.views != dense.views)
      cases.push_back(std::move(c));
  }
}

}  // namespace

Graph Case::graph() const {
  Graph graph;
  GraphBuilder b(graph);
  b.set_name(std::string(info(op).name));
  graph.add_output("y", build(b, add_operands(b, *this)));
  return graph;
}

Graph Case::operand_graph() const {
  Graph graph;
  GraphBuilder b(graph);
  for (const Value operand : add_operands(b, *this))
    graph.add_output(fmt::format("y{}", graph.outputs().size()),
                     is_quantized(b.dtype(operand)) ? b.cast(operand, DType::f32) : operand);
  return graph;
}

Graph Case::graph_on(std::span<const Array> dense) const {
  Case plain = *this;
  plain.views.clear();
  if (expected) plain.build = expected;
  for (std::size_t i = 0; i < dense.size(); ++i) plain.operands[i] = dense[i].type();
  return plain.graph();
}

std::string Case::describe() const {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    parts.push_back(to_string(operands[i]));
    if (i < views.size() && views[i] != View::dense)
      parts.back() = fmt::format("{} {}", view_names[static_cast<int>(views[i])], parts.back());
  }
  const bool chooses = combine && (op == Op::reduce || is_sequential(op) || op == Op::pool);
  return fmt::format("{}{} of {}", info(op).name,
                     chooses ? fmt::format(" by {}", info(*combine).name) : "",
                     fmt::join(parts, " and "));
}

std::vector<Case> cases_for(const Contract& contract, bool quick) {
  if (!has_reference(contract)) return {};
  Cases cases;
  const auto add = [&](Cases more, std::size_t most) {
    if (more.size() > most) more.erase(more.begin() + static_cast<int64_t>(most), more.end());
    std::ranges::move(more, std::back_inserter(cases));
  };
  std::vector<std::vector<DType>> listed = types_by_use(contract);
  if (quick && listed.size() > 3) listed.resize(3);
  for (const std::vector<DType>& types : listed) {
    const DType dtype = types[0];
    const bool in_depth = !quick || &types == listed.data();
    const std::vector<Op> ops = operations_of(contract, dtype);
    for (const Op op : ops) {
      if (!in_depth || !is_float(dtype) || !info(op).ulps) continue;
      const Shape sweep = {quick ? 32 : 256, 256};
      cases.push_back(scalar_case(op, types, sweep));
    }
    // Sizes that no tile divides, then sizes that every tile does, since conditions may ask that.
    const Cases ragged = valid_cases(contract, ops[0], types, 37, 53);
    const Cases round = valid_cases(contract, ops[0], types, 64, 128);
    if (ragged.empty() || round.empty()) continue;
    add(ragged, quick ? 1 + (2 * int{in_depth}) : SIZE_MAX);
    if (contract.operation == "scatter" && restricts_sizes(contract))
      add(valid_cases(contract, ops[0], types, 40000, 3), 1);
    if (!in_depth && !restricts_sizes(contract)) continue;
    add(round, 1);
    if (!in_depth) continue;
    add_views(contract, ragged[0], cases);
    if (!quick || restricts_sizes(contract)) add_views(contract, round[0], cases);
    add(valid_cases(contract, ops[0], types, 4, 2048), 1);
    if (quick) continue;
    add(valid_cases(contract, ops[0], types, 1, 1), 1);
    add(valid_cases(contract, ops[0], types, 1031, 12), 2);
    for (const Op op : std::span(ops).subspan(1)) {
      if (!is_float(dtype) || !info(op).ulps) add(valid_cases(contract, op, types, 37, 53), 1);
    }
  }
  return cases;
}

std::optional<Case> growing_case(const Contract& contract, int64_t side) {
  if (!has_reference(contract)) return std::nullopt;
  const std::vector<DType> types = types_by_use(contract)[0];
  const Cases cases =
      valid_cases(contract, operations_of(contract, types[0])[0], types, side, side);
  return cases.empty() ? std::nullopt : std::optional(cases[0]);
}

}  // namespace turnout::audit
