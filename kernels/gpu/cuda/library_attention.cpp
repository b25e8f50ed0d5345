#include "base/error.h"
#include "ir/attention.h"
#include "ir/views.h"
#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int64_t alignment = 8;  // elements

Element any_element(const Graph& body, Value value) {
  Shape index;
  for (const Size& extent : body.type(value).shape)
    index.push_back(index_variable(fmt::format("axis{}", index.size()), extent));
  return lower_element(body, value, index);
}

bool lies_well(const Graph& body, Value operand) {
  const std::optional<StridedView> view = strided_view(body, operand);
  if (!view || body.node(view->base).op != Op::input || view->strides[3] != 1 ||
      !view->offset.divisible_by(alignment))
    return false;
  for (int axis = 0; axis < 3; ++axis) {
    const Size& stride = view->strides[axis];
    if (body.type(operand).shape[axis] != 1 &&
        (stride.bounds().low <= 0 || !stride.divisible_by(alignment)))
      return false;
  }
  return true;
}

}  // namespace

bool is_plain_attention(const Graph& body) {
  const Node& node = *find_attention(body);
  const Attention a(body, node);
  const auto is_always = [&](Attention::Operand operand, double number) {
    return any_element(body, node.inputs[operand]).is_always(number);
  };
  return a.gives == Attention::Result::output && body.outputs().size() == 1 && a.softcap == 0 &&
         a.scale > 0 && a.left < 0 && a.right <= 0 && is_static({a.queries, a.keys}) &&
         std::min(a.queries.value(), a.keys.value()) > 1 &&
         (a.right < 0 || a.queries.value() >= a.keys.value()) && a.width == a.value_width &&
         a.width % alignment == 0 && a.width <= 128 &&
         body.type(node.inputs[Attention::bias]).dtype == DType::boolean &&
         is_always(Attention::bias, 1) && is_always(Attention::slopes, 0) &&
         is_always(Attention::offsets, 0) &&
         is_always(Attention::lengths, static_cast<double>(a.keys.value())) &&
         std::all_of(node.inputs.begin(), node.inputs.begin() + 3,
                     [&](Value operand) { return lies_well(body, operand); });
}

Routine cudnn_attention(const Request& request) {
  const Graph& body = request.body;
  const Node& node = *find_attention(body);
  const Attention a(body, node);
  if (!is_half(a.dtype) || !is_plain_attention(body))
    fail(ErrorCode::invalid_file, "the contract promises more than cudnn_attention can do");
  Launch call{.kind = CommandKind::library,
              .source = "cudnn_attention",
              .tasks = is_positive(a.samples),
              .work = attention_operations(a)};
  const auto layout_of = [&](const Shape& shape, const Shape& strides,
                             const std::array<int, 4>& axes) {
    AttentionArguments::Layout layout;
    for (const int axis : axes) {
      layout.sizes.push_back(shape[axis]);
      layout.strides.push_back(shape[axis] == 1 ? a.width : strides[axis]);
    }
    return layout;
  };
  const auto add_operand = [&](int operand, const std::array<int, 4>& axes) {
    const StridedView view = strided_view(body, node.inputs[operand]).value_or(StridedView{});
    const auto slot =
        static_cast<int>(std::ranges::find(body.inputs(), view.base) - body.inputs().begin());
    call.arguments.push_back({slot, view.offset * byte_width(a.dtype)});
    return layout_of(body.type(node.inputs[operand]).shape, view.strides, axes);
  };
  constexpr std::array heads_first = {0, 2, 1, 3};
  AttentionArguments arguments{a.dtype, a.right == 0, static_cast<float>(a.scale)};
  arguments.queries = add_operand(Attention::query, heads_first);
  arguments.keys = add_operand(Attention::key, {0, 2, 3, 1});
  arguments.values = add_operand(Attention::value, heads_first);
  arguments.output = layout_of(node.type().shape, dense_strides(node.type().shape), heads_first);
  call.arguments.push_back({static_cast<int>(body.inputs().size())});
  call.call = share(std::move(arguments));
  Routine routine{.launches = {call}, .features = {"cudnn"}};
  if (a.right == 0) repair_causal(request, routine);
  return routine;
}

}  // namespace turnout::kernels
