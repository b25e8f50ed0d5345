// A task is a tile of rows, one in each lane. A softmax then needs nothing from other lanes, and
// the columns' vectors are read where they lie, one broadcast element at a time.

#include "kernels/arithmetic.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int block_columns = 96;  // whose scores are in cache together
constexpr int tile_height = 6;     // the columns, or the features, that registers hold at once

class RowTiles {
 public:
  RowTiles(const Target& target, const AttentionForm& form)
      : f_(form),
        builder_(target),
        lanes_(builder_.native_lanes(DType::f32)),
        vectors_(static_cast<int>(std::clamp<int64_t>(((form.rows.bounds().high - 1) / lanes_) + 1,
                                                      1, target.limits.vector_registers / 8))) {}

  Launch generate() {
    const std::vector<Axis> axes = {{"batch", f_.batches},
                                    {"tile", ceil_divide(f_.rows, tile_rows())}};
    return builder_.finish(element_count(extents_of(axes)), attention_operations(f_.sizes),
                           [&](const Register& task) {
                             const Variables at = Point{}.at(axes, task).variables;
                             batch_ = at.at("batch");
                             first_row_ = at.at("tile") * tile_rows();
                             emit_task();
                           });
  }

 private:
  int tile_rows() const { return vectors_ * lanes_; }
  Register number(const Size& size) { return builder_.size(size); }
  Register filled(double value) { return splat(builder_.real(DType::f32, value), lanes_); }

  /// Lines of one value for each row of the tile.
  Pointer allocate(int64_t lines) {
    return builder_.allocate_on_stack(DType::f32, (lines + lanes_ + tile_height) * tile_rows());
  }
  Pointer place(const Pointer& lines, const Register& line, int below, int vector) {
    return builder_.offset(builder_.offset(lines, line * tile_rows()),
                           number((below * tile_rows()) + (vector * lanes_)));
  }

  void clear(const Pointer& lines, int64_t count) {
    builder_.for_each(number(0), number(count * tile_rows()), lanes_, [&](const Register& i) {
      builder_.store(builder_.offset(lines, i), filled(0));
    });
  }

  /// Calls `visit` for each square of rows and features, with a point for each of its rows and the
  /// place of its first line. Rows beyond the last repeat it.
  void for_each_square(
      const Pointer& lines, int64_t width,
      const std::function<void(const std::vector<Point>&, const Pointer&)>& visit) {
    builder_.for_each(
        number(0), minimum(number(f_.rows) - first_row_, number(tile_rows())), lanes_,
        [&](const Register& within) {
          builder_.for_each(number(0), number(width), lanes_, [&](const Register& feature) {
            std::vector<Point> points;
            for (int i = 0; i < lanes_; ++i) {
              const Point row =
                  f_.at_row(batch_, minimum(first_row_ + within + i, number(f_.rows - 1)));
              points.push_back(
                  along(f_.at_feature(row, feature), f_.feature, lanes_,
                        width % lanes_ == 0 ? std::nullopt : std::optional(number(width))));
            }
            visit(points, builder_.offset(lines, feature * tile_rows() + within));
          });
        });
  }

  Pointer transposed(const AttentionForm::Vectors& vectors) {
    const Pointer lines = allocate(vectors.width);
    if (!f_.rows.divisible_by(tile_rows())) clear(lines, vectors.width);
    for_each_square(lines, vectors.width,
                    [&](const std::vector<Point>& points, const Pointer& first) {
                      Registers square;
                      for (const Point& point : points)
                        square.push_back(value_at(builder_, vectors.element, point));
                      square = transpose(square);
                      for (int i = 0; i < lanes_; ++i)
                        builder_.store(place(first, number(0), i, 0), square[i]);
                    });
    return lines;
  }

  void emit_task() {
    for (int v = 0; v < vectors_; ++v) {
      const Point first = f_.at_row(batch_, first_row_ + (v * lanes_));
      const bool is_whole = f_.rows.divisible_by(tile_rows());
      AttentionForm::Row& row = rows_.emplace_back(f_.describe(
          builder_,
          along(first, f_.row, lanes_, is_whole ? std::nullopt : std::optional(number(f_.rows)))));
      row.visible = {convert(row.visible.begin, DType::i32), convert(row.visible.end, DType::i32)};
    }
    for (const AttentionForm::Product& product : f_.products) {
      operands_.push_back(transposed(product.of_row));
      scores_.push_back(allocate(block_columns));
    }
    sums_ = allocate(f_.mixed.width);
    clear(sums_, f_.mixed.width + tile_height);

    const AttentionForm::Range seen =
        f_.seen_by_any(batch_, first_row_, minimum(first_row_ + tile_rows(), number(f_.rows)) - 1);
    Registers state(vectors_, filled(-INFINITY));  // the largest logits, then the totals
    state.insert(state.end(), vectors_, filled(0));
    state = builder_.loop(seen.begin, seen.end, block_columns, state,
                          [&](const Register& first, const Registers& so_far) {
                            return emit_block(
                                first, minimum(seen.end - first, number(block_columns)), so_far);
                          });
    if (f_.mixes()) write(state);
    const auto lanes_in_use = [&](const Register& x) { return f_.rows == 1 ? extract(x, 0) : x; };
    for (int v = 0; v < vectors_; ++v)
      f_.store_logsumexp(rows_[v].point, lanes_in_use(state[v]), lanes_in_use(state[vectors_ + v]));
  }

  Registers emit_block(const Register& first, const Register& count, const Registers& state) {
    for (std::size_t i = 0; i < f_.products.size(); ++i) multiply(i, first, count);
    const Registers tops = score(first, count, {state.begin(), state.begin() + vectors_});
    Registers fades(vectors_, filled(1));
    Registers next = tops;
    if (f_.sizes.is_gradient()) {
      next = state;
    } else {
      const Registers totals = exponentiate(count, tops);
      for (int v = 0; v < vectors_; ++v) {
        fades[v] = running::power(state[v], tops[v]);
        next.push_back(fma(state[vectors_ + v], fades[v], totals[v]));
      }
    }
    if (f_.mixes()) mix(first, count, fades);
    return next;
  }

  /// For each of `tile_height` lines, the sum over `count` steps of `lines` times `element`.
  Registers sum_products(const Pointer& lines, const Register& count, int unrolled,
                         const std::function<Register(int line, const Register& step)>& element) {
    return builder_.loop(
        number(0), count, unrolled, Registers(tile_height * vectors_, filled(0)),
        [&](const Register& step, Registers sums) {
          for (int extra = 0; extra < unrolled; ++extra) {
            Registers factors;
            for (int v = 0; v < vectors_; ++v)
              factors.push_back(builder_.load(place(lines, step, extra, v), lanes_));
            for (int line = 0; line < tile_height; ++line) {
              const Register other = element(line, step + extra);
              for (int v = 0; v < vectors_; ++v)
                sums[(line * vectors_) + v] = fma(other, factors[v], sums[(line * vectors_) + v]);
            }
          }
          return sums;
        });
  }

  Register element_of(const AttentionForm::Vectors& vectors, const Register& column,
                      const Register& feature) {
    return value_at(builder_, vectors.element,
                    f_.at_feature(f_.at_column(f_.at_row(batch_, first_row_), column), feature));
  }

  void multiply(std::size_t product, const Register& first, const Register& count) {
    const AttentionForm::Vectors& vectors = f_.products[product].of_column;
    builder_.for_each(number(0), count, tile_height, [&](const Register& within) {
      const Registers sums = sum_products(
          operands_[product], number(vectors.width), vectors.width % 2 == 0 ? 2 : 1,
          [&](int line, const Register& feature) {
            return element_of(vectors, first + minimum(within + line, count - 1), feature);
          });
      for (int i = 0; i < std::ssize(sums); ++i)
        builder_.store(place(scores_[product], within, i / vectors_, i % vectors_), sums[i]);
    });
  }

  /// Turns the products into logits or weights. Returns the largest so far.
  Registers score(const Register& first, const Register& count, const Registers& tops) {
    return builder_.loop(number(0), count, 1, tops, [&](const Register& within, Registers so_far) {
      for (int v = 0; v < vectors_; ++v) {
        Registers sums;
        for (const Pointer& scores : scores_)
          sums.push_back(builder_.load(place(scores, within, 0, v), lanes_));
        const Register column = first + within;
        const Register value = f_.score(rows_[v], f_.at_column(rows_[v].point, column), sums,
                                        rows_[v].visible.holds(convert(column, DType::i32)));
        builder_.store(place(scores_[0], within, 0, v), value);
        so_far[v] = running::larger(so_far[v], value);
      }
      return so_far;
    });
  }

  Registers exponentiate(const Register& count, const Registers& tops) {
    return builder_.loop(number(0), count, 1, Registers(vectors_, filled(0)),
                         [&](const Register& within, Registers totals) {
                           for (int v = 0; v < vectors_; ++v) {
                             const Pointer at = place(scores_[0], within, 0, v);
                             const Register weight =
                                 running::power(builder_.load(at, lanes_), tops[v]);
                             builder_.store(at, weight);
                             totals[v] = totals[v] + weight;
                           }
                           return totals;
                         });
  }

  void mix(const Register& first, const Register& count, const Registers& fades) {
    builder_.for_each(number(0), number(f_.mixed.width), tile_height, [&](const Register& feature) {
      Registers sums = sum_products(scores_[0], count, 1, [&](int line, const Register& within) {
        return element_of(f_.mixed, first + within,
                          minimum(feature + line, number(f_.mixed.width - 1)));
      });
      const auto at = [&](int i) { return place(sums_, feature, i / vectors_, i % vectors_); };
      for (int i = 0; i < std::ssize(sums); ++i)
        sums[i] = fma(builder_.load(at(i), lanes_), fades[i % vectors_], sums[i]);
      const auto keep = [&] {
        for (int i = 0; i < std::ssize(sums); ++i) builder_.store(at(i), sums[i]);
        return Registers{};
      };
      const auto redo = [&] {
        builder_.for_each(feature, minimum(feature + tile_height, number(f_.mixed.width)), 1,
                          [&](const Register& one) { mix_visible(first, count, fades, one); });
        return Registers{};
      };
      f_.may_hide() ? builder_.if_else(fold_lanes(has_nan(sums), maximum), redo, keep) : keep();
    });
  }

  /// One feature, for where a NaN may have come from a column that some rows do not see.
  void mix_visible(const Register& first, const Register& count, const Registers& fades,
                   const Register& feature) {
    Registers sums;
    for (int v = 0; v < vectors_; ++v)
      sums.push_back(running::faded(builder_.load(place(sums_, feature, 0, v), lanes_), fades[v]));
    sums = builder_.loop(number(0), count, 1, sums, [&](const Register& within, Registers so_far) {
      const Register element = element_of(f_.mixed, first + within, feature);
      for (int v = 0; v < vectors_; ++v) {
        so_far[v] = running::add_weighted(
            so_far[v], builder_.load(place(scores_[0], within, 0, v), lanes_), element);
      }
      return so_far;
    });
    for (int v = 0; v < vectors_; ++v) builder_.store(place(sums_, feature, 0, v), sums[v]);
  }

  void write(const Registers& state) {
    if (!f_.sizes.is_gradient()) {
      builder_.for_each(number(0), number(f_.mixed.width), 1, [&](const Register& feature) {
        for (int v = 0; v < vectors_; ++v) {
          const Pointer at = place(sums_, feature, 0, v);
          builder_.store(at, builder_.load(at, lanes_) * f_.normalizer(state[vectors_ + v]));
        }
      });
    }
    for_each_square(sums_, f_.mixed.width,
                    [&](const std::vector<Point>& points, const Pointer& first) {
                      Registers square;
                      for (int i = 0; i < lanes_; ++i)
                        square.push_back(builder_.load(place(first, number(0), i, 0), lanes_));
                      square = transpose(square);
                      // From the last, so that a lane beyond the last row is overwritten by that
                      // row's own.
                      for (int i = lanes_; i-- > 0;) f_.store(points[i], square[i]);
                    });
  }

  const AttentionForm& f_;
  CpuBuilder builder_;
  int lanes_, vectors_;

  // Of the task that is being written.
  Register batch_, first_row_;
  std::vector<AttentionForm::Row> rows_;
  std::vector<Pointer> operands_, scores_;  // by product
  Pointer sums_{};
};

}  // namespace

Routine cpu_attention(const Request& request) {
  constexpr int64_t most_rows_by_parts = 12;
  const AttentionForm form(request);
  Routine routine;
  const auto in_tiles = [&] {
    if (form.mixtures() < 2) {
      routine.launches.push_back(RowTiles(request.target, form).generate());
    } else {
      for (const int only : {0, 1})
        routine.launches.push_back(
            RowTiles(request.target, AttentionForm(request, only)).generate());
    }
    routine.requirements.push_back(
        {max(form.columns, INT32_MAX) - INT32_MAX, "a sequence of {} is too long", {form.columns}});
  };
  if (form.sizes.gives != Attention::Result::output || form.has_companion()) {
    in_tiles();
  } else {
    add_by_size(
        routine, form.rows, most_rows_by_parts,
        [&] { attend_by_parts(request.target, form, most_rows_by_parts, routine); }, in_tiles);
  }
  return routine;
}

}  // namespace turnout::kernels
