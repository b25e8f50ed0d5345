// A matmul straight from quantized blocks. Each lane is a column, so that nothing is summed across
// a vector, and a word of codes serves every row of a tile. In a panel the words of its columns lie
// side by side. A weight that was not packed has them brought together as it is read.

#include "kernels/blocks.h"

#include "base/blocks.h"
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/dot_products.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"
#include "kernels/math/functions.h"

namespace turnout::kernels {
namespace {

constexpr int vectors = 2;
constexpr int block_rows = 48;  // of a task

/// The left operand in 8 bits. Each run has its codes, their scale, and what the zero or the bias
/// of the weights adds for each unit of theirs.
class RoundedRows {
 public:
  explicit RoundedRows(const Contraction& c) : c_(c), format_(block_format(c.right_dtype)) {}

  Size runs() const { return floor_divide(c_.depth, format_.run); }
  int run_words() const { return (format_.run / 4) + 2; }
  Size bytes() const { return c_.batches * c_.rows * runs() * (4 * run_words()); }

  /// The rows of all batches are counted through.
  Pointer at(CpuBuilder& builder, const Register& row, const Register& run) const {
    const Pointer line = builder.offset(builder.buffer(Argument::scratch, DType::i32),
                                        row * builder.size(runs() * run_words()));
    return builder.offset(line, run * run_words());
  }

  Launch round(const Target& target) const {
    CpuBuilder builder(target);
    const Size rows = c_.batches * c_.rows;
    return builder.finish(rows, 8 * rows * c_.depth, [&](const Register& row) {
      builder.for_each(builder.index(0), builder.size(runs()), 1,
                       [&](const Register& run) { round_run(builder, row, run); });
    });
  }

 private:
  void round_run(CpuBuilder& builder, const Register& row, const Register& run) const {
    const Variables at = Point{}.at({{"batch", c_.batches}, {"row", c_.rows}}, row).variables;
    const Point point =
        c_.point(at.at("batch"), at.at("row"), row).with(name_of(c_.step), run * format_.run);
    const Register values =
        splat(value_at(builder, Element::loaded(0, c_.left_dtype, c_.left_address),
                       along(point, c_.step, format_.run, {})),
              format_.run);
    // As integers, magnitudes keep their order, and a NaN is above them all.
    const Register largest =
        bitcast(fold_lanes(bitcast(abs(values), DType::i32), maximum), DType::f32);
    const Register scale = largest * (1.0 / 127);
    const Register is_usable = (0x1p-120 < largest) & (largest < INFINITY);
    const Register codes = convert(
        kernels::round(select(is_usable, values * (like(scale, 127) / largest), like(scale, 0))),
        DType::i32);
    const Register sum =
        fold_lanes(codes, [](const Register& a, const Register& b) { return a + b; });
    const int zero = format_.bits == 8 && centres_codes(builder.target()) ? 0 : format_.zero;
    const Pointer record = this->at(builder, row, run);
    builder.store(record, convert(codes, DType::i8));
    builder.store(builder.offset(record, builder.index(run_words() - 2)), scale);
    builder.store(builder.offset(record, builder.index(run_words() - 1)),
                  format_.zero == 0 ? convert(sum, DType::f32) * scale : sum * -zero);
  }

  const Contraction& c_;
  const BlockFormat& format_;
};

class BlockProduct {
 public:
  BlockProduct(const Request& request, bool rounds)
      : c_(request),
        target_(request.target),
        builder_(request.target),
        format_(block_format(c_.right_dtype)),
        type_(info(c_.right_dtype)),
        rounded_(c_),
        rounds_(rounds),
        is_packed_(request.layouts[1].panel != 0),
        lanes_(builder_.native_lanes(DType::f32)),
        panel_(vectors * lanes_),
        run_(index_variable("run", type_.block_elements / format_.run)) {
    const bool lies_well = is_packed_ ? request.layouts[1].panel == panel_ : c_.has_whole_columns();
    if (!lies_well || (is_packed_ && c_.batches != 1) ||
        (rounds && (!target_.has("avx2") || !codebook(type_.dtype).empty())))
      fail(ErrorCode::invalid_file, "the contract promises more than cpu_blocks can do");
  }

  Routine generate() {
    Routine routine{.checks = c_.epilogue.checks};
    if (rounds_) {
      routine.launches.push_back(rounded_.round(target_));
      routine.scratch_bytes = rounded_.bytes();
    }
    const std::vector<Axis> axes = {{"batch", c_.batches},
                                    {"block", ceil_divide(c_.rows, block_rows)},
                                    {"panel", ceil_divide(c_.columns, panel_)}};
    routine.launches.push_back(builder_.finish(
        element_count(extents_of(axes)), c_.operations() + c_.epilogue.operations,
        [&](const Register& task) { emit_task(Point{}.at(axes, task).variables); }));
    return routine;
  }

 private:
  Register number(const Size& size) { return builder_.size(size); }

  /// Tiles of falling height take the rows, down to the one row of a decoding step.
  void emit_task(const Variables& task) {
    batch_ = task.at("batch");
    first_column_ = task.at("panel") * panel_;
    first_row_ = task.at("block") * block_rows;
    sums_ = builder_.allocate_on_stack(DType::f32, block_rows * panel_);
    const Register end = minimum(first_row_ + block_rows, number(c_.rows));
    Register first = first_row_;
    for (const int height : {target_.limits.vector_registers / 4, 2, 1}) {
      if (provably_at_most(c_.rows, height - 1)) continue;
      const Register last = first + divide_natural(end - first, number(height)) * height;
      builder_.for_each(first, last, height, [&](const Register& row) { emit_tile(row, height); });
      if (c_.rows.divisible_by(height)) break;
      first = last;
    }
    finish_panel(builder_, c_, batch_, first_row_, end, first_column_, panel_, sums_);
  }

  void emit_tile(const Register& row, int height) {
    const Registers zeros(height * vectors, splat(builder_.real(DType::f32, 0), lanes_));
    const Registers totals = builder_.loop(number(0), number(rounded_.runs()), 1, zeros,
                                           [&](const Register& run, const Registers& so_far) {
                                             std::vector<BlockDecoder> decoders;
                                             for (int v = 0; v < vectors; ++v)
                                               decoders.push_back(decoder_for(run, v));
                                             if (is_packed_ && height <= 2) prefetch(run);
                                             return rounds_
                                                        ? add_integers(decoders, row, run, so_far)
                                                        : add_floats(decoders, row, run, so_far);
                                           });
    for (int i = 0; i < std::ssize(totals); ++i)
      builder_.store(builder_.offset(sums_, (row - first_row_) * panel_ + (i * lanes_)), totals[i]);
  }

  Pointer panel_start() {
    const Size column_bytes = floor_divide(c_.depth, type_.block_elements) * type_.bytes;
    return builder_.offset(builder_.buffer(1, DType::u8), first_column_ * number(column_bytes));
  }

  /// With few rows the time is that of fetching the weights, and a processor's own prefetching
  /// stops at the end of each page.
  void prefetch(const Register& run) {
    // The first run of a block may read its last bytes.
    const int distance = 4096 + (panel_ * type_.bytes);
    const int bytes = panel_ * type_.bytes * format_.run / type_.block_elements;
    const Pointer here = builder_.offset(panel_start(), run * bytes);
    for (int offset = 0; offset < bytes; offset += 64)
      builder_.prefetch(builder_.offset(here, number(distance + offset)));
  }

  /// One or four words of each column of a vector, `within` bytes into it. Turning them in
  /// registers
  /// is several times faster than a gather.
  Registers read_words(int vector, const Register& within, int count) {
    Registers pieces;
    for (int lane = 0; lane < lanes_; ++lane) {
      // A lane beyond the last column repeats it.
      const Register column =
          minimum(first_column_ + ((vector * lanes_) + lane), number(c_.columns - 1));
      const Register elements = builder_.size(
          c_.right_address,
          c_.point(batch_, column, column).with(name_of(c_.step), number(0)).variables);
      const Pointer line =
          builder_.offset(builder_.buffer(1, DType::u8),
                          divide_natural(elements, number(type_.block_elements)) * type_.bytes);
      pieces.push_back(builder_.load({builder_.offset(line, within).address, DType::u32}, count));
    }
    return count == 1 ? Registers{assemble(pieces)} : transpose_fours(pieces);
  }

  BlockDecoder decoder_for(const Register& run, int vector) {
    const int runs = type_.block_elements / format_.run;
    const Register block = runs == 1 ? run : divide_natural(run, number(runs));
    const Variables variables = {{name_of(run_), run & number(runs - 1)}};
    const auto from_panel = [=, this](const Size& offset, bool is_lone) {
      const int width = is_lone ? format_.lone_bytes() : 4;
      const Pointer start = builder_.offset(panel_start(), block * (panel_ * type_.bytes));
      const Pointer at = builder_.offset(
          start, builder_.size(offset * panel_ + (vector * lanes_ * width), variables));
      const DType stored = std::array{DType::u8, DType::u16, DType::u32}.at(width / 2);
      return convert(builder_.load({at.address, stored}, lanes_), DType::u32);
    };
    const auto from_rows = [=, this, known = std::map<std::string, Registers>()](
                               const Size& offset, bool is_lone) mutable {
      // Codes end their block, or fill it from its start where a half ends it, in stretches of four
      // words.
      const int64_t phase = format_.lone > 0 ? 0 : type_.bytes % 16;
      const bool is_last = is_lone && offset != 0;  // its word must not reach beyond the block
      const int64_t skipped =
          is_last ? 14 : (offset.offset() < phase ? 0 : (offset.offset() - phase) % 16);
      const bool is_fixed = (offset - offset.offset()).divisible_by(16) &&
                            provably_at_most(offset - skipped + 16, type_.bytes);
      const Size start = is_fixed ? offset - skipped : offset;
      Registers& words = known[start.text()];
      if (words.empty())
        words = read_words(vector, block * type_.bytes + builder_.size(start, variables),
                           is_fixed ? 4 : 1);
      return is_last ? words[3] >> 16 : words[is_fixed ? skipped / 4 : 0];
    };
    return {builder_, type_.dtype, variables,
            is_packed_ ? BlockDecoder::Read(from_panel) : from_rows};
  }

  Size quad(int i) const { return run_ * (format_.run / 4) + i; }

  Registers add_floats(std::vector<BlockDecoder>& decoders, const Register& row,
                       const Register& run, Registers totals) {
    const auto height = static_cast<int>(totals.size()) / vectors;
    const Element left = Element::loaded(0, c_.left_dtype, c_.left_address);
    // Each run has sums of its own. A single row has too few to keep the multipliers busy.
    std::vector<Registers> sums(
        height == 1 ? 2 : 1, Registers(totals.size(), splat(builder_.real(DType::f32, 0), lanes_)));
    // A zero of the block's own would be rounded as a bias, so there the sums take the scale.
    const bool scales_sums = format_.single >= 0;
    for (int i = 0; i < format_.run; ++i) {
      Registers weights;
      for (BlockDecoder& decoder : decoders) {
        const BlockDecoder::Scaling s = decoder.scaling(quad(0));
        const Register code =
            (decoder.codes(quad(i / 4)) >> (8 * (i % 4))) & builder_.integer(DType::u32, 255);
        weights.push_back(scales_sums ? decoder.level(code, s)
                                      : fma(convert(bitcast(code, DType::i32), DType::f32), s.scale,
                                            s.bias ? *s.bias : s.scale * -format_.zero));
      }
      Registers& own = sums[i % sums.size()];
      for (int r = 0; r < height; ++r) {
        const Register element =
            value_at(builder_, left,
                     c_.point(batch_, row + r, row).with(name_of(c_.step), run * format_.run + i));
        for (int v = 0; v < vectors; ++v)
          own[(r * vectors) + v] = fma(element, weights[v], own[(r * vectors) + v]);
      }
    }
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Register sum = sums.size() == 1 ? sums[0][i] : sums[0][i] + sums[1][i];
      totals[i] = scales_sums ? fma(sum, decoders[i % vectors].scaling(quad(0)).scale, totals[i])
                              : totals[i] + sum;
    }
    return totals;
  }

  Registers add_integers(std::vector<BlockDecoder>& decoders, const Register& row,
                         const Register& run, Registers totals) {
    const auto height = static_cast<int>(totals.size()) / vectors;
    const int quads = format_.run / 4;
    const auto word = [&](int r, int i, DType as) {
      return builder_.load(
          {builder_
               .offset(rounded_.at(builder_, batch_ * number(c_.rows) + row + r, run), number(i))
               .address,
           as});
    };
    Registers sums;
    for (int r = 0; r < height; ++r)
      sums.insert(sums.end(), vectors,
                  splat(format_.zero == 0 ? builder_.integer(DType::i32, 0)
                                          : word(r, quads + 1, DType::i32),
                        lanes_));
    // Without VNNI, several quads are added up in 16 bits first.
    const int together = multiplies_bytes(target_) || format_.bits == 8 ? 1 : 2;
    for (int first = 0; first < quads; first += together) {
      std::vector<Registers> codes(vectors);
      for (int i = 0; i < vectors * together; ++i)
        codes[i % vectors].push_back(decoders[i % vectors].codes(quad(first + (i / vectors))));
      for (int r = 0; r < height; ++r) {
        Registers words;
        for (int i = 0; i < together; ++i) words.push_back(word(r, first + i, DType::i32));
        for (int v = 0; v < vectors; ++v)
          sums[(r * vectors) + v] =
              add_code_products(builder_, sums[(r * vectors) + v], codes[v], words, format_.bits);
      }
    }
    for (int i = 0; i < std::ssize(totals); ++i) {
      auto [scale, bias, zero] = decoders[i % vectors].scaling(quad(0));
      if (zero) bias = ((format_.bits == 8 && centres_codes(target_) ? 128 : 0) - *zero) * scale;
      totals[i] = fma(convert(sums[i], DType::f32), scale * word(i / vectors, quads, DType::f32),
                      totals[i]);
      if (bias) totals[i] = fma(*bias, word(i / vectors, quads + 1, DType::f32), totals[i]);
    }
    return totals;
  }

  const Contraction c_;
  const Target& target_;
  CpuBuilder builder_;
  const BlockFormat& format_;
  const DTypeInfo& type_;
  RoundedRows rounded_;
  bool rounds_, is_packed_;
  int lanes_, panel_;
  Size run_;  // within its block

  // Of the task that is being written.
  Register batch_, first_row_, first_column_;
  Pointer sums_{};
};

}  // namespace

Routine cpu_blocks(const Request& request) { return BlockProduct(request, false).generate(); }
Routine cpu_blocks_i8(const Request& request) { return BlockProduct(request, true).generate(); }

}  // namespace turnout::kernels
