// A matmul or convolution in AMX's tiles. A task is a block of rows by a few panels of columns,
// of which a stretch of the depth stays in the second-level cache. It copies a strip of rows, a
// slab of the depth at a time, and multiplies that copy with each panel. The copy lays a
// convolution's taps end to end.
#include "kernels/arithmetic.h"
#include "kernels/contraction.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/matrix_tiles.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

constexpr int64_t strip_rows = int64_t{2} * tile_side;
constexpr int64_t slab_tiles = 16;  // a strip's slab then takes 32 KiB
constexpr int64_t cached_bytes = 1 << 20;

/// Neither changes the order of a sum.
struct Strips {
  static constexpr std::string_view algorithm = "strips";

  int64_t most_block_rows, most_panels;
  TURNOUT_FIELDS(most_block_rows, most_panels)
};

std::vector<Strips> strip_shapes() { return {{256, 2}, {256, 4}, {64, 4}, {512, 2}}; }

class TileContraction {
 public:
  TileContraction(const Request& request, Contraction c, const TileInstruction& product,
                  Strips shape)
      : c_(std::move(c)),
        builder_(request.target),
        tiles_(builder_, product),
        tile_steps_(product.steps()),
        panel_(panel_width(request.target, {c_.dtype, {c_.columns}})),
        panels_(ceil_divide(c_.columns, panel_)),
        steps_(c_.taps * c_.depth),
        packs_(request.layouts[1].panel == 0),
        panel_size_((packs_ ? round_up(steps_, tile_steps_) : steps_) * panel_) {
    const int together = tile_steps_ / tile_side;
    const OperandLayout& right = request.layouts[1];
    if (!c_.depth.divisible_by(together) ||
        (c_.depth != 0 && c_.left_address.stride(name_of(c_.step)) != Size(1)) ||
        (packs_ ? c_.taps != 1 : right.panel != panel_ || right.together != together))
      fail(ErrorCode::invalid_file, "cpu_tile_contraction takes its operands in other layouts");

    const int64_t wanted = 2 * int64_t{request.target.limits.units};
    const int64_t panel_bytes = typical_value(panel_size_) * byte_width(c_.right_dtype);
    const int64_t pieces = typical_value(c_.batches * panels_ * ceil_divide(c_.rows, strip_rows));
    group_ = std::clamp<int64_t>(pieces / wanted, 1, shape.most_panels);
    if (group_ * panel_bytes > cached_bytes) {
      const int64_t slab_bytes = group_ * panel_ * slab_tiles * 4 * tile_side;
      stretch_steps_ = slab_steps() * std::max<int64_t>(cached_bytes / 2 / slab_bytes, 1);
      held_strips_ = shape.most_block_rows / strip_rows;
    }
    const Size blocks = max(ceil_divide(c_.rows, shape.most_block_rows),
                            ceil_divide(wanted, max(c_.batches * ceil_divide(panels_, group_), 1)));
    block_rows_ = max(round_up(ceil_divide(c_.rows, max(blocks, 1)), strip_rows), strip_rows);
  }

  void add_to(Routine& routine) {
    if (packs_) pack_whole_right(builder_.target(), c_, panel_, tile_steps_, routine);
    if (c_.left_dtype == DType::bf16 && builder_.target().has("bf16")) builder_.use("bf16");
    const std::vector<Axis> axes = {{"batch", c_.batches},
                                    {"group", ceil_divide(panels_, group_)},
                                    {"block", ceil_divide(c_.rows, block_rows_)}};
    routine.launches.push_back(builder_.finish(
        element_count(extents_of(axes)), c_.operations() + c_.epilogue.operations,
        [&](const Register& task) {
          tiles_.with_registers([&] { emit_task(Point{}.at(axes, task).variables); });
        }));
  }

 private:
  Register number(const Size& size) { return builder_.size(size); }
  bool has_tail() const { return !steps_.divisible_by(tile_steps_); }
  /// One tile more keeps the rows in different sets of the cache, and takes the last store's rest.
  int64_t left_pitch() const { return (slab_tiles + 1) * tile_steps_; }
  int64_t slab_steps() const { return slab_tiles * tile_steps_; }

  void for_each_panel(const std::function<void(const Register&)>& body) {
    builder_.for_each(number(0), minimum(number(panels_) - first_panel_, number(group_)), 1, body);
  }

  Pointer panel_at(const Register& panel, const Register& step) {
    const Pointer all =
        builder_.buffer(packs_ ? Argument::scratch : 1, storage_type(c_.right_dtype));
    const Register position = (first_panel_ + panel) * number(c_.batches) + batch_;
    return builder_.offset(builder_.offset(all, position * number(panel_size_)),
                           step * number(panel_));
  }

  Pointer tail_of(const Register& panel) {
    return builder_.offset(tails_, panel * number(tile_steps_ * panel_));
  }

  Pointer sums_of(const Register& panel) {
    return builder_.offset(sums_, panel * number(strip_rows * panel_));
  }

  void emit_task(const Variables& task) {
    batch_ = task.at("batch");
    first_panel_ = task.at("group") * number(group_);
    const Pointer sums = builder_.allocate_on_stack(compute_type(c_.dtype),
                                                    held_strips_ * strip_rows * group_ * panel_);
    strip_ = builder_.allocate_on_stack(storage_type(c_.left_dtype), strip_rows * left_pitch());
    if (has_tail()) copy_tails();
    const Register first_row = task.at("block") * number(block_rows_);
    const Register end_row = minimum(first_row + number(block_rows_), number(c_.rows));
    const Register depth = number(max(steps_, 1));
    const auto emit_stretch = [&](const Register& first, const Register& last) {
      builder_.for_each(first_row, end_row, strip_rows, [&](const Register& row) {
        const Register end = minimum(row + number(strip_rows), end_row);
        sums_ = stretch_steps_ ? builder_.offset(sums, (row - first_row) * number(group_ * panel_))
                               : sums;
        is_first_strip_ = equal(row, first_row);
        builder_.for_each(first, last, slab_steps(),
                          [&](const Register& step) { emit_slab(row, end, step); });
        builder_.if_then(equal(last, depth), [&] {
          for_each_panel([&](const Register& panel) {
            finish_panel(builder_, c_, batch_, row, end, (first_panel_ + panel) * number(panel_),
                         static_cast<int>(panel_), sums_of(panel));
          });
        });
      });
    };
    if (!stretch_steps_) return emit_stretch(number(0), depth);
    const int64_t stretch = *stretch_steps_;
    builder_.for_each(number(0), depth, stretch, [&](const Register& first) {
      emit_stretch(first, minimum(first + number(stretch), depth));
    });
  }

  void emit_slab(const Register& row, const Register& end, const Register& step) {
    const Register end_step = minimum(step + number(slab_steps()), number(steps_));
    builder_.for_each(row, end, 1, [&](const Register& own) {
      copy_row(own, step, end_step, builder_.offset(strip_, (own - row) * number(left_pitch())));
    });
    for_each_panel([&](const Register& panel) {
      const auto in_tiles = [&](int rows) {
        return [&, rows] {
          const int all = static_cast<int>(panel_ / tile_side);
          const int most = Tiles::most_sums / rows;
          for (int first = 0; first < all; first += most)
            multiply(panel, step, end_step, rows, first, std::min(most, all - first));
          return Registers{};
        };
      };
      builder_.if_else(number(tile_side) < end - row, in_tiles(2), in_tiles(1));
    });
  }

  /// 64 bytes, of which only the first `count` elements are read. The others are zero.
  Register first_of(const Pointer& from, const Register& count) {
    return builder_.load_masked(
        from, lane_numbers(builder_, DType::i16, tile_steps_) < convert(count, DType::i16));
  }

  /// The last steps of each panel, filled up with zeros to a whole tile.
  void copy_tails() {
    tails_ =
        builder_.allocate_on_stack(storage_type(c_.right_dtype), group_ * tile_steps_ * panel_);
    const Register whole = number(steps_) & number(-tile_steps_);
    const Register count = (number(steps_) - whole) * number(panel_);
    for_each_panel([&](const Register& panel) {
      builder_.for_each(
          number(0), number(tile_steps_ * panel_), tile_steps_, [&](const Register& i) {
            builder_.store(builder_.offset(tail_of(panel), i),
                           first_of(builder_.offset(panel_at(panel, whole), i), count - i));
          });
    });
  }

  /// Each store overwrites what the one before it has put beyond its tap.
  void copy_row(const Register& row, const Register& first, const Register& end,
                const Pointer& to) {
    const Register depth = number(max(c_.depth, 1));
    const auto copy_tap = [&](const Register& tap) {
      const Register start = tap * depth;
      const Point point =
          c_.point(batch_, row, row).with(name_of(c_.tap), tap).with(name_of(c_.step), number(0));
      const Pointer from = builder_.offset(builder_.buffer(0, storage_type(c_.left_dtype)),
                                           builder_.size(c_.left_address, point.variables));
      const std::optional<Register> inside =
          Evaluator(builder_, c_.epilogue, point).holds(c_.left_guards);
      const Register stop = minimum(start + depth, end);
      builder_.for_each(maximum(start, first), stop, tile_steps_, [&](const Register& step) {
        const Pointer own = builder_.offset(from, step - start);
        const Register count =
            c_.depth.divisible_by(tile_steps_) ? number(tile_steps_) : stop - step;
        builder_.store(builder_.offset(to, step - first),
                       first_of(own, inside ? select(*inside, count, number(0)) : count));
      });
    };
    if (c_.taps == 1) {
      copy_tap(number(0));
    } else {
      builder_.for_each(divide_natural(first, depth), divide_natural(end + depth - 1, depth), 1,
                        copy_tap);
    }
    if (has_tail())
      builder_.store(builder_.offset(to, end - first),
                     splat(builder_.integer(to.element, 0), tile_steps_));
  }

  /// The first strip finds the weights in no near cache. The passes over a panel's columns each ask
  /// for their share of its lines, two tiles of the depth ahead.
  void prefetch_share(const Pointer& words, int first_column, int columns) {
    for (int line = first_column * tile_side; line < (first_column + columns) * tile_side; ++line)
      builder_.prefetch(builder_.offset(words, number(((2 * panel_) + line) * tile_steps_)));
  }

  /// Adds a slab to `rows` by `columns` tiles of a panel's sums.
  void multiply(const Register& panel, const Register& first, const Register& end, int rows,
                int first_column, int columns) {
    const int64_t pitch = 4 * panel_;
    const auto sum = [&](int i) {
      const int64_t place = (i / columns * panel_) + first_column + (i % columns);
      return TilePlace{builder_.offset(sums_of(panel), number(place * tile_side)), pitch};
    };
    const auto for_each_sum = [&](const auto& action) {
      for (int i = 0; i < rows * columns; ++i) action(i);
      return Registers{};
    };
    builder_.if_else(
        equal(first, number(0)), [&] { return for_each_sum([&](int i) { tiles_.clear(i); }); },
        [&] { return for_each_sum([&](int i) { tiles_.load(i, sum(i)); }); });
    builder_.for_each(first, end, tile_steps_, [&](const Register& step) {
      Pointer words = panel_at(panel, step);
      if (has_tail()) words = builder_.choose(end < step + tile_steps_, tail_of(panel), words);
      std::vector<TilePlace> left;
      std::vector<TilePlace> right;
      for (int64_t i = 0; i < rows; ++i) {
        left.push_back(
            {builder_.offset(strip_, step - first + number(i * tile_side * left_pitch())),
             left_pitch() * byte_width(strip_.element)});
      }
      for (int64_t j = first_column; j < first_column + columns; ++j)
        right.push_back({builder_.offset(words, number(j * tile_steps_)), pitch});
      builder_.if_then(is_first_strip_, [&] { prefetch_share(words, first_column, columns); });
      tiles_.add(left, right);
    });
    for_each_sum([&](int i) { tiles_.store(i, sum(i)); });
  }

  Contraction c_;
  CpuBuilder builder_;
  Tiles tiles_;
  int tile_steps_;
  int64_t panel_;
  Size panels_;
  Size steps_;  // of all taps
  bool packs_;  // whether a first launch packs the right operand
  Size panel_size_;
  int64_t group_;  // the panels of a task
  Size block_rows_;
  std::optional<int64_t> stretch_steps_;  // none if the cache holds the whole depth
  int64_t held_strips_ = 1;               // whose sums wait for the next stretch

  // Of the task that is being written.
  Register batch_, first_panel_, is_first_strip_;
  Pointer strip_{}, tails_{}, sums_{};
};

}  // namespace

Routine cpu_tile_contraction(const Request& request) {
  const Contraction c = Contraction(request).with_taps_joined(request);
  const TileInstruction* product = find_tile_product(request.target, c.left_dtype, c.right_dtype);
  if (!product) {
    fail(ErrorCode::invalid_file, "{} has no tile product of {} and {}",
         request.target.architecture, c.left_dtype, c.right_dtype);
  }
  Routine routine{.checks = c.epilogue.checks};
  TileContraction(request, c, *product, choose(request, routine, strip_shapes())).add_to(routine);
  return routine;
}

}  // namespace turnout::kernels
