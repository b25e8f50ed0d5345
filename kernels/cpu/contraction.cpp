// A task is a block of rows by one panel of columns. It walks the depth in slabs, and multiplies
// each slab of the panel with every tile of rows while the slab is in cache. The left operand is
// read where it lies, one broadcast element at a time, so a convolution needs no unfolded copy.
#include "kernels/contraction.h"

#include <array>

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/blocks.h"
#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/dot_products.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

constexpr int64_t slab_bytes = 32 << 10;
constexpr int shortest_slab = 32;
constexpr int unrolled_steps = 4;
// In instructions for one row of a tile.
constexpr int64_t brief_tap = 32, brief_window = 160;
constexpr int64_t part_steps = 2048, most_parts = 64, small_result = int64_t{128} * 128;
constexpr int short_tile = 2;  // rows of the tile that takes what is left over

/// None of these changes the order of a sum, so results do not depend on which one is used.
struct TileShape {
  static constexpr std::string_view algorithm = "tiles";

  int64_t most_block_rows;
  int most_tile_rows;
  bool turned;  // whether the threads share out the smaller operand
  TURNOUT_FIELDS(most_block_rows, most_tile_rows, turned)
};

std::vector<TileShape> tile_shapes() {
  return {{192, 8, false}, {192, 8, true}, {48, 8, false}, {384, 8, false}, {192, 4, false}};
}

class CpuContraction {
 public:
  /// Without a `dot`, it multiplies in the type of the sums.
  CpuContraction(const Request& request, const DotProduct* dot, TileShape shape,
                 int left_buffer = 0)
      : c_(Contraction(request).with_taps_joined(request)),
        dot_(dot),
        request_(request),
        target_(request.target),
        shape_(shape),
        builder_(request.target),
        sum_type_(compute_type(c_.dtype)),
        lanes_(builder_.native_lanes(sum_type_)),
        packs_(request.layouts[1].panel == 0),
        panel_(panel_width(request.target, {c_.dtype, {c_.columns}})),
        vectors_(static_cast<int>(panel_ / lanes_)),
        panels_(ceil_divide(c_.columns, panel_)),
        together_(dot ? dot->steps() : 1),
        packed_type_(packs_ && !dot ? sum_type_ : c_.right_dtype),
        packs_left_(!dot && left_buffer == 0 && should_pack_left(c_)),
        left_buffer_(left_buffer) {
    if (dot && (!c_.depth.divisible_by(together_) ||
                (c_.depth != 0 && c_.left_address.stride(name_of(c_.step)) != Size(1)))) {
      fail(ErrorCode::invalid_file,
           "dot products take a contiguous left operand, with a multiple of {} steps", together_);
    }
    const OperandLayout& right = request.layouts[1];
    if (packs_ ? c_.taps != 1 || (dot && byte_width(dot->left) != byte_width(dot->right))
               : right.panel != panel_ || right.together != together_ ||
                     is_quantized(c_.right_dtype)) {
      fail(ErrorCode::invalid_file, "cpu_contraction takes this right operand in another layout");
    }
    // Beside the sums, a tile holds a row of the panel and one broadcast element. Each of its rows
    // also takes a general register.
    const Limits& limits = request.target.limits;
    const int free_registers =
        limits.vector_registers - vectors_ - 1 - (dot ? dot->temporaries : 0);
    tile_rows_ = std::min(free_registers / vectors_, shape_.most_tile_rows) / 2 * 2;

    // A small result has too few tiles to share out.
    if (c_.taps == 1 && left_buffer == 0 && is_float(c_.dtype) &&
        typical_value(c_.depth) >= 4 * part_steps &&
        typical_value(c_.batches * c_.rows * c_.columns) <= small_result)
      parts_ = max(min(floor_divide(c_.depth, part_steps), most_parts), 1);
    const Size wanted = ceil_divide(2 * limits.units, max(parts_ * c_.batches * panels_, 1));
    const Size blocks = max(ceil_divide(c_.rows, shape_.most_block_rows), wanted);
    block_rows_ = max(round_up(ceil_divide(c_.rows, max(blocks, 1)), tile_rows_), tile_rows_);

    slab_steps_ = slab_bytes / (panel_ * byte_width(packed_type_)) / (unrolled_steps * together_) *
                  (unrolled_steps * together_);
    if (packs_left_) slab_steps_ = std::min<int64_t>(slab_steps_, 128);
    // The weights of a block often share their sign, so that a running sum grows and its roundings
    // with it. Two slabs halve that, and only a short depth has fewer anyway.
    if (is_quantized(c_.right_dtype)) {
      const int64_t half = std::max<int64_t>(c_.depth.bounds().low / 2, shortest_slab);
      slab_steps_ = std::min(slab_steps_, round_up(half, lanes_).value());
    }
    if (c_.depth.is_constant() && c_.depth != 0) {
      slab_taps_ = std::max<int64_t>(slab_steps_ / c_.depth.value(), 1);
      if (c_.taps.is_constant() && c_.taps != 0)
        slab_taps_ = ceil_divide(c_.taps, ceil_divide(c_.taps, slab_taps_)).value();
      slab_steps_ = round_up(ceil_divide(c_.depth, ceil_divide(c_.depth, slab_steps_)),
                             unrolled_steps * together_)
                        .value();
    }
    if (packs_) slab_steps_ = round_up(slab_steps_, lanes_ * together_).value();
  }

  void add_to(Routine& routine) {
    if (packs_left_ && parts_ == 1 && typical_value(panels_) > 2) {
      c_.left_address = pack_whole_left(target_, c_, routine);
      c_.left_dtype = sum_type_;
      left_buffer_ = Argument::scratch;
      packs_left_ = false;
    }
    // Whichever operand is larger is the one that each thread reads only a part of.
    const Axis blocks{"block", ceil_divide(c_.rows, block_rows_)};
    const Axis panels{"panel", panels_};
    const bool wide =
        (typical_value(c_.columns * c_.taps) > typical_value(c_.rows)) != shape_.turned;
    const std::vector<Axis> axes = {
        {"part", parts_}, {"batch", c_.batches}, wide ? panels : blocks, wide ? blocks : panels};
    const Launch launch =
        builder_.finish(element_count(extents_of(axes)), c_.operations() + c_.epilogue.operations,
                        [&](const Register& task) { emit_task(Point{}.at(axes, task).variables); });
    routine.launches.push_back(launch);
    if (parts_ == 1) return;
    routine.scratch_bytes = parts_ * c_.batches * c_.rows * c_.columns * byte_width(sum_type_);
    add_cpu_loops(request_, c_.finish_from_scratch(parts_), routine);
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
      weights_ = builder_.allocate_on_stack(storage_type(packed_type_), slab_steps_ * panel_);
    } else {
      weights_ = builder_.offset(
          builder_.buffer(1, storage_type(c_.right_dtype)),
          (task.at("panel") * number(c_.batches) + batch_) * number(c_.taps * c_.depth * panel_));
    }
    sums_ =
        builder_.allocate_on_stack(sum_type_, (shape_.most_block_rows + 2 * tile_rows_) * panel_);
    if (!c_.left_guards.empty()) make_zeros();
    if (packs_left_)
      left_copy_ = builder_.allocate_on_stack(
          sum_type_, (shape_.most_block_rows + tile_rows_ + 2 * lanes_) * left_pitch());

    const std::vector<Axis> slabs = {{"taps", ceil_divide(c_.taps, slab_taps_)},
                                     {"steps", max(ceil_divide(c_.depth, slab_steps_), 1)}};
    const Register count = number(element_count(extents_of(slabs)));
    const Register& part = task.at("part");
    const Register first_slab =
        parts_ == 1 ? number(0) : divide_natural(part * count, number(parts_));
    const Register end_slab =
        parts_ == 1 ? count : divide_natural((part + 1) * count, number(parts_));
    builder_.for_each(first_slab, end_slab, 1, [&](const Register& i) {
      const Variables at = Point{}.at(slabs, i).variables;
      Slab slab{.first_tap = at.at("taps") * number(slab_taps_),
                .first_step = at.at("steps") * number(slab_steps_),
                .is_first = equal(i, first_slab)};
      slab.end_tap = minimum(slab.first_tap + number(slab_taps_), number(c_.taps));
      slab.steps = minimum(number(c_.depth) - slab.first_step, number(slab_steps_));
      pack(slab);
      const Register is_last = equal(i + 1, end_slab);
      builder_.for_each(first_row_, end_row_, tile_rows_, [&](const Register& row) {
        const Register end = minimum(row + number(tile_rows_), end_row_);
        if (packs_ || packs_left_) prefetch_slab(slab, row);
        if (parts_ == 1)
          builder_.if_then(is_last, [&] {
            prefetch_patches(builder_, c_.epilogue, c_.point(batch_, row, first_column_),
                             {c_.row, row + number(tile_rows_), end - row}, block().columns);
          });
        emit_rows(slab, row, end);
        builder_.if_then(is_last, [&] { finish_rows(part, row, end); });
      });
    });
  }

  Block block() {
    return {
        batch_,
        {c_.row, first_row_, end_row_ - first_row_},
        {c_.column, first_column_, minimum(number(c_.columns) - first_column_, number(panel_))}};
  }

  void pack(const Slab& slab) {
    const Span steps{c_.step, slab.first_step, slab.steps};
    if (packs_) pack_right(builder_, c_, block(), steps, panel_, weights_);
    if (packs_left_) pack_left(builder_, c_, block(), steps, left_pitch(), left_copy_);
  }

  /// An odd number keeps the groups of rows in different sets of the cache.
  int64_t left_pitch() const { return slab_steps_ + 1; }

  /// Each tile asks for its share of what the next slab will pack.
  void prefetch_slab(const Slab& slab, const Register& row) {
    const Register first = slab.first_step + slab.steps;
    const Span next{c_.step, first, minimum(number(c_.depth) - first, number(slab_steps_))};
    const Register tile = divide_natural(row - first_row_, number(tile_rows_));
    const Register tiles = maximum(
        divide_natural(end_row_ - first_row_ + (tile_rows_ - 1), number(tile_rows_)), number(1));
    if (packs_) prefetch_operand(builder_, c_, 1, block(), next, tile, tiles);
    if (packs_left_) prefetch_operand(builder_, c_, 0, block(), next, tile, tiles);
  }

  void finish_rows(const Register& part, const Register& row, const Register& end) {
    const Pointer sums = sum_at(row, number(0));
    if (parts_ == 1)
      return finish_panel(builder_, c_, batch_, row, end, first_column_, static_cast<int>(panel_),
                          sums);
    // In the scratch buffer, the parts are further batches.
    Contraction partial = c_;
    partial.batch = index_variable("batch", 2 * parts_ * c_.batches);
    partial.epilogue = {.terms = {{Term::Kind::product, sum_type_}},
                        .stores = {{Argument::scratch, 0, partial.dense_address(), sum_type_}}};
    partial.product_term = 0;
    finish_panel(builder_, partial, part * number(c_.batches) + batch_, row, end, first_column_,
                 static_cast<int>(panel_), sums);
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

  /// Whether the whole window is one slab, and short enough to write out.
  bool is_brief() const {
    return c_.taps != 1 && is_static({c_.taps, c_.depth}) && c_.left_guards.empty() &&
           slab_taps_ >= c_.taps.value() &&
           (c_.taps * c_.depth).value() * vectors_ <= brief_window * together_;
  }

  void emit_tile(const Slab& slab, const Register& first, int rows) {
    builder_.free_vector_registers();
    Registers sums(rows * vectors_, splat(builder_.real(sum_type_, 0), lanes_));
    const auto one_tap = [&](const Register& tap, const Registers& so_far) {
      return emit_tap(slab, tap, first, rows, so_far);
    };
    if (is_brief()) {
      for (int64_t tap = 0; tap < c_.taps.value(); ++tap) sums = one_tap(number(tap), sums);
    } else if (slab_taps_ == 1 || c_.taps == 1) {
      sums = one_tap(slab.first_tap, sums);
    } else {
      sums = builder_.loop(slab.first_tap, slab.end_tap, 1, sums, one_tap);
    }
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
    if (packs_left_) {
      const Register place = row - first_row_;
      const Register group = (place & number(-lanes_)) * number(left_pitch());
      return {builder_.offset(left_copy_, group + (place & number(lanes_ - 1))), number(lanes_)};
    }
    const Point point = c_.point(batch_, row, row)
                            .with(name_of(c_.tap), tap)
                            .with(name_of(c_.step), slab.first_step);
    const Size stride = c_.left_address.stride(name_of(c_.step)).value_or(0);
    // In two parts, so that the row's own stays outside the loop over the taps.
    const Size of_row = c_.left_address.substitute(name_of(c_.tap), 0);
    const Pointer start =
        builder_.offset(builder_.offset(builder_.buffer(left_buffer_, storage_type(c_.left_dtype)),
                                        builder_.size(of_row, point.variables)),
                        builder_.size(c_.left_address - of_row, point.variables));
    const std::optional<Register> inside =
        Evaluator(builder_, c_.epilogue, point).holds(c_.left_guards);
    if (!inside) return {start, number(stride)};
    return {builder_.choose(*inside, start, zeros_),
            stride == 1 ? number(1) : select(*inside, number(stride), number(0))};
  }

  Register read_columns(const Pointer& pointer) {
    return dot_ ? dot_->load_columns(builder_, pointer, lanes_)
                : from_storage(builder_.load(pointer, lanes_), packed_type_);
  }

  Register read_element(const Pointer& pointer) {
    return dot_ ? builder_.load({pointer.address, DType::i32})
                : from_storage(builder_.load(pointer), packs_left_ ? sum_type_ : c_.left_dtype);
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

    // The fewer the tiles, the more each has to ask for.
    const int64_t line_elements = cache_line_bytes / byte_width(c_.right_dtype);
    const int64_t least_tiles = rows <= short_tile ? 1
                                : c_.rows.is_constant()
                                    ? std::max<int64_t>(typical_value(block_rows_) / tile_rows_, 1)
                                    : 4;
    const int64_t lines =
        is_brief() ? 0 : ceil_divide(panel_ * together_, least_tiles * line_elements).value();
    const int pause = 2 * panel_ * together_ <= least_tiles * line_elements ? 2 : 1;
    const auto one_step = [&](const Register& step, int extra, Registers so_far) {
      const auto at = [&](const Pointer& base, const Register& stride, int more) {
        return builder_.offset(builder_.offset(base, step * stride), stride * extra + number(more));
      };
      Registers columns;
      for (int v = 0; v < vectors_; ++v)
        columns.push_back(read_columns(at(right, number(panel_), v * lanes_ * together_)));
      for (int line = 0; !packs_ && line < lines && extra % (pause * together_) == 0; ++line)
        builder_.prefetch(
            builder_.offset(ahead, (step + extra) * share + number(line * line_elements)));
      for (int i = 0; i < rows; ++i) {
        const Register element = read_element(at(left[i].first, left[i].second, 0));
        for (int v = 0; v < vectors_; ++v) {
          Register& sum = so_far[(i * vectors_) + v];
          sum =
              dot_ ? dot_->add(builder_, sum, element, columns[v]) : fma(element, columns[v], sum);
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
    if (c_.depth == 1 || is_brief())
      return several_steps(static_cast<int>(c_.depth.value()))(number(0), sums);
    const int unrolled =
        together_ * (c_.depth.divisible_by(unrolled_steps * together_) ? unrolled_steps : 1);
    return builder_.loop(number(0), slab.steps, unrolled, sums, several_steps(unrolled));
  }

  Contraction c_;
  const DotProduct* dot_;
  const Request& request_;
  const Target& target_;
  TileShape shape_;
  CpuBuilder builder_;
  DType sum_type_;
  int lanes_;
  bool packs_;  // whether each task packs the slabs of the right operand itself
  int64_t panel_;
  int vectors_;
  Size panels_;
  int together_;  // the steps that one instruction takes
  DType packed_type_;
  bool packs_left_;  // a slab at a time
  int left_buffer_;
  Size parts_ = 1;  // of the depth, each summed by a task of its own
  int tile_rows_;
  Size block_rows_;
  int64_t slab_steps_;
  int64_t slab_taps_ = 1;

  // Of the task that is being written.
  Register batch_, first_row_, end_row_, first_column_;
  Pointer weights_{}, left_copy_{}, sums_{}, zeros_{};
};

/// Where a tap has few products, its guards would take longer than a padded copy of the image.
bool gains_by_padding(const Request& request, int together) {
  const Contraction c(request);
  if (c.left_guards.empty() || !c.depth.is_constant() || c.depth == 0 || c.taps == 1) return false;
  const Node& conv = *find_contraction(request.body);
  const Shape& image = request.body.type(conv.inputs[0]).shape;
  for (std::size_t axis = 0; axis < conv.sliding().before.size(); ++axis) {
    if (typical_value(conv.sliding().before[axis] + conv.sliding().after[axis]) >
        typical_value(image[axis + 1]))
      return false;
  }
  const int64_t vectors =
      request.layouts[1].panel / CpuBuilder(request.target).native_lanes(c.dtype);
  return c.depth.value() * vectors <= brief_tap * together;
}

void add_tiles(const Request& request, const DotProduct* dot, Routine& routine) {
  const TileShape shape = choose(request, routine, tile_shapes());
  if (!gains_by_padding(request, dot ? dot->steps() : 1))
    return CpuContraction(request, dot, shape).add_to(routine);
  const Graph body = pad_image(request, routine);
  const Shape& image = body.type(body.inputs()[0]).shape;
  const Request padded{
      .body = body,
      .layouts = {{dense_strides(image), 0, element_count(image)}, request.layouts[1]},
      .target = request.target};
  CpuContraction(padded, dot, shape, Argument::scratch).add_to(routine);
}

}  // namespace

int64_t panel_width(const Target& target, const TensorType& right) {
  if (target.backend != Backend::cpu) return gpu_panel;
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

Routine cpu_dot_contraction(const Request& request) {
  const Contraction c(request);
  const DotProduct* dot = find_dot_product(request.target, c.left_dtype, c.right_dtype);
  if (!dot) {
    fail(ErrorCode::invalid_file, "{} has no dot product of {} and {}", request.target.architecture,
         c.left_dtype, c.right_dtype);
  }
  Routine routine{.checks = c.epilogue.checks};
  add_tiles(request, dot, routine);
  return routine;
}

Routine cpu_contraction(const Request& request) {
  const Contraction c(request);
  if (c.right_dtype == DType::i8) return cpu_dot_contraction(request);
  Routine routine{.checks = c.epilogue.checks};
  const auto in_tiles = [&] { add_tiles(request, nullptr, routine); };
  const auto by_vectors = [&] { add_matrix_vector(request, routine); };
  if (find_contraction(request.body)->op == Op::conv || !is_float(c.right_dtype)) {
    in_tiles();
  } else if (request.layouts[1].panel != 0) {
    add_by_size(routine, c.rows, 1, by_vectors, in_tiles);
  } else {
    // For so few rows or columns, packing would take longer than multiplying.
    const int few = has_few_vectors(request) ? most_vectors : short_tile;
    add_by_size(routine, c.columns == 1 ? 1 : c.rows, few, by_vectors, in_tiles);
  }
  return routine;
}

}  // namespace turnout::kernels
