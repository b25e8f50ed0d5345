#include "ir/attributes.h"

#include "base/error.h"
#include "ir/graph.h"
#include "ir/matrices.h"

namespace turnout {
namespace {

Attributes make_defaults(Op op) {
  if (is_matrix_operation(op)) return op::Matrix{};
  if (is_attention(op)) return op::Attention{};
  if (is_collective(op)) return op::Collective{};
  switch (op) {
    case Op::input: return op::Input{};
    case Op::constant: return op::Constant{};
    case Op::sizes: return op::Sizes{};
    case Op::bind: return op::Bind{};
    case Op::cast: return op::Cast{};
    case Op::permute: return op::Permute{};
    case Op::slice: return op::Slice{};
    case Op::window: return op::Window{};
    case Op::pad: return op::Pad{};
    case Op::concat: return op::Concat{};
    case Op::gather:
    case Op::scatter: return op::Indexing{};
    case Op::reduce: return op::Reduce{};
    case Op::scan: return op::Scan{};
    case Op::matmul: return op::Matmul{};
    case Op::conv: return op::Conv{};
    case Op::pool: return op::Pool{};
    case Op::softmax: return op::Softmax{};
    case Op::layer_norm: return op::LayerNorm{};
    case Op::sort: return op::Sort{};
    case Op::fft: return op::Fourier{};
    case Op::if_else: return op::If{};
    case Op::while_loop: return op::While{};
    case Op::for_loop: return op::For{};
    case Op::derivative: return op::Derivative{};
    case Op::custom: return op::Custom{};
    case Op::shard: return op::Shard{};
    case Op::fused: return op::Fused{};
    case Op::contiguize: return op::Contiguize{};
    case Op::copy: return op::Copy{};
    default: return {};
  }
}

/// Calls `visit(name, part)` for each `T` that is a field, or is in one.
template <typename T>
void for_each_part(auto& attributes, const auto& visit) {
  for_each_field(attributes, [&]<typename Field>(std::string_view name, Field& field) {
    if constexpr (std::is_same_v<const Field, const T>) {
      visit(name, field);
    } else if constexpr (std::is_same_v<const Field, const std::optional<T>>) {
      if (field) visit(name, *field);
    } else if constexpr (std::is_same_v<const Field, const std::vector<T>>) {
      for (auto& part : field) visit(name, part);
    }
  });
}

/// What `read` gives, which must be valid for the attributes of `node`.
template <typename T>
T field_of(const Node& node, const auto& read) {
  const auto attempt = [&](const auto& own) -> T {
    if constexpr (requires { read(own); }) return read(own);
    node.lacks_attribute();
  };
  return std::visit(attempt, node.attributes.any);
}

}  // namespace

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

const Attributes& Attributes::defaults_of(Op op) {
  // Never freed, since other threads may still build graphs at the exit.
  static const auto* const table = [] {
    auto* all = new std::vector<Attributes>;
    for (const OpInfo& row : all_ops()) all->push_back(make_defaults(row.op));
    return all;
  }();
  return (*table)[static_cast<std::size_t>(op)];
}

bool Attributes::operator==(const Attributes& other) const {
  const auto equal = []<typename T>(const auto& self, const T& a, const T& b) -> bool {
    if constexpr (HasFields<T>) {
      bool same = true;
      a.fields(
          [&](auto&... x) { b.fields([&](auto&... y) { same = (self(self, x, y) && ...); }); });
      return same;
    } else if constexpr (std::is_empty_v<T>) {
      return true;
    } else {
      return a == b;
    }
  };
  return any.index() == other.any.index() &&
         std::visit(
             [&]<typename T>(const T& own) { return equal(equal, own, std::get<T>(other.any)); },
             any);
}

std::size_t Attributes::hash() const {
  std::size_t sum = 0;
  const auto mix = [&](const auto& part) {
    sum = (sum * 1000003) ^ std::hash<std::remove_cvref_t<decltype(part)>>()(part);
  };
  for_each_part<int64_t>(*this, [&](auto, int64_t number) { mix(number); });
  for_each_size(
      [&](const Size& size) { size.is_constant() ? mix(size.offset()) : mix(size.text()); });
  // Only the start of a constant: reading all the weights would take longer than compiling.
  for_each_part<Array>(*this, [&](auto, const Array& x) { mix(x.bytes().text().substr(0, 64)); });
  return sum;
}

void Attributes::for_each_size(const std::function<void(const Size&)>& visit) const {
  for_each_part<Size>(*this, [&](auto, const Size& size) { visit(size); });
}

void Attributes::change_subgraphs(const std::function<void(Subgraph&)>& change) {
  for_each_part<Subgraph>(*this, [&](auto, Subgraph& graph) {
    if (graph) change(graph);
  });
}

void Attributes::change_axes(const std::function<void(int64_t&)>& change) {
  const auto change_own = [&](auto& own) {
    if constexpr (requires { own.axis; }) change(own.axis);
    if constexpr (requires { own.axes; }) std::ranges::for_each(own.axes, change);
  };
  std::visit(change_own, any);
}

std::vector<std::pair<std::string_view, const Graph&>> Node::subgraphs() const {
  std::vector<std::pair<std::string_view, const Graph&>> found;
  for_each_part<Subgraph>(attributes, [&](std::string_view role, const Subgraph& graph) {
    if (graph) found.emplace_back(role, *graph);
  });
  return found;
}

std::optional<Op> Node::combine() const {
  std::optional<Op> found;
  for_each_part<Op>(attributes, [&](auto, Op combine) { found = combine; });
  return found;
}

int64_t Node::axis() const {
  return field_of<int64_t>(*this, [](auto& own) -> decltype(own.axis) { return own.axis; });
}

const Extents& Node::axes() const {
  return field_of<const Extents&>(*this,
                                  [](auto& own) -> decltype((own.axes)) { return own.axes; });
}

const Sliding& Node::sliding() const {
  return op == Op::pool ? as<op::Pool>().sliding : as<op::Conv>().sliding;
}

const Graph& Node::body() const {
  return field_of<const Graph&>(*this, [](auto& own) -> decltype(*own.body) { return *own.body; });
}

void Node::lacks_attribute() const {
  fail(ErrorCode::internal, "{} has the attributes of another operation", describe(*this));
}

}  // namespace turnout
