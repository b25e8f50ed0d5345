#include "kernels/cpu/query_gradient.h"

#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"
#include "kernels/math/functions.h"

namespace turnout::kernels {
namespace {

constexpr int64_t widest_vector = 16;
constexpr int64_t enough_tasks = 32;
constexpr int queries_at_once = 6;

}  // namespace

QueryGradient::QueryGradient(const AttentionForm& of_keys, int tile_rows)
    : f_(of_keys),
      tile_rows_(tile_rows),
      pitch_(round_up(f_.sizes.width, widest_vector).value()),
      parts_(max(
          min(ceil_divide(f_.rows, tile_rows), ceil_divide(enough_tasks, max(f_.batches, 1))), 1)) {
}

Size QueryGradient::address(const AttentionForm& of_queries, const Size& part) const {
  return ((part * f_.batches + of_queries.batch) * f_.columns + of_queries.row) * pitch_ +
         of_queries.feature;
}

void QueryGradient::begin_task(CpuBuilder& builder, const Register& batch, const Register& part) {
  builder_ = &builder;
  lanes_ = builder.native_lanes(DType::f32);
  batch_ = batch;
  const Register length = builder.size(f_.columns * pitch_);
  sums_ = builder.offset(builder.buffer(Argument::scratch, DType::f32),
                         (part * builder.size(f_.batches) + batch) * length);
  staged_ = builder.allocate_on_stack(DType::f32, tile_rows_ * pitch_);
  builder.for_each(builder.index(0), length, lanes_, [&](const Register& i) {
    builder.store(builder.offset(sums_, i), splat(builder.real(DType::f32, 0), lanes_));
  });
}

void QueryGradient::begin_tile(const Register& first_key, const Register& keys) {
  CpuBuilder& builder = *builder_;
  keys_ = keys;
  const int64_t width = f_.sizes.width;
  builder.for_each(builder.index(0), keys, 1, [&](const Register& key) {
    const Point row = f_.at_row(batch_, first_key + key);
    for (int feature = 0; feature < width; feature += lanes_) {
      const Point point =
          along(f_.at_feature(row, builder.index(feature)), f_.feature, lanes_,
                feature + lanes_ <= width ? std::nullopt : std::optional(builder.index(width)));
      Register vector = splat(value_at(builder, f_.products[0].of_row.element, point), lanes_);
      // A query that sees such a key has NaN among its changes anyway, and the others must not.
      if (f_.may_hide()) vector = select(abs(vector) < INFINITY, vector, like(vector, 0));
      builder.store(builder.offset(staged_, key * builder.index(pitch_) + feature), vector);
    }
  });
}

void QueryGradient::add(const Pointer& changes, int line_length, const Register& first,
                        const Register& count) {
  CpuBuilder& builder = *builder_;
  const int most_vectors = builder.vector_registers() / 8;
  const auto all_vectors = static_cast<int>(ceil_divide(f_.sizes.width, lanes_).value());
  const auto add_tile = [&](const Register& query, int first_vector, int vectors) {
    const Pointer lines = builder.offset(changes, query * line_length);
    const auto vector_at = [&](const Pointer& rows, const Register& row, int v) {
      return builder.offset(builder.offset(rows, row * builder.index(pitch_)),
                            builder.index(int64_t{first_vector + v} * lanes_));
    };
    builder.free_vector_registers();
    const Registers zeros(queries_at_once * vectors, splat(builder.real(DType::f32, 0), lanes_));
    const Registers sums =
        builder.loop(builder.index(0), keys_, 1, zeros, [&](const Register& key, Registers so_far) {
          Registers features;
          for (int v = 0; v < vectors; ++v)
            features.push_back(builder.load(vector_at(staged_, key, v), lanes_));
          for (int line = 0; line < queries_at_once; ++line) {
            const Register change = builder.load(builder.offset(
                builder.offset(lines, key), builder.index(int64_t{line} * line_length)));
            for (int v = 0; v < vectors; ++v) {
              Register& sum = so_far[(line * vectors) + v];
              sum = fma(change, features[v], sum);
            }
          }
          return so_far;
        });
    for (int line = 0; line < queries_at_once; ++line) {
      builder.if_then(query + line < count, [&] {
        for (int v = 0; v < vectors; ++v) {
          const Pointer place = vector_at(sums_, first + query + line, v);
          builder.store(place, builder.load(place, lanes_) + sums[(line * vectors) + v]);
        }
      });
    }
  };
  for (int v = 0; v < all_vectors; v += most_vectors) {
    builder.for_each(builder.index(0), count, queries_at_once, [&](const Register& query) {
      add_tile(query, v, std::min(most_vectors, all_vectors - v));
    });
  }
}

}  // namespace turnout::kernels
