// A task is a tile of rows, one in each lane. A softmax then needs nothing from other lanes, and
// the columns' vectors are read where they lie, one broadcast element at a time.

#include <algorithm>

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/dot_products.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/query_gradient.h"
#include "kernels/cpu/schedules.h"
#include "kernels/cpu/staged_tiles.h"

namespace turnout::kernels {
namespace {

constexpr int block_columns = 96;  // whose scores are in cache together

/// Two bf16 as one word, from the high halves of `first` and `second`.
Register paired(const Register& first, const Register& second) {
  const Register low = bitcast(first, DType::u32) >> 16;
  return bitcast(low | (bitcast(second, DType::u32) & like(low, 0xffff0000)), DType::f32);
}

class RowTiles {
 public:
  RowTiles(const Target& target, const AttentionForm& form)
      : f_(form),
        builder_(target),
        lanes_(builder_.native_lanes(DType::f32)),
        vectors_(static_cast<int>(std::clamp<int64_t>(((form.rows.bounds().high - 1) / lanes_) + 1,
                                                      1, target.limits.vector_registers / 8))),
        dot_(find_dot_product(target, form.sizes.dtype, form.sizes.dtype)),
        tiles_(dot_ ? find_tile_product(target, form.sizes.dtype, form.sizes.dtype) : nullptr) {}

  Launch generate() {
    return with_tasks(ceil_divide(f_.rows, tile_rows()), [&](const Register& tile) {
      first_row_ = tile * tile_rows();
      emit_tasks();
    });
  }

  /// The gradients of the keys and the values, and the shares of that of the queries. A task takes
  /// tiles from all along the keys, so that a causal mask leaves each as much work.
  Launch generate(QueryGradient& of_queries) {
    of_queries_ = &of_queries;
    const int rows = tile_rows();
    return with_tasks(of_queries.parts(), [&](const Register& part) {
      of_queries.begin_task(builder_, batch_, part);
      const Register parts = number(of_queries.parts());
      const Register turns =
          divide_natural(number(ceil_divide(f_.rows, rows) + of_queries.parts() - 1) - part, parts);
      builder_.for_each(number(0), turns, 1, [&](const Register& turn) {
        first_row_ = (turn * parts + part) * rows;
        of_queries.begin_tile(first_row_, minimum(number(f_.rows) - first_row_, number(rows)));
        emit_tasks();
      });
    });
  }

  int tile_rows() const { return vectors_ * lanes_; }

 private:
  Launch with_tasks(const Size& of_each_batch, const std::function<void(const Register&)>& emit) {
    const std::vector<Axis> axes = {{"batch", f_.batches}, {"tile", of_each_batch}};
    return builder_.finish(element_count(extents_of(axes)),
                           attention_operations(f_.sizes, f_.mixtures()),
                           [&](const Register& task) {
                             const Variables at = Point{}.at(axes, task).variables;
                             batch_ = at.at("batch");
                             if (!tiles_) return emit(at.at("tile"));
                             Tiles(builder_, *tiles_).with_registers([&] { emit(at.at("tile")); });
                           });
  }

  /// A last tile that needs fewer vectors has code of its own.
  void emit_tasks() {
    const Size rest = modulo(f_.rows, tile_rows());
    const auto with_vectors = [&](int64_t count) {
      return [this, count] {
        vectors_ = static_cast<int>(count);
        return builder_.in_this_scope([&] {
          emit_task();
          return Registers{};
        });
      };
    };
    if (!rest.is_constant() || rest == 0 || rest.value() > tile_rows() - lanes_) return emit_task();
    const Register is_whole = first_row_ < number(f_.rows - rest);
    builder_.if_else(is_whole, with_vectors(vectors_),
                     with_vectors(ceil_divide(rest, lanes_).value()));
  }

  /// The columns, or the features, that registers hold at once.
  int tile_height() const { return 8 * vectors_ < builder_.vector_registers() ? 8 : 6; }
  Register number(const Size& size) { return builder_.size(size); }
  Register filled(double value) { return splat(builder_.real(DType::f32, value), lanes_); }

  /// Lines of one value for each row of the tile.
  Pointer allocate(int64_t lines) {
    return builder_.allocate_on_stack(DType::f32, (lines + lanes_ + tile_height()) * tile_rows());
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

  /// Null unless two features of the columns' vectors are one word in memory.
  const DotProduct* dot_for(const AttentionForm::Product& product) const {
    const Term* load = product.of_column.element.plain_load();
    const bool lie_in_pairs = load && load->dtype == DType::bf16 &&
                              product.of_column.width % 2 == 0 &&
                              load->size.stride(name_of(f_.feature)) == Size(1);
    return lie_in_pairs ? dot_ : nullptr;
  }
  /// The weights of a softmax lose nothing that matters by being rounded. Those of a gradient
  /// cancel.
  bool mixes_pairs() const { return dot_ && f_.mixes() && !f_.sizes.is_gradient(); }

  /// Line i of `to` gets lines 2i and 2i + 1 of `from`, rounded, and 0 from `count` on.
  void pair_lines(const Pointer& from, const Register& count, const Pointer& to) {
    builder_.for_each(number(0), count, 2, [&](const Register& line) {
      for (int v = 0; v < vectors_; ++v) {
        const auto rounded = [&](int below) {
          const Register bits =
              builder_.load({place(from, line, below, v).address, DType::u32}, lanes_);
          return bitcast(bits + 0x8000, DType::f32);
        };
        const Register first = rounded(0);
        builder_.store(place(to, line >> 1, 0, v),
                       paired(first, select(line + 1 < count, rounded(1), filled(0))));
      }
    });
  }

  /// Whether the lanes would have to gather the bias.
  bool turns_bias() const {
    const Formula& formula = f_.added().formula;
    return std::ranges::any_of(formula.terms, [&](const Term& term) {
      return term.size.depends_on(name_of(f_.row)) && term.size.depends_on(name_of(f_.column)) &&
             !formula.is_contiguous(term.size, name_of(f_.row));
    });
  }

  void stage_bias(const Register& first, const Register& count) {
    builder_.for_each(number(0), number(tile_rows()), lanes_, [&](const Register& within) {
      builder_.for_each(number(0), count, lanes_, [&](const Register& column) {
        Registers square;
        for (int i = 0; i < lanes_; ++i) {
          const Point row =
              f_.at_row(batch_, minimum(first_row_ + within + i, number(f_.rows - 1)));
          const Point columns =
              along(f_.at_column(row, first + column), f_.column, lanes_, first + count);
          square.push_back(convert(value_at(builder_, f_.added(), columns), DType::f32));
        }
        square = transpose(square);
        for (int i = 0; i < lanes_; ++i)
          builder_.store(builder_.offset(place(biases_, column, i, 0), within), square[i]);
      });
    });
  }

  int64_t pitch_of_pairs() const {
    return round_up(f_.mixed.width + tile_height(), lanes_).value();
  }

  /// The mixed vectors, with each two columns side by side.
  void stage_pairs(const Register& first, const Register& count) {
    const int64_t width = f_.mixed.width;
    builder_.for_each(number(0), count, 2, [&](const Register& column) {
      builder_.for_each(number(0), number(width), lanes_, [&](const Register& feature) {
        const auto read = [&](const Register& at) {
          const Point point =
              f_.at_feature(f_.at_column(f_.at_row(batch_, first_row_), first + at), feature);
          return splat(
              value_at(builder_, f_.mixed.element,
                       along(point, f_.feature, lanes_,
                             width % lanes_ == 0 ? std::nullopt : std::optional(number(width)))),
              lanes_);
        };
        const Register second =
            select(column + 1 < count, read(minimum(column + 1, count - 1)), filled(0));
        builder_.store(
            builder_.offset(mixed_pairs_, (column >> 1) * number(pitch_of_pairs()) + feature),
            paired(read(column), second));
      });
    });
  }

  /// Whether converting or finding an element takes work, which is then done once for a block.
  bool is_staged(const AttentionForm::Vectors& vectors) const {
    const Term* load = vectors.element.plain_load();
    return f_.is_paged() || !load || load->dtype != DType::f32;
  }
  int64_t staged_pitch() const {
    return round_up(std::max(f_.sizes.width, f_.sizes.value_width), lanes_).value();
  }

  void stage(const AttentionForm::Vectors& vectors, const Register& first, const Register& count) {
    if (!is_staged(vectors)) return;
    builder_.for_each(number(0), count, 1, [&](const Register& within) {
      const Point column = f_.at_column(f_.at_row(batch_, first_row_), first + within);
      for (int feature = 0; feature < vectors.width; feature += lanes_) {
        const Point point =
            along(f_.at_feature(column, number(feature)), f_.feature, lanes_,
                  feature + lanes_ <= vectors.width ? std::nullopt
                                                    : std::optional(number(vectors.width)));
        builder_.store(builder_.offset(staged_, within * number(staged_pitch()) + feature),
                       splat(value_at(builder_, vectors.element, point), lanes_));
      }
    });
  }

  void emit_task() {
    rows_.clear();
    operands_.clear();
    scores_.clear();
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
      if (dot_for(product))
        pair_lines(operands_.back(), number(product.of_row.width), operands_.back());
      scores_.push_back(allocate(block_columns));
    }
    if (turns_bias()) biases_ = allocate(block_columns);
    if (mixes_pairs()) {
      weight_pairs_ = allocate(block_columns / 2);
      mixed_pairs_ = builder_.allocate_on_stack(DType::f32, block_columns / 2 * pitch_of_pairs());
    }
    staged_ = builder_.allocate_on_stack(DType::f32, block_columns * staged_pitch());
    if (tiles_) mixture_ = allocate(f_.mixed.width);
    sums_.clear();
    for (int result = 0; result < f_.mixtures(); ++result) {
      const int64_t width = f_.mixed_for(result).width;
      clear(sums_.emplace_back(allocate(width)), width + tile_height());
    }

    const AttentionForm::Range seen =
        f_.seen_by_any(batch_, first_row_, minimum(first_row_ + tile_rows(), number(f_.rows)) - 1);
    Registers state(vectors_, filled(-INFINITY));  // the largest logits, then the totals
    state.insert(state.end(), vectors_, filled(0));
    state = builder_.loop(seen.begin, seen.end, block_columns, state,
                          [&](const Register& first, const Registers& so_far) {
                            return emit_block(
                                first, minimum(seen.end - first, number(block_columns)), so_far);
                          });
    for (int result = 0; result < f_.mixtures(); ++result) write(result, state);
    const auto lanes_in_use = [&](const Register& x) { return f_.rows == 1 ? extract(x, 0) : x; };
    for (int v = 0; v < vectors_; ++v)
      f_.store_logsumexp(rows_[v].point, lanes_in_use(state[v]), lanes_in_use(state[vectors_ + v]));
  }

  Registers emit_block(const Register& first, const Register& count, const Registers& state) {
    for (std::size_t i = 0; i < f_.products.size(); ++i) multiply(i, first, count);
    if (turns_bias()) stage_bias(first, count);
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
    for (int result = 0; result < f_.mixtures(); ++result) mix(result, first, count, fades);
    if (of_queries_) of_queries_->add(scores_[0], tile_rows(), first, count);
    return next;
  }

  /// For each of `tile_height()` lines, the sum over `count` steps of `lines` times `element`.
  Registers sum_products(const Pointer& lines, const Register& count, int unrolled,
                         const DotProduct* dot,
                         const std::function<Register(int line, const Register& step)>& element) {
    builder_.free_vector_registers();
    return builder_.loop(
        number(0), count, unrolled, Registers(tile_height() * vectors_, filled(0)),
        [&](const Register& step, Registers sums) {
          for (int extra = 0; extra < unrolled; ++extra) {
            Registers factors;
            for (int v = 0; v < vectors_; ++v)
              factors.push_back(builder_.load(place(lines, step, extra, v), lanes_));
            for (int line = 0; line < tile_height(); ++line) {
              const Register other = element(line, step + extra);
              for (int v = 0; v < vectors_; ++v) {
                Register& sum = sums[(line * vectors_) + v];
                sum =
                    dot ? dot->add(builder_, sum, other, factors[v]) : fma(other, factors[v], sum);
              }
            }
          }
          return sums;
        });
  }

  Register element_of(const AttentionForm::Vectors& vectors, const Register& first,
                      const Register& within, const Register& feature, bool may_be_staged = true) {
    if (may_be_staged && is_staged(vectors)) {
      return builder_.load(
          builder_.offset(builder_.offset(staged_, within * number(staged_pitch())), feature));
    }
    return value_at(
        builder_, vectors.element,
        f_.at_feature(f_.at_column(f_.at_row(batch_, first_row_), first + within), feature));
  }

  Pointer pair_at(const AttentionForm::Vectors& vectors, const Register& column,
                  const Register& feature) {
    const Term& load = *vectors.element.plain_load();
    const Point point = f_.at_feature(f_.at_column(f_.at_row(batch_, first_row_), column), feature);
    const Pointer first = builder_.offset(builder_.buffer(load.slot, DType::u16),
                                          builder_.size(load.size, point.variables));
    return {first.address, DType::f32};
  }

  void multiply(std::size_t product, const Register& first, const Register& count) {
    const AttentionForm::Vectors& vectors = f_.products[product].of_column;
    const DotProduct* dot = dot_for(f_.products[product]);
    const int64_t steps = dot ? vectors.width / 2 : vectors.width;
    if (dot && tiles_) {
      const StagedTiles tiles(builder_, *tiles_, vectors_, block_columns, steps);
      tiles.copy_rows(count, steps, [&](const Register& within) {
        return pair_at(vectors, first + within, number(0));
      });
      return tiles.multiply(count, operands_[product], number(steps), scores_[product]);
    }
    if (!dot) stage(vectors, first, count);
    builder_.for_each(number(0), count, tile_height(), [&](const Register& within) {
      const Registers sums =
          sum_products(operands_[product], number(steps), steps % 2 == 0 ? 2 : 1, dot,
                       [&](int line, const Register& step) {
                         const Register own = minimum(within + line, count - 1);
                         return dot ? builder_.load(pair_at(vectors, first + own, step * 2))
                                    : element_of(vectors, first, own, step);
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
        AttentionForm::Row row = rows_[v];
        if (turns_bias()) row.bias = builder_.load(place(biases_, within, 0, v), lanes_);
        const Registers values = f_.scores(row, f_.at_column(row.point, column), sums,
                                           row.visible.holds(convert(column, DType::i32)), 1, {});
        for (std::size_t i = 0; i < values.size(); ++i)
          builder_.store(place(scores_[i], within, 0, v), values[i]);
        so_far[v] = running::larger(so_far[v], values[0]);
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

  void mix(int result, const Register& first, const Register& count, const Registers& fades) {
    const AttentionForm::Vectors& mixed = f_.mixed_for(result);
    if (mixes_pairs()) {
      pair_lines(scores_[result], count, weight_pairs_);
      stage_pairs(first, count);
    } else {
      stage(mixed, first, count);
    }
    const bool in_tiles = tiles_ && mixes_pairs();
    const Register pairs = (count + 1) >> 1;
    if (in_tiles) {
      const StagedTiles tiles(builder_, *tiles_, vectors_, mixed.width, block_columns / 2);
      tiles.copy_columns(mixed_pairs_, pitch_of_pairs(), pairs, mixed.width);
      tiles.multiply(number(mixed.width), weight_pairs_, pairs, mixture_);
    }
    builder_.for_each(number(0), number(mixed.width), tile_height(), [&](const Register& feature) {
      const auto element = [&](int line, const Register& within) {
        const Register own = minimum(feature + line, number(mixed.width - 1));
        return mixes_pairs() ? builder_.load(builder_.offset(builder_.offset(mixed_pairs_, own),
                                                             within * number(pitch_of_pairs())))
                             : element_of(mixed, first, within, own);
      };
      Registers sums;
      if (!in_tiles) {
        sums = mixes_pairs() ? sum_products(weight_pairs_, pairs, 1, dot_, element)
                             : sum_products(scores_[result], count, 1, nullptr, element);
      }
      for (int i = 0; in_tiles && i < tile_height() * vectors_; ++i)
        sums.push_back(builder_.load(place(mixture_, feature, i / vectors_, i % vectors_), lanes_));
      const auto at = [&](int i) {
        return place(sums_[result], feature, i / vectors_, i % vectors_);
      };
      for (int i = 0; i < std::ssize(sums); ++i)
        sums[i] = fma(builder_.load(at(i), lanes_), fades[i % vectors_], sums[i]);
      const auto keep = [&] {
        for (int i = 0; i < std::ssize(sums); ++i) builder_.store(at(i), sums[i]);
        return Registers{};
      };
      const auto redo = [&] {
        builder_.for_each(
            feature, minimum(feature + tile_height(), number(mixed.width)), 1,
            [&](const Register& one) { mix_visible(result, first, count, fades, one); });
        return Registers{};
      };
      f_.may_hide() ? builder_.if_else(fold_lanes(has_nan(sums), maximum), redo, keep) : keep();
    });
  }

  /// One feature, for where a NaN may have come from a column that some rows do not see.
  void mix_visible(int result, const Register& first, const Register& count, const Registers& fades,
                   const Register& feature) {
    const AttentionForm::Vectors& mixed = f_.mixed_for(result);
    Registers sums;
    for (int v = 0; v < vectors_; ++v)
      sums.push_back(
          running::faded(builder_.load(place(sums_[result], feature, 0, v), lanes_), fades[v]));
    sums = builder_.loop(number(0), count, 1, sums, [&](const Register& within, Registers so_far) {
      const Register element = element_of(mixed, first, within, feature, !mixes_pairs());
      for (int v = 0; v < vectors_; ++v) {
        so_far[v] = running::add_weighted(
            so_far[v], builder_.load(place(scores_[result], within, 0, v), lanes_), element);
      }
      return so_far;
    });
    for (int v = 0; v < vectors_; ++v) builder_.store(place(sums_[result], feature, 0, v), sums[v]);
  }

  void write(int result, const Registers& state) {
    const AttentionForm::Vectors& mixed = f_.mixed_for(result);
    if (!f_.sizes.is_gradient()) {
      builder_.for_each(number(0), number(mixed.width), 1, [&](const Register& feature) {
        for (int v = 0; v < vectors_; ++v) {
          const Pointer at = place(sums_[result], feature, 0, v);
          builder_.store(at, builder_.load(at, lanes_) * f_.normalizer(state[vectors_ + v]));
        }
      });
    }
    for_each_square(sums_[result], mixed.width,
                    [&](const std::vector<Point>& points, const Pointer& first) {
                      Registers square;
                      for (int i = 0; i < lanes_; ++i)
                        square.push_back(builder_.load(place(first, number(0), i, 0), lanes_));
                      square = transpose(square);
                      // From the last, so that a lane beyond the last row is overwritten by that
                      // row's own.
                      for (int i = lanes_; i-- > 0;) f_.store(points[i], square[i], result);
                    });
  }

  const AttentionForm& f_;
  CpuBuilder builder_;
  int lanes_, vectors_;
  const DotProduct* dot_;
  const TileInstruction* tiles_;  // which takes the place of `dot_`
  QueryGradient* of_queries_ = nullptr;

  // Of the task that is being written.
  Register batch_, first_row_;
  std::vector<AttentionForm::Row> rows_;
  std::vector<Pointer> operands_, scores_;  // by product
  std::vector<Pointer> sums_;               // by result
  Pointer staged_{}, biases_{}, weight_pairs_{}, mixed_pairs_{}, mixture_{};
};

}  // namespace

Routine cpu_attention(const Request& request) {
  constexpr int64_t most_rows_by_parts = 12;
  const AttentionForm form(request);
  Routine routine;
  const auto in_tiles = [&] {
    RowTiles tiles(request.target, form);
    if (request.body.outputs().size() <= AttentionForm::query_output) {
      routine.launches.push_back(tiles.generate());
    } else {
      QueryGradient of_queries(form, tiles.tile_rows());
      routine.launches.push_back(tiles.generate(of_queries));
      routine.scratch_bytes = of_queries.scratch_bytes();
      const AttentionForm joined(request, AttentionForm::query_output);
      const Size part = index_variable("part", of_queries.parts());
      add_cpu_loops(request,
                    joined.sum_parts({name_of(part), of_queries.parts(), true},
                                     of_queries.address(joined, part)),
                    routine);
    }
    routine.requirements.push_back(
        {max(form.columns, INT32_MAX) - INT32_MAX, "a sequence of {} is too long", {form.columns}});
  };
  if (form.sizes.gives != Attention::Result::output || form.has_companion()) {
    in_tiles();
  } else {
    add_by_size(
        routine, form.rows, most_rows_by_parts,
        [&] { attend_by_parts(request, form, most_rows_by_parts, routine); }, in_tiles);
  }
  return routine;
}

}  // namespace turnout::kernels
