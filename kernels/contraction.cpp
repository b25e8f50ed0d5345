#include "kernels/contraction.h"

#include <algorithm>

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "passes/picks.h"

namespace turnout::kernels {
namespace {

constexpr int picks_buffer = 2;

std::span<const Size> without_last(const Shape& shape, std::size_t count) {
  return std::span(shape).first(shape.size() - count);
}

std::span<const Size> window_of(const Shape& weights) {
  return without_last(weights, 2).subspan(1);
}

Shape followed_by(Shape index, std::initializer_list<Size> more) {
  index.insert(index.end(), more);
  return index;
}

}  // namespace

ContractionSizes::ContractionSizes(const Graph& body, const Node& node, Rows rows_are) {
  const Shape& right = body.type(node.inputs[1]).shape;
  const Shape& result = node.type().shape;
  columns = right.back();
  depth = right[right.size() - 2];
  rows = element_count(without_last(result, 1));
  if (node.op == Op::conv) {
    batches = right.front();
    taps = element_count(window_of(right));
    if (rows_are == Rows::samples) {
      batches = element_count(without_last(result, 1).subspan(1));
      rows = result.front();
    }
  } else if (right.size() > 2) {
    batches = element_count(without_last(result, 2));
    rows = result[result.size() - 2];
  }
  epilogue_cost = typical_value(scalar_operations(body)) /
                  std::max<int64_t>(typical_value(element_count(result)), 1);
}

Contraction::Contraction(const Request& request, Rows rows_are)
    : ContractionSizes(request.body, *find_contraction(request.body), rows_are),
      dtype(find_contraction(request.body)->type().dtype),
      left_dtype(request.body.type(find_contraction(request.body)->inputs[0]).dtype),
      right_dtype(request.body.type(find_contraction(request.body)->inputs[1]).dtype),
      batch(index_variable("batch", batches)),
      row(index_variable("row", rows)),
      column(index_variable("column", columns)),
      tap(index_variable("tap", taps)),
      step(index_variable("step", depth)),
      epilogue(lower_to_formula(request.body)) {
  const Node& node = *find_contraction(request.body);
  const Shape& left = request.body.type(node.inputs[0]).shape;
  const Shape& right = request.body.type(node.inputs[1]).shape;
  const Shape& result = node.type().shape;

  const bool batched = node.op == Op::matmul && right.size() > 2;
  const Size group = rows_are == Rows::samples ? 0 : batch;
  Shape outer;
  if (rows_are == Rows::samples) {
    outer = unravel(batch, without_last(result, 1).subspan(1));
    outer.insert(outer.begin(), row);
  } else {
    outer = batched ? followed_by(unravel(batch, without_last(result, 2)), {row})
                    : unravel(row, without_last(result, 1));
  }
  Shape result_index = followed_by(outer, {column});
  Shape left_index = followed_by(outer, {step});
  Shape right_index(outer.begin(), batched ? outer.end() - 1 : outer.begin());
  if (node.op == Op::conv) {
    result_index.back() += group * columns;
    left_index.back() += group * depth;
    right_index = unravel(tap, window_of(right));
    for (std::size_t i = 0; i < right_index.size(); ++i) {
      const auto& [strides, dilations, before, after] = node.sliding();
      Size& place = left_index[i + 1];
      place = place * strides[i] + right_index[i] * dilations[i] - before[i];
      if (before[i] != 0) left_guards.push_back(place);
      if (after[i] != 0) left_guards.push_back(left[i + 1] - 1 - place);
    }
    right_index.insert(right_index.begin(), group);
  }
  if (const std::optional<PickedMatrices> picked = picked_matrices(request.body, node)) {
    right_dtype = request.body.type(picked->table).dtype;
    pick = index_variable("pick", request.body.type(picked->table).shape[0]);
    right_index = {pick};
  }
  const OperandLayout& left_layout = request.layouts[0];
  const OperandLayout& right_layout = request.layouts[1];
  if (left_layout.panel != 0)
    fail(ErrorCode::invalid_file, "no kernel takes a packed left operand");
  left_address = left_layout.offset + dot(left_index, left_layout.strides);
  if (right_layout.panel == 0) {
    right_address =
        right_layout.offset + dot(followed_by(right_index, {step, column}), right_layout.strides);
  } else if (right_layout.panel == 1) {
    right_address = ((column * batches + batch) * taps + tap) * depth + step;
  }

  epilogue.substitute([&](const Symbol& symbol) {
    const auto found = std::ranges::find(epilogue.product_index, Size(symbol));
    return found == epilogue.product_index.end()
               ? Size(symbol)
               : result_index[found - epilogue.product_index.begin()];
  });
  epilogue.axes = {{name_of(batch), batches}, {name_of(row), rows}, {name_of(column), columns}};
  std::erase_if(epilogue.axes, [](const Axis& axis) { return axis.extent == 1; });
  product_term = static_cast<int>(
      std::ranges::find(epilogue.terms, Term::Kind::product, &Term::kind) - epilogue.terms.begin());
}

Point Contraction::point(const Register& at_batch, const Register& at_row,
                         const Register& at_column) const {
  Point point;
  if (Builder& builder = *at_batch.builder; pick != 0) {
    const Pointer picks = builder.buffer(picks_buffer, DType::i64);
    point.variables[name_of(pick)] =
        convert(builder.load_invariant(builder.offset(picks, at_batch)), builder.index_type());
  }
  return point.with(name_of(batch), at_batch)
      .with(name_of(row), at_row)
      .with(name_of(column), at_column);
}

Evaluator Contraction::epilogue_at(const Point& point, const Register& product) const {
  return {*product.builder, epilogue, point, {{product_term, product}}};
}

Formula Contraction::summing(const std::vector<Term>& summands, const Size& variable,
                             const Size& extent) const {
  Formula formula = epilogue;
  // They go first, since a term must follow its operands.
  const auto count = static_cast<int>(summands.size());
  for (Term& term : formula.terms) {
    for (int& operand : term.operands) operand += count;
  }
  formula.terms.insert(formula.terms.begin(), summands.begin(), summands.end());
  for (Store& store : formula.stores) store.term += count;
  for (auto& position : formula.positions) position.second += count;
  formula.terms[product_term + count] = {
      Term::Kind::reduce, compute_type(dtype), Op::add, {count - 1}};
  if (extent != 1) formula.axes.push_back({name_of(variable), extent, true});
  return formula;
}

Size Contraction::part(const Size& parts) { return index_variable("part", parts); }

Formula Contraction::write_part(const Size& parts) const {
  const Size address = part(parts) * batches * rows * columns + dense_address();
  return {.terms = {{Term::Kind::product, compute_type(dtype)}},
          .stores = {{Argument::scratch, 0, address, compute_type(dtype)}}};
}

Formula Contraction::finish_from_scratch(const Size& parts) const {
  const Size address = write_part(parts).stores[0].address;
  if (parts == 1) {
    Formula formula = epilogue;
    formula.terms[product_term] =
        Element::loaded(Argument::scratch, compute_type(dtype), address).formula.terms[0];
    return formula;
  }
  return summing(Element::loaded(Argument::scratch, compute_type(dtype), address).formula.terms,
                 part(parts), parts);
}

Formula Contraction::as_reduction() const {
  std::vector<Term> terms;
  if (pick != 0) terms = Element::loaded(picks_buffer, DType::i64, batch).formula.terms;
  const auto first = static_cast<int>(terms.size());
  terms.insert(terms.end(),
               {Element::loaded(0, left_dtype, left_address).formula.terms[0],
                Element::loaded(1, right_dtype, right_address).formula.terms[0],
                {Term::Kind::scalar, compute_type(dtype), Op::multiply, {first, first + 1}}});
  Formula formula = summing(terms, step, depth);
  if (pick != 0) formula.positions[name_of(pick)] = 0;
  formula.operations += operations();
  return formula;
}

Contraction Contraction::along_its_stores() const {
  Contraction turned = *this;
  if (!left_guards.empty() || columns == 1 ||
      !epilogue.is_contiguous(epilogue.stores[0].address, name_of(row))) {
    return turned;
  }
  std::swap(turned.rows, turned.columns);
  std::swap(turned.row, turned.column);
  std::swap(turned.left_dtype, turned.right_dtype);
  std::swap(turned.left_buffer, turned.right_buffer);
  std::swap(turned.left_address, turned.right_address);
  return turned;
}

Contraction Contraction::with_taps_joined(const Request& request) const {
  const Node& node = *find_contraction(request.body);
  if (node.op != Op::conv || batches != 1 || request.layouts[1].panel == 0) return *this;
  const Size run = window_of(request.body.type(node.inputs[1]).shape).back();
  const Sliding& sliding = node.sliding();
  const Shape& strides = request.layouts[0].strides;
  if (run == 1 || sliding.dilations.back() != 1 || sliding.before.back() != 0 ||
      sliding.after.back() != 0 || strides.end()[-2] != depth ||
      (depth != 1 && strides.back() != 1) || !is_static({run, taps, depth})) {
    return *this;
  }
  Contraction joined = *this;
  joined.taps = floor_divide(taps, run);
  joined.depth = depth * run;
  joined.tap = index_variable("tap", joined.taps);
  joined.step = index_variable("step", joined.depth);
  const auto at_start_of_run = [&](const Size& size) {
    return size.substitute(name_of(step), 0).substitute(name_of(tap), joined.tap * run);
  };
  joined.left_address = at_start_of_run(left_address) + joined.step;
  for (Size& guard : joined.left_guards) guard = at_start_of_run(guard);
  return joined;
}

bool Contraction::has_whole_columns() const {
  return taps == 1 && right_address.stride(name_of(step)) == Size(1);
}

bool Contraction::has_epilogue() const {
  return epilogue.terms.size() > 1 || epilogue.stores.size() > 1 ||
         epilogue.stores[0].address != dense_address();
}

}  // namespace turnout::kernels
