#include "kernels/gpu/contraction/block_panels.h"

#include "ir/views.h"
#include "kernels/gpu/runs.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

Size panel_bytes(const Contraction& c) {
  const DTypeInfo& type = info(c.right_dtype);
  return floor_divide(c.depth, type.block_elements) * (type.bytes * gpu_panel);
}

/// Where the panel of `column` has the block with `step`.
Pointer block_of(GpuBuilder& builder, const Contraction& c, const Register& column,
                 const Register& step) {
  const DTypeInfo& type = info(c.right_dtype);
  const Register panel = convert(divide_natural(column, like(column, gpu_panel)), DType::i64);
  const Pointer start = builder.offset(builder.buffer(c.right_buffer, DType::u8),
                                       panel * builder.size(panel_bytes(c), {}, DType::i64));
  return builder.offset(
      start, divide_natural(step, like(step, type.block_elements)) * (type.bytes * gpu_panel));
}

/// A group takes one panel. Each `gpu_panel` threads are a slice, which takes every so many
/// stretches of the depth. A slice reads the same elements of the left operand, and the cache hands
/// those to all its threads at once.
class PanelRows {
 public:
  PanelRows(const Request& request, int height, Routine& routine)
      : target_(request.target),
        c_(request),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        height_(height),
        stretch_(choose_stretch()),
        stretches_(floor_divide(c_.depth, stretch_)),
        slices_(choose_slices()) {
    if (request.layouts[1].panel != gpu_panel || !is_quantized(c_.right_dtype) || c_.batches != 1)
      fail(ErrorCode::invalid_file, "the contract promises more than gpu_panels can do");
  }

  void generate() {
    const std::vector<Axis> axes = {{"panel", ceil_divide(c_.columns, gpu_panel)},
                                    {"tile", ceil_divide(c_.rows, height_)}};
    routine_.launches.push_back(builder_->finish(
        element_count(extents_of(axes)), slices_ * gpu_panel, c_.operations(),
        [&](const Register& task, const Register& thread) {
          const Variables at = Point{}.at(axes, task).variables;
          first_row_ = at.at("tile") * height_;
          column_ = at.at("panel") * gpu_panel + (thread & like(thread, gpu_panel - 1));
          slice_ = divide_natural(thread, like(thread, gpu_panel));
          finish_columns(*builder_, c_, sum(), first_row_, column_, gpu_panel, slices_ * gpu_panel);
        }));
    routine_.checks = c_.epilogue.checks;
    limit_loop_passes(target_, 2 * ceil_divide(stretches_, slices_), routine_);
  }

 private:
  /// One row reads each word once. More rows have enough to do with fewer elements.
  int choose_stretch() const {
    if (height_ > 1) return 32;
    const int wanted = block_format(c_.right_dtype).run == 16 ? 128 : 64;
    return c_.depth.divisible_by(wanted) ? wanted : 32;
  }

  int choose_slices() const {
    const int64_t groups =
        typical_value(ceil_divide(c_.columns, gpu_panel)) * (height_ > few_rows ? 16 : 1);
    const int most = std::min(most_threads(target_), 512) / gpu_panel;
    int slices = std::max(4, height_);
    while (2 * slices <= most && slices < typical_value(stretches_) &&
           groups * slices * gpu_panel < int64_t{1024} * target_.limits.units)
      slices *= 2;
    return slices;
  }

  Register number(const Size& size) const { return builder_->size(size); }

  Registers sum() {
    if (c_.depth.is_constant() && height_ <= few_rows)
      prefetch_panels(*builder_, c_, column_, 1, number(0), c_.depth.value(), slices_ * gpu_panel);
    const Fold fold{
        Registers(height_, builder_->real(DType::f32, 0)), {}, [](Registers a, const Registers& b) {
          for (std::size_t i = 0; i < a.size(); ++i) a[i] = a[i] + b[i];
          return a;
        }};
    return fold.loop(slice_, number(stretches_), slices_, ceil_divide(stretches_, slices_),
                     [&](const Register& stretch, const Registers& so_far) {
                       return add_stretch(stretch * stretch_, so_far);
                     });
  }

  Registers add_stretch(const Register& first, Registers totals) {
    const int count = std::min(stretch_, info(c_.right_dtype).block_elements);
    const int run = block_format(c_.right_dtype).run;
    std::vector<ColumnPiece> pieces;
    for (int i = 0; i < stretch_; i += count)
      pieces.emplace_back(*builder_, c_, column_, first + i, count);
    const Element left = Element::loaded(0, c_.left_dtype, c_.left_address);
    Registers sums;  // of a run
    for (int i = 0; i < stretch_; i += 8) {
      const std::array quads = {pieces[i / count].quad(i % count / 4),
                                pieces[i / count].quad((i % count / 4) + 1)};
      if (i % run == 0) sums.assign(height_, builder_->real(DType::f32, 0));
      for (int r = 0; r < height_; ++r) {
        // A row beyond the last repeats it.
        const Point point =
            c_.point(number(0), minimum(first_row_ + r, number(c_.rows - 1)), column_)
                .with(name_of(c_.step), first + i);
        const Registers values = Run{left, c_.step, c_.depth, 8, false}.load(*builder_, point);
        for (int j = 0; j < 8; ++j)
          sums[r] = fma(values[j], quads.at(j / 4).values[j % 4], sums[r]);
        if ((i + 8) % run != 0) continue;
        const std::optional<Register>& scale = quads[0].scale;
        totals[r] = scale ? fma(sums[r], *scale, totals[r]) : totals[r] + sums[r];
      }
    }
    return totals;
  }

  const Target& target_;
  const Contraction c_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  int height_;
  int stretch_;  // the elements that a thread has in flight
  Size stretches_;
  int slices_;

  // Of the thread that is being written.
  Register first_row_, column_, slice_;
};

Routine in_panels(const Request& request, bool may_round) {
  Routine routine;
  add_by_size(
      routine, Contraction(request).rows, few_rows,
      [&] { add_few_panel_rows(request, may_round, routine); },
      [&] { PanelRows(request, 2 * few_rows, routine).generate(); });
  return routine;
}

}  // namespace

ColumnPiece::ColumnPiece(GpuBuilder& builder, const Contraction& c, const Register& column,
                         const Register& first, int count)
    : builder_(&builder), dtype_(c.right_dtype) {
  const int elements = info(dtype_).block_elements;
  const Size piece = index_variable("piece of a block", elements / count);
  first_quad_ = piece * (count / 4);
  variables_[name_of(piece)] =
      divide_natural(first & like(first, elements - 1), like(first, count));
  const Pointer block = block_of(builder, c, column, first);
  const Register lane = column & like(column, gpu_panel - 1);
  // A decoder that is given zeros shows which words the real one needs, and leaves no code.
  BlockDecoder scout(builder, dtype_, variables_, [&](const Size& offset, bool is_lone) {
    const int width = is_lone ? block_format(dtype_).lone_bytes() : 4;
    const Size moving = offset - offset.offset();
    const Pointer own =
        builder.offset(block, builder.size(moving * gpu_panel, variables_) + lane * width);
    const Pointer at = builder.offset(own, builder.index(offset.offset() * gpu_panel));
    const DType stored = std::array{DType::u8, DType::u16, DType::u32}.at(width / 2);
    words_[offset.text()] = builder.load({at.address, stored});
    return builder.integer(DType::u32, 0);
  });
  for (int i = 0; i < count / 4; ++i) {
    scout.codes(first_quad_ + i);
    scout.scaling(first_quad_ + i);
  }
}

BlockDecoder ColumnPiece::decoder() const {
  return {*builder_, dtype_, variables_, [this](const Size& offset, bool /*is_lone*/) {
            return convert(words_.at(offset.text()), DType::u32);
          }};
}

std::pair<Register, BlockDecoder::Scaling> ColumnPiece::codes(int number) const {
  const BlockDecoder::Scaling scaling = decoder().scaling(first_quad_ + number);
  return {decoder().codes(first_quad_ + number), scaling};
}

ColumnPiece::Quad ColumnPiece::quad(int number) const {
  const auto [stored, scaling] = codes(number);
  Registers values = decoder().levels(stored, scaling);
  if (!scaling.bias) return {values, scaling.scale};
  for (Register& value : values) value = fma(value, scaling.scale, *scaling.bias);
  return {values};
}

Registers ColumnPiece::Quad::scaled() const {
  Registers all = values;
  for (Register& value : all) value = scale ? value * *scale : value;
  return all;
}

double prefetched_share(const Contraction& c) {
  constexpr double most_bytes = 12 << 20;
  const DTypeInfo& type = info(c.right_dtype);
  const auto elements = static_cast<double>(typical_value(c.batches * c.columns * c.depth));
  return std::min(1.0, most_bytes * type.block_elements / (elements * type.bytes));
}

void prefetch_panels(GpuBuilder& builder, const Contraction& c, const Register& first_column,
                     int panels, const Register& first_step, int64_t steps, int threads) {
  constexpr int line = 128;
  constexpr int most_passes = 8;
  const DTypeInfo& type = info(c.right_dtype);
  steps = std::llround(static_cast<double>(steps) * prefetched_share(c));
  const int64_t lines = ((steps * type.bytes * gpu_panel / type.block_elements) + line - 1) / line;
  const Register& thread = builder.thread();
  const Register column = minimum(first_column + (thread & like(thread, panels - 1)) * gpu_panel,
                                  builder.size(c.columns - 1));
  const Pointer start = block_of(builder, c, column, builder.index(0));
  const Register skipped =
      divide_natural(first_step, like(first_step, type.block_elements)) * (type.bytes * gpu_panel);
  for (int pass = 0; pass < most_passes && int64_t{pass} * threads < lines * panels; ++pass) {
    const Register number = minimum(divide_natural(thread + (pass * threads), like(thread, panels)),
                                    builder.index(lines - 1));
    builder.prefetch(
        builder.offset(start, minimum(skipped + number * line, builder.size(panel_bytes(c) - 1))));
  }
}

// The first slices each finish a row.
void finish_columns(GpuBuilder& builder, const Contraction& c, const Registers& totals,
                    const Register& first_row, const Register& column, int columns, int threads) {
  const int height = static_cast<int>(totals.size());
  const SharedArray shared = builder.allocate_shared({DType::f32}, int64_t{height} * threads);
  const Register thread = builder.thread();
  for (int r = 0; r < height; ++r) builder.store_shared(shared, thread + (r * threads), totals[r]);
  builder.barrier();
  const Register slice = divide_natural(thread, like(thread, columns));
  const Register row = first_row + slice;
  builder.if_then(
      (slice < height) & (row < builder.size(c.rows)) & (column < builder.size(c.columns)), [&] {
        const Register own = slice * threads + (thread & like(thread, columns - 1));
        Registers parts;
        for (int i = 0; i < threads; i += columns)
          parts.push_back(builder.load_shared(shared, own + i));
        for (std::size_t i = 0; i + 1 < parts.size(); i += 2)
          parts.push_back(parts[i] + parts[i + 1]);
        Evaluator evaluator = c.epilogue_at(c.point(builder.index(0), row, column), parts.back());
        emit_stores({&evaluator, 1}, c.epilogue.stores);
      });
}

void add_few_panel_rows(const Request& request, bool may_round, Routine& routine) {
  const auto in_tiles_of = [&](int height) {
    return [&, height] {
      if (may_round && suits_byte_rows(request, height))
        return add_byte_rows(request, height, routine);
      PanelRows(request, height, routine).generate();
    };
  };
  add_by_size(routine, Contraction(request).rows, 1, in_tiles_of(1), in_tiles_of(few_rows));
}

Routine gpu_panels(const Request& request) { return in_panels(request, false); }
Routine gpu_byte_panels(const Request& request) { return in_panels(request, true); }

}  // namespace turnout::kernels
