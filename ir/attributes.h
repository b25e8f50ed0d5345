// The attributes of each operation, as plain structs. docs/reference/ir.md gives their meaning.
// Equality, the text form, and the walks over sizes and subgraphs all follow from their fields.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "base/array.h"
#include "ir/op.h"

/// Names all the fields of a struct; with one left out it does not compile. The text form uses
/// these names, less a trailing underscore.
#define TURNOUT_FIELDS(...)                               \
  static constexpr std::string_view names = #__VA_ARGS__; \
  void fields(auto visit) { visit(__VA_ARGS__); }         \
  void fields(auto visit) const {                         \
    visit(__VA_ARGS__);                                   \
    [[maybe_unused]] const auto& [__VA_ARGS__] = *this;   \
  }

namespace turnout {

class Graph;
using Subgraph = std::shared_ptr<const Graph>;

// clang-format off
/// How a window moves over the spatial axes. Each list has one entry an axis.
struct Sliding { Shape strides, dilations, before, after; TURNOUT_FIELDS(strides, dilations, before, after) };

/// The processes of a job as one of them sees them, and the link between them.
struct Ranks { int64_t ranks, rank; double latency_seconds, bytes_per_second; TURNOUT_FIELDS(ranks, rank, latency_seconds, bytes_per_second) };

namespace op {

enum class Rounding : std::uint8_t { deferred, quantized };
enum class Form : std::uint8_t { value, sign, log };
enum class Gives : std::uint8_t { tangents, cotangents, results };
enum class Becomes : std::uint8_t { split, whole, assembled, part };

struct None {};
struct Input { std::optional<int64_t> donated_to; TURNOUT_FIELDS(donated_to) };
struct Constant { Array value; TURNOUT_FIELDS(value) };
struct Sizes { Shape values; TURNOUT_FIELDS(values) };
struct Bind { Shape symbols; TURNOUT_FIELDS(symbols) };
struct Cast { std::optional<Rounding> rounding; TURNOUT_FIELDS(rounding) };
struct Permute { Extents axes; TURNOUT_FIELDS(axes) };
struct Slice { Shape starts, steps; TURNOUT_FIELDS(starts, steps) };
struct Window { Extents axes; Shape window, strides, dilations; TURNOUT_FIELDS(axes, window, strides, dilations) };
struct Pad { Shape before, after; Array value; TURNOUT_FIELDS(before, after, value) };
struct Concat { int64_t axis; TURNOUT_FIELDS(axis) };
struct Reduce { Op combine; Extents axes; TURNOUT_FIELDS(combine, axes) };
struct Matmul { std::optional<double> max_ulps; std::optional<int64_t> sum_bits; TURNOUT_FIELDS(max_ulps, sum_bits) };
struct Scan { Op combine; int64_t axis; TURNOUT_FIELDS(combine, axis) };
struct Conv { Sliding sliding; TURNOUT_FIELDS(sliding) };
struct Pool { Op combine; Shape window; Sliding sliding; TURNOUT_FIELDS(combine, window, sliding) };
struct Softmax { Extents axes; TURNOUT_FIELDS(axes) };
struct LayerNorm { Extents axes; double epsilon; TURNOUT_FIELDS(axes, epsilon) };
struct Sort { std::optional<int64_t> ordered_bits; TURNOUT_FIELDS(ordered_bits) };
struct Fourier { bool inverse; std::optional<int64_t> rank, real_length; TURNOUT_FIELDS(inverse, rank, real_length) };
struct If { Subgraph else_, then; TURNOUT_FIELDS(else_, then) };
struct While { Subgraph body, condition; std::optional<Size> count; TURNOUT_FIELDS(body, condition, count) };
struct For { Subgraph body; Size count; int64_t carried, sliced; bool reverse; TURNOUT_FIELDS(body, count, carried, sliced, reverse) };
struct Derivative { Subgraph rule; Gives gives; int64_t results, arguments, saved; TURNOUT_FIELDS(rule, gives, results, arguments, saved) };
struct Custom { std::string operation; TURNOUT_FIELDS(operation) };
struct Shard { Becomes becomes; int64_t axis, length, chunk; Ranks job; TURNOUT_FIELDS(becomes, axis, length, chunk, job) };
struct Fused { Subgraph body; TURNOUT_FIELDS(body) };
struct Contiguize { std::optional<int64_t> panel, together; TURNOUT_FIELDS(panel, together) };
struct Copy { std::string to; TURNOUT_FIELDS(to) };
// clang-format on

/// Of `gather` and `scatter`.
struct Indexing {
  int64_t axis;
  std::optional<Op> combine;
  bool unique;
  std::string complaint;
  TURNOUT_FIELDS(axis, combine, unique, complaint)
};

/// Of `attention` and `attention_gradient`.
struct Attention {
  double scale, softcap = 0;      // a cap of 0 is none
  int64_t left = -1, right = -1;  // how far from its own position a query sees; -1 is no limit
  bool strict;  // whether a query that sees none of the keys gives NaN, as a softmax does
  std::optional<int64_t> logsumexp, of;
  TURNOUT_FIELDS(scale, softcap, left, right, strict, logsumexp, of)
};

/// Of the operations in ir/matrices.h.
struct Matrix {
  std::optional<int64_t> vectors;
  bool pivoted, upper, unit, transposed;
  std::optional<Form> form;
  std::string complaint;
  TURNOUT_FIELDS(vectors, pivoted, upper, unit, transposed, form, complaint)
};

/// Of the operations in ir/collectives.h.
struct Collective {
  int64_t ranks, root;
  std::optional<int64_t> rank;  // the only one that may run it
  /// What the ranks must agree on, in the user's terms, with `{}` for each size of `shown`.
  std::string label;
  Shape shown;
  /// The bit width of its byte count. Unlike its sizes, no rank's plan has that as a symbol.
  std::optional<int64_t> magnitude;
  std::optional<int64_t> turn, turns;  // its place among those of its graph
  TURNOUT_FIELDS(ranks, root, rank, label, shown, magnitude, turn, turns)
};

using Any = std::variant<None, Input, Constant, Sizes, Bind, Cast, Permute, Slice, Window, Pad,
                         Concat, Reduce, Scan, Matmul, Conv, Pool, Softmax, LayerNorm, Fourier, If,
                         While, For, Fused, Contiguize, Copy, Indexing, Attention, Matrix,
                         Derivative, Custom, Sort, Collective, Shard>;

}  // namespace op

template <typename T>
concept HasFields = requires { T::names; };

/// One of the structs above. Left empty, it becomes the operation's defaults in `Graph::add`.
struct Attributes {
  template <HasFields T>
  Attributes(T fields) : any(std::in_place_type<T>, std::move(fields)) {}  // implicit
  // Out of line, since these would take long to compile in every file.
  Attributes();
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  static const Attributes& defaults_of(Op op);

  /// Subgraphs are equal only if they are the same object.
  bool operator==(const Attributes& other) const;
  std::size_t hash() const;

  /// Those inside subgraphs aside.
  void for_each_size(const std::function<void(const Size&)>& visit) const;
  void change_subgraphs(const std::function<void(Subgraph&)>& change);
  /// Those of the field `axis` or `axes`.
  void change_axes(const std::function<void(int64_t&)>& change);

  op::Any any;
};

/// Calls `visit(name, field)` for each field. Those of a nested struct count as its own.
void for_each_field(auto& fields, const auto& visit) {
  using Fields = std::remove_cvref_t<decltype(fields)>;
  if constexpr (std::is_same_v<Fields, Attributes>) {
    std::visit([&](auto& own) { for_each_field(own, visit); }, fields.any);
  } else if constexpr (HasFields<Fields>) {
    std::string_view rest = Fields::names;
    const auto visit_next = [&](auto& field) {
      const std::string_view name = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(name.size() + 2, rest.size()));
      if constexpr (HasFields<std::remove_cvref_t<decltype(field)>>) {
        for_each_field(field, visit);
      } else {
        visit(name.substr(0, name.find_last_not_of('_') + 1), field);
      }
    };
    fields.fields([&](auto&... all) { (visit_next(all), ...); });
  }
}

}  // namespace turnout
