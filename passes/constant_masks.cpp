// An exporter writes out what its model only implied: a mask that hides nothing, a causal one, or a
// norm's weights that are all 1. Kernels would have to read them.
#include <algorithm>
#include <cstring>

#include "ir/attention.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/diagonals.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// The element that a constant of several, behind any views, has throughout.
std::optional<Array> only_element(const Graph& graph, Value value) {
  const Node& base = graph.node(view_base(graph, value));
  if (base.op != Op::constant || !is_real(base.type().dtype)) return std::nullopt;
  const Array& array = base.as<op::Constant>().value;
  const Bytes& bytes = array.bytes();
  const std::size_t width = byte_width(array.dtype());
  if (array.size() < 2 ||
      std::memcmp(bytes.data(), bytes.data() + width, bytes.size() - width) != 0)
    return std::nullopt;
  return Array(array.dtype(), {}, Bytes::copy_of(bytes.slice(0, width).text()));
}

/// How far before and after its own position each query sees.
struct Band {
  int64_t left = 0, right = 0;
};

/// Whether an element of a mask adds nothing to its logit, and whether it leaves nothing of it.
bool shows(DType dtype, double element) { return element == (dtype == DType::boolean ? 1 : 0); }
bool hides(DType dtype, double element) {
  constexpr double hiding = -1e30;  // no logit comes near making up for this
  return element <= (dtype == DType::boolean ? 0 : hiding);
}

/// For a mask that hides all but a band, and adds nothing within it. Its last two axes are the
/// queries and the keys, and `view` says where those lie in `mask`.
std::optional<Band> band_in(const Array& mask, const StridedView& view, const Shape& shape) {
  const Shape sizes = {shape[2], shape[3], view.offset, view.strides[2], view.strides[3]};
  if (!is_static(sizes)) return std::nullopt;
  const int64_t queries = shape[2].value();
  const int64_t keys = shape[3].value();
  const auto at = [&mask, start = view.offset.value(), down = view.strides[2].value(),
                   across = view.strides[3].value()](int64_t query, int64_t key) {
    return mask.real(start + (query * down) + (key * across));
  };
  const auto sees = [&](int64_t query, int64_t key) { return shows(mask.dtype(), at(query, key)); };
  if (queries == 0 || queries > keys) return std::nullopt;
  Band band;
  while (band.left + 1 < queries && sees(band.left + 1, 0)) ++band.left;
  while (band.right + 1 < keys && sees(0, band.right + 1)) ++band.right;
  for (int64_t query = 0; query < queries; ++query) {
    for (int64_t key = 0; key < keys; ++key) {
      const bool is_inside = query - band.left <= key && key <= query + band.right;
      if (is_inside ? !sees(query, key) : !hides(mask.dtype(), at(query, key))) return std::nullopt;
    }
  }
  return Band{band.left + 1 == queries ? -1 : band.left, band.right + 1 == keys ? -1 : band.right};
}

/// The same for a mask that is too large to have been folded, or whose size is open.
std::optional<Band> computed_band(const Graph& graph, Value mask) {
  const std::optional<Diagonals> diagonals = diagonals_of(graph, mask);
  if (!diagonals) return std::nullopt;
  const auto is_shown = [](const auto& run) {
    return shows(run.second.dtype(), run.second.real(0));
  };
  const auto is_hidden = [](const auto& run) {
    return hides(run.second.dtype(), run.second.real(0));
  };
  const auto first = std::ranges::find_if_not(*diagonals, is_hidden);
  const auto end = std::find_if_not(first, diagonals->end(), is_shown);
  if (first == end || first->first > 0 || (end != diagonals->end() && end->first <= 0) ||
      !std::all_of(end, diagonals->end(), is_hidden))
    return std::nullopt;
  const Band band{first->first == lowest_distance ? -1 : -first->first,
                  end == diagonals->end() ? -1 : end->first - 1};
  // A query that saw no key would get a mean from a finite mask.
  const Shape& shape = graph.type(mask).shape;
  return band.left < 0 || provably_at_most(shape[2], shape[3]) ? std::optional(band) : std::nullopt;
}

}  // namespace

Graph shrink_uniform_constants(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Node node, int) -> std::optional<Values> {
    if (!is_scalar(node.op)) return std::nullopt;
    const Values given = node.inputs;
    for (Value& operand : node.inputs) {
      if (const std::optional<Array> element = only_element(b.graph(), operand))
        operand = b.broadcast_to(b.constant(*element), b.shape(operand));
    }
    if (node.op == Op::select) {
      if (const std::optional<Array> condition = splat(b.graph(), node.inputs[0]))
        return Values{node.inputs[condition->real(0) != 0 ? 1 : 2]};
    }
    if (node.inputs == given) return std::nullopt;
    return Values{b.graph().add(std::move(node))};
  });
}

Graph recognise_bands(const Graph& graph) {
  std::map<std::string, std::optional<Band>> known;  // the layers of a model share their mask
  return rewrite(graph, [&](GraphBuilder& b, Node node, int) -> std::optional<Values> {
    if (node.op != Op::attention) return std::nullopt;
    auto& options = node.as<op::Attention>();
    const Value bias = node.inputs[Attention::bias];
    const Shape shape = b.shape(bias);
    const std::optional<Array> offset = splat(b.graph(), node.inputs[Attention::offsets]);
    const std::optional<Array> uniform = splat(b.graph(), bias);
    const std::optional<StridedView> view = strided_view(b.graph(), bias);
    if (options.left >= 0 || options.right >= 0 || !offset || offset->real(0) != 0 || !view ||
        (uniform && b.dtype(bias) == DType::boolean))
      return std::nullopt;
    std::optional<Band> band;
    if (uniform) {
      if (uniform->real(0) == 0) band = Band{-1, -1};
    } else if (b.graph().node(view->base).op != Op::constant) {
      band = computed_band(b.graph(), bias);
    } else if (const auto is_shared =
                   [&](int axis) { return shape[axis] == 1 || view->strides[axis] == 0; };
               is_shared(0) && is_shared(1)) {
      const auto [entry, is_new] =
          known.try_emplace(fmt::format("{} {} {} {}", view->base.node, view->offset,
                                        to_string(view->strides), to_string(shape)));
      if (is_new)
        entry->second = band_in(b.graph().node(view->base).as<op::Constant>().value, *view, shape);
      band = entry->second;
    }
    if (!band) return std::nullopt;
    options.left = band->left;
    options.right = band->right;
    node.inputs[Attention::bias] = b.full({DType::boolean, shape}, 1);
    return Values{b.graph().add(std::move(node))};
  });
}

}  // namespace turnout
