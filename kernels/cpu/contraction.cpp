// A task is a block of rows by one panel of columns. It walks the depth in slabs, and multiplies
// each slab of the panel with every tile of rows while the slab is in cache. The left operand is
// read where it lies, one broadcast element at a time, so a convolution needs no unfolded copy.
#include "kernels/contraction.h"

#include <array>

#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

constexpr int64_t slab_bytes = 32 << 10;
constexpr int unrolled_steps = 4;
constexpr int short_tile = 2;  // rows of the tile that takes what is left over

/// None of these changes the order of a sum, so results do not depend on which one is used.
struct TileShape {
  int64_t most_block_rows;
  int most_tile_rows;
  bool turned;  // whether the threads share out the smaller operand
};

constexpr std::array<TileShape, cpu_tile_shapes> tile_choices = {
    {{192, 8, false}, {192, 8, true}, {48, 8, false}, {384, 8, false}, {192, 4, false}}};

class CpuContraction {
 public:
  explicit CpuContraction(const Request& request)
      : c_(request),
        shape_(tile_choices.at(request.tile)),
        builder_(request.target),
        sum_type_(compute_type(c_.dtype)),
        lanes_(builder_.native_lanes(sum_type_)),
        packs_(request.layouts[1].panel == 0),
        panel_(panel_width(request.target, {c_.dtype, {c_.columns}})),
        vectors_(static_cast<int>(panel_ / lanes_)),
        panels_(ceil_divide(c_.columns, panel_)),
        together_(panel_interleave(c_.right_dtype)) {
    if (together_ > 1 && (!c_.depth.divisible_by(together_) ||
                          (c_.depth != 0 && c_.left_address.stride(name_of(c_.step)) != Size(1)))) {
      fail(ErrorCode::invalid_file,
           "cpu_contraction takes 8-bit integers with an even depth and a contiguous left operand");
    }
    if (packs_ ? c_.taps != 1 || together_ > 1
               : request.layouts[1].panel != panel_ || is_quantized(c_.right_dtype)) {
      fail(ErrorCode::invalid_file, "cpu_contraction takes this right operand in another layout");
    }
    // Beside the sums, a tile holds a row of the panel and one broadcast element. Each of its rows
    // also takes a general register.
    const Limits& limits = request.target.limits;
    tile_rows_ =
        std::min((limits.vector_registers - vectors_ - 1) / vectors_, shape_.most_tile_rows) / 2 *
        2;

    const Size wanted = ceil_divide(2 * limits.units, max(c_.batches * panels_, 1));
    const Size blocks = max(ceil_divide(c_.rows, shape_.most_block_rows), wanted);
    block_rows_ = max(round_up(ceil_divide(c_.rows, max(blocks, 1)), tile_rows_), tile_rows_);

    if (together_ > 1)
      tile_rows_ = std::min(tile_rows_, (limits.vector_registers - vectors_ - 2) / vectors_ / 2 *
                                            2);  // and a product
    slab_steps_ = slab_bytes / (panel_ * byte_width(packs_ ? sum_type_ : c_.right_dtype)) /
                  (unrolled_steps * together_) * (unrolled_steps * together_);
    if (c_.depth.is_constant() && c_.depth != 0) {
      slab_taps_ = std::max<int64_t>(slab_steps_ / c_.depth.value(), 1);
      slab_steps_ = round_up(ceil_divide(c_.depth, ceil_divide(c_.depth, slab_steps_)),
                             unrolled_steps * together_)
                        .value();
    }
    if (packs_) slab_steps_ = round_up(slab_steps_, lanes_).value();
  }

  Routine generate() {
    // Whichever operand is larger is the one that each thread reads only a part of.
    const Axis blocks{"block", ceil_divide(c_.rows, block_rows_)};
    const Axis panels{"panel", panels_};
    const bool wide =
        (typical_value(c_.columns * c_.taps) > typical_value(c_.rows)) != shape_.turned;
    const std::vector<Axis> axes = {
        {"batch", c_.batches}, wide ? panels : blocks, wide ? blocks : panels};
    const Launch launch =
        builder_.finish(element_count(extents_of(axes)), c_.operations() + c_.epilogue.operations,
                        [&](const Register& task) { emit_task(Point{}.at(axes, task).variables); });
    return {.launches = {launch}, .checks = c_.epilogue.checks};
  }

 private:
  /// The part of the reduction that stays in cache while the tiles pass over it.
  struct Slab {
    Register first_tap, end_tap, first_step, steps;
    Register is_first;
  };

  Register number(const Size& size) { return builder_.size(size); }

  void emit_task(const Variables& task) {
    batch_ = task.at("batch");
    first_column_ = task.at("panel") * number(panel_);
    first_row_ = task.at("block") * number(block_rows_);
    end_row_ = minimum(first_row_ + number(block_rows_), number(c_.rows));
    if (packs_) {
      weights_ = builder_.allocate_on_stack(sum_type_, slab_steps_ * panel_);
    } else {
      weights_ = builder_.offset(
          builder_.buffer(1, storage_type(c_.right_dtype)),
          (task.at("panel") * number(c_.batches) + batch_) * number(c_.taps * c_.depth * panel_));
    }
    sums_ =
        builder_.allocate_on_stack(sum_type_, (shape_.most_block_rows + 2 * tile_rows_) * panel_);
    if (!c_.left_guards.empty()) make_zeros();

    const std::vector<Axis> slabs = {{"taps", ceil_divide(c_.taps, slab_taps_)},
                                     {"steps", max(ceil_divide(c_.depth, slab_steps_), 1)}};
    const Register count = number(element_count(extents_of(slabs)));
    builder_.for_each(number(0), count, 1, [&](const Register& i) {
      const Variables at = Point{}.at(slabs, i).variables;
      Slab slab{.first_tap = at.at("taps") * number(slab_taps_),
                .first_step = at.at("steps") * number(slab_steps_),
                .is_first = equal(i, 0)};
      slab.end_tap = minimum(slab.first_tap + number(slab_taps_), number(c_.taps));
      slab.steps = minimum(number(c_.depth) - slab.first_step, number(slab_steps_));
      if (packs_) pack(slab);
      builder_.for_each(first_row_, end_row_, tile_rows_, [&](const Register& row) {
        const Register end = minimum(row + number(tile_rows_), end_row_);
        emit_rows(slab, row, end);
        builder_.if_then(equal(i + 1, count), [&] {
          finish_panel(builder_, c_, batch_, row, end, first_column_, static_cast<int>(panel_),
                       sum_at(row, number(0)));
        });
      });
    });
  }

  void pack(const Slab& slab) {
    const Element right = Element::loaded(1, c_.right_dtype, c_.right_address);
    const auto point_at = [&](const Register& step, const Register& column) {
      return c_.point(batch_, first_row_, column).with(name_of(c_.step), slab.first_step + step);
    };
    const auto end_of = [&](const Size& extent, int64_t multiple) {
      return extent.divisible_by(multiple) ? std::nullopt : std::optional(number(extent));
    };
    builder_.for_each(
        number(0), slab.steps, c_.has_whole_columns() ? lanes_ : 1, [&](const Register& step) {
          builder_.for_each(number(0), number(panel_), lanes_, [&](const Register& within) {
            const Register column = first_column_ + within;
            Registers lines;
            if (c_.has_whole_columns()) {
              for (int i = 0; i < lanes_; ++i) {
                const Point point = point_at(step, minimum(column + i, number(c_.columns - 1)));
                lines.push_back(value_at(builder_, right,
                                         along(point, c_.step, lanes_, end_of(c_.depth, lanes_))));
              }
              lines = transpose(lines);
            } else {
              lines = {splat(value_at(builder_, right,
                                      along(point_at(step, column), c_.column, lanes_,
                                            end_of(c_.columns, panel_))),
                             lanes_)};
            }
            for (int i = 0; i < std::ssize(lines); ++i)
              builder_.store(builder_.offset(weights_, (step + i) * number(panel_) + within),
                             lines[i]);
          });
        });
  }

  /// What a row reads in place of the padding around an image.
  void make_zeros() {
    const int64_t count = round_up(slab_steps_, lanes_).value();
    zeros_ = builder_.allocate_on_stack(storage_type(c_.left_dtype), count);
    builder_.for_each(number(0), number(count), lanes_, [&](const Register& i) {
      builder_.store(builder_.offset(zeros_, i), splat(builder_.real(zeros_.element, 0), lanes_));
    });
  }

  void emit_rows(const Slab& slab, const Register& row, const Register& end) {
    const auto tall = [&] {
      emit_tile(slab, row, tile_rows_);
      return Registers{};
    };
    const auto several_short = [&] {
      builder_.for_each(row, end, short_tile,
                        [&](const Register& first) { emit_tile(slab, first, short_tile); });
      return Registers{};
    };
    const Size left_over = modulo(c_.rows, tile_rows_);
    if (provably_at_most(c_.rows, tile_rows_ - short_tile)) {
      several_short();
    } else if (left_over == 0 || left_over == tile_rows_ - 1) {
      tall();
    } else {
      builder_.if_else(number(tile_rows_ - short_tile) < end - row, tall, several_short);
    }
  }

  Pointer sum_at(const Register& row, const Register& column) {
    return builder_.offset(builder_.offset(sums_, (row - first_row_) * number(panel_)), column);
  }

  void emit_tile(const Slab& slab, const Register& first, int rows) {
    Registers sums(rows * vectors_, splat(builder_.real(sum_type_, 0), lanes_));
    const auto one_tap = [&](const Register& tap, const Registers& so_far) {
      return emit_tap(slab, tap, first, rows, so_far);
    };
    sums = slab_taps_ == 1 || c_.taps == 1
               ? one_tap(slab.first_tap, sums)
               : builder_.loop(slab.first_tap, slab.end_tap, 1, sums, one_tap);
    const auto place = [&](int i) {
      return builder_.offset(sum_at(first, number(0)), number(i * lanes_));
    };
    sums = builder_.if_else(
        slab.is_first, [&] { return sums; },
        [&] {
          Registers totals;
          for (int i = 0; i < std::ssize(sums); ++i)
            totals.push_back(sums[i] + builder_.load(place(i), lanes_));
          return totals;
        });
    for (int i = 0; i < std::ssize(sums); ++i) builder_.store(place(i), sums[i]);
  }

  /// Where one row of the left operand starts for this tap, and its stride.
  std::pair<Pointer, Register> left_row(const Slab& slab, const Register& tap,
                                        const Register& row) {
    const Point point = c_.point(batch_, row, row)
                            .with(name_of(c_.tap), tap)
                            .with(name_of(c_.step), slab.first_step);
    const Size stride = c_.left_address.stride(name_of(c_.step)).value_or(0);
    const Pointer start = builder_.offset(builder_.buffer(0, storage_type(c_.left_dtype)),
                                          builder_.size(c_.left_address, point.variables));
    const std::optional<Register> inside =
        Evaluator(builder_, c_.epilogue, point).holds(c_.left_guards);
    if (!inside) return {start, number(stride)};
    return {builder_.choose(*inside, start, zeros_),
            stride == 1 ? number(1) : select(*inside, number(stride), number(0))};
  }

  Register read_columns(const Pointer& pointer) {
    const Register stored = builder_.load(pointer, lanes_ * together_);
    return together_ > 1 ? convert(stored, DType::i16)
                         : from_storage(stored, packs_ ? sum_type_ : c_.right_dtype);
  }

  /// Of integers, two neighbours as one word.
  Register read_element(const Pointer& pointer) {
    return together_ > 1 ? builder_.load({pointer.address, DType::i32})
                         : from_storage(builder_.load(pointer), c_.dtype);
  }

  Registers emit_tap(const Slab& slab, const Register& tap, const Register& first, int rows,
                     const Registers& sums) {
    std::vector<std::pair<Pointer, Register>> left;
    for (int i = 0; i < rows; ++i) {
      // A row beyond the last repeats it, and its sums are never used.
      left.push_back(left_row(slab, tap, minimum(first + i, number(c_.rows - 1))));
    }
    const Pointer right =
        packs_ ? weights_
               : builder_.offset(weights_,
                                 (tap * number(c_.depth) + slab.first_step) * number(panel_));

    // The next slab comes from memory. Each tile asks for its share of it, a little on each step.
    const Register tiles =
        divide_natural(end_row_ - first_row_ + (tile_rows_ - 1), number(tile_rows_));
    const Register share = divide_natural(tiles + number(panel_ - 1), maximum(tiles, number(1)));
    const Register slab_steps = (slab.end_tap - slab.first_tap) * slab.steps;
    const Register tile = divide_natural(first - first_row_, number(tile_rows_));
    const Register start =
        (slab.first_tap * number(c_.depth) + slab.first_step + slab_steps) * number(panel_);
    const Pointer ahead = builder_.offset(
        weights_, start + (tile * slab_steps + (tap - slab.first_tap) * slab.steps) * share);

    const auto one_step = [&](const Register& step, int extra, Registers so_far) {
      const auto at = [&](const Pointer& base, const Register& stride, int more) {
        return builder_.offset(builder_.offset(base, step * stride), stride * extra + number(more));
      };
      Registers columns;
      for (int v = 0; v < vectors_; ++v)
        columns.push_back(read_columns(at(right, number(panel_), v * lanes_ * together_)));
      if (!packs_ && extra % (2 * together_) == 0)
        builder_.prefetch(builder_.offset(ahead, (step + extra) * share));
      for (int i = 0; i < rows; ++i) {
        const Register element = read_element(at(left[i].first, left[i].second, 0));
        for (int v = 0; v < vectors_; ++v) {
          Register& sum = so_far[(i * vectors_) + v];
          sum = together_ > 1 ? sum + builder_.multiply_pairs(element, columns[v])
                              : fma(element, columns[v], sum);
        }
      }
      return so_far;
    };
    const auto several_steps = [&](int count) {
      return [=, this](const Register& step, Registers so_far) {
        for (int extra = 0; extra < count; extra += together_)
          so_far = one_step(step, extra, std::move(so_far));
        return so_far;
      };
    };
    if (c_.depth.is_constant() && c_.depth.value() <= unrolled_steps) {
      return several_steps(static_cast<int>(c_.depth.value()))(number(0), sums);
    }
    const int unrolled =
        together_ * (c_.depth.divisible_by(unrolled_steps * together_) ? unrolled_steps : 1);
    return builder_.loop(number(0), slab.steps, unrolled, sums, several_steps(unrolled));
  }

  const Contraction c_;
  TileShape shape_;
  CpuBuilder builder_;
  DType sum_type_;
  int lanes_;
  bool packs_;  // whether each task packs the slabs of the right operand itself
  int64_t panel_;
  int vectors_;
  Size panels_;
  int together_;
  int tile_rows_;
  Size block_rows_;
  int64_t slab_steps_;
  int64_t slab_taps_ = 1;

  // Of the task that is being written.
  Register batch_, first_row_, end_row_, first_column_;
  Pointer weights_{}, sums_{}, zeros_{};
};

}  // namespace

int64_t panel_width(const Target& target, const TensorType& right) {
  const int64_t lanes = CpuBuilder(target).native_lanes(right.dtype);
  if (is_quantized(right.dtype)) return 2 * lanes;
  const int64_t most = target.limits.vector_registers / 8;
  if (!right.shape.back().is_constant()) return most * lanes;
  // The least padding wins, where a narrow tile counts as slower by its extra loads.
  const int64_t needed = ceil_divide(right.shape.back(), lanes).value();
  const auto cost = [&](int64_t vectors) {
    return ceil_divide(needed, vectors).value() * ((4 * vectors) + 1);
  };
  int64_t best = most;
  for (int64_t vectors = most - 1; vectors > 0; --vectors) {
    if (cost(vectors) < cost(best)) best = vectors;
  }
  return best * lanes;
}

Routine cpu_contraction(const Request& request) {
  const Contraction c(request);
  if (request.layouts[1].panel != 0 || c.taps != 1 || !is_float(c.right_dtype))
    return CpuContraction(request).generate();
  // For so few rows or columns, packing would take longer than multiplying.
  Routine routine{.checks = c.epilogue.checks};
  add_by_size(
      routine, c.columns == 1 ? 1 : c.rows, short_tile,
      [&] { add_cpu_loops(request.target, c.as_reduction(), routine); },
      [&] { routine.launches.push_back(CpuContraction(request).generate().launches[0]); });
  return routine;
}

}  // namespace turnout::kernels
