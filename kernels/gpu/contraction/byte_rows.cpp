// Decoding a weight to f32 takes about five instructions, which is more than its bytes take to
// arrive. Here each group first rounds the left operand to 8 bits, in shared memory, with a scale
// for each run of a block. One instruction then multiplies four codes as they are.

#include "base/blocks.h"
#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/block_panels.h"
#include "kernels/gpu/runs.h"
#include "kernels/math/functions.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

constexpr int line = 16;  // the elements that a thread rounds, and whose codes it loads at once
constexpr int most_threads_in_group = 512;

/// A group takes some panels. Each thread has one column, and every so many stretches of it.
struct ByteRows {
  static constexpr std::string_view algorithm = "byte-rows";
  int columns, slices, stretch;
  TURNOUT_FIELDS(columns, slices, stretch)

  int threads() const { return columns * slices; }
};

int64_t bytes_for_row(const Contraction& c) {
  const int64_t depth = c.depth.value();
  return depth + (8 * depth / block_format(c.right_dtype).run) + (4 * most_threads_in_group) + 64;
}

std::vector<ByteRows> candidates(const Contraction& c, const Target& target, int height) {
  std::vector<ByteRows> found;
  for (const int stretch : {256, 128, 64, 32}) {
    if (!c.depth.divisible_by(stretch) || stretch * height > 256) continue;
    for (const int columns : {gpu_panel, 2 * gpu_panel, 4 * gpu_panel}) {
      for (int slices = 4;
           columns * slices <= std::min(most_threads(target), most_threads_in_group); slices *= 2) {
        if (slices == 4 || slices * stretch < 2 * c.depth.value())
          found.push_back({columns, slices, stretch});
      }
    }
  }
  return found;
}

/// In instructions of the busiest multiprocessor, or of one thread where those take longer.
double estimate(const ByteRows& s, const Contraction& c, const Target& target) {
  const auto depth = static_cast<double>(c.depth.value());
  const double passes = std::ceil(depth / s.stretch / s.slices);
  const double own =
      80 + (130 * std::ceil(depth / line / s.threads())) + (passes * (50 + (1.3 * s.stretch)));
  const double groups = std::ceil(
      static_cast<double>(typical_value(ceil_divide(c.columns, s.columns))) / target.limits.units);
  return (own * groups * s.threads() / 128) + (3 * own) + (500 * passes);
}

class ByteProduct {
 public:
  ByteProduct(const Request& request, int height, Routine& routine)
      : target_(request.target),
        c_(request),
        format_(block_format(c_.right_dtype)),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        height_(height),
        depth_(static_cast<int>(c_.depth.value())),
        s_(choose(request, routine, candidates(c_, target_, height),
                  [&](const ByteRows& each) { return estimate(each, c_, target_); })),
        codes_(builder_->allocate_shared({DType::u32, 4}, height * depth_ / line)),
        scales_(builder_->allocate_shared({DType::f32, 2}, height * depth_ / format_.run)) {}

  void generate() {
    const auto body = [&](const Register& task, const Register& thread) {
      const Register first = task * s_.columns;
      prefetch_panels(*builder_, c_, first, s_.columns / gpu_panel, builder_->index(0), depth_,
                      s_.threads());
      const Register column = first + (thread & like(thread, s_.columns - 1));
      finish_columns(*builder_, c_, sum(minimum(column, builder_->size(c_.columns - 1))),
                     builder_->index(0), column, s_.columns, s_.threads());
    };
    routine_.launches.push_back(
        builder_->finish(is_positive(c_.rows) * ceil_divide(c_.columns, s_.columns), s_.threads(),
                         c_.operations(), body));
    routine_.checks = c_.epilogue.checks;
    routine_.features.insert("byte_products");
    limit_loop_passes(target_, depth_, routine_);
  }

 private:
  using Pieces = std::vector<ColumnPiece>;

  Registers sum(const Register& column) {
    const Register slice = divide_natural(builder_->thread(), builder_->index(s_.columns));
    const int stretches = depth_ / s_.stretch;
    const auto load = [&](const Register& stretch) {
      Pieces pieces;
      for (int i = 0; i < s_.stretch; i += piece_length())
        pieces.emplace_back(*builder_, c_, column, stretch * s_.stretch + i, piece_length());
      return pieces;
    };
    // The first weights are on their way while the rows are rounded.
    const Register own = minimum(slice, builder_->index(stretches - 1));
    const Pieces first = load(own);
    round_rows();
    builder_->barrier();
    const Registers zeros(height_, builder_->real(DType::f32, 0));
    Registers totals = add_stretch(first, own, zeros);
    if (stretches < s_.slices) {
      for (Register& total : totals) total = select(slice < stretches, total, zeros[0]);
    }
    if (stretches <= s_.slices) return totals;
    return builder_->loop(slice + s_.slices, builder_->index(stretches), s_.slices, totals,
                          [&](const Register& stretch, const Registers& so_far) {
                            return add_stretch(load(stretch), stretch, so_far);
                          });
  }

  int piece_length() const { return std::min(s_.stretch, info(c_.right_dtype).block_elements); }

  /// Every thread must reach the exchanges, so those beyond the last run repeat it.
  void round_rows() {
    const int team = format_.run / line;
    const int lines = depth_ / line;
    const Register thread = builder_->thread();
    builder_->for_each(builder_->index(0), builder_->index(height_ * lines), s_.threads(),
                       [&](const Register& start) {
                         const Register last =
                             (thread & like(thread, team - 1)) + ((height_ * lines) - team);
                         round_line(minimum(start + thread, last), team);
                       });
  }

  void round_line(const Register& number, int team) {
    const Variables at = Point{}.at({{"row", height_}, {"line", depth_ / line}}, number).variables;
    const Register zero = builder_->index(0);
    const Point point = c_.point(zero, minimum(at.at("row"), builder_->size(c_.rows - 1)), zero)
                            .with(name_of(c_.step), at.at("line") * line);
    const Element left = Element::loaded(0, c_.left_dtype, c_.left_address);
    const Registers values = Run{left, c_.step, c_.depth, line, false}.load(*builder_, point);
    // As integers, magnitudes keep their order, and a NaN is above them all.
    const auto larger = [](const Register& a, const Register& b) {
      return bitcast(maximum(bitcast(a, DType::i32), bitcast(b, DType::i32)), DType::f32);
    };
    Register largest = abs(values[0]);
    for (const Register& value : std::span(values).subspan(1))
      largest = larger(largest, abs(value));
    largest = builder_->across_team(larger, {largest}, team, s_.threads())[0];
    // A NaN or an infinity stays in the scale.
    const Register factor =
        builder_->divide_roughly(like(largest, 127), larger(largest, like(largest, 0x1p-120)));
    Registers words;
    Register total = builder_->integer(DType::i32, 0);
    for (int first = 0; first < line; first += 4) {
      Register word = builder_->integer(DType::u32, 0);
      for (int i = 0; i < 4; ++i) {
        // Beside so large a number, the nearest integer is the last byte of the fraction.
        const Register bits =
            bitcast(fma(values[first + i], factor, like(factor, 0x1.8p23)), DType::u32);
        word = word | ((bits & like(bits, 255)) << (8 * i));
      }
      words.push_back(word);
      total = builder_->add_byte_products(like(word, 0x01010101), word, total);
    }
    builder_->store_shared(codes_, number, assemble(words));
    const Register sum =
        builder_->across_team([](const Register& a, const Register& b) { return a + b; },
                              {convert(total, DType::f32)}, team, s_.threads())[0];
    builder_->store_shared(scales_, divide_natural(number, like(number, team)),
                           assemble({largest * (1.0 / 127), sum}));
  }

  Registers add_stretch(const Pieces& pieces, const Register& stretch, Registers totals) {
    const auto codes_at = [&](int step) {
      return pieces[step / piece_length()].codes(step % piece_length() / 4);
    };
    for (int r = 0; r < height_; ++r) {
      const auto place = [&](int step, int unit) {
        const int64_t each = s_.stretch / unit;
        const int64_t further = ((r * depth_) + step) / unit;
        return stretch * builder_->index(each) + builder_->index(further);
      };
      for (int first = 0; first < s_.stretch; first += format_.run) {
        Register products = builder_->integer(DType::i32, 0);
        for (int step = first; step < first + format_.run; step += line) {
          const Register words = builder_->load_shared(codes_, place(step, line));
          for (int i = 0; i < 4; ++i)
            products = builder_->add_byte_products(codes_at(step + (4 * i)).first,
                                                   extract(words, i), products);
        }
        const Register own = builder_->load_shared(scales_, place(first, format_.run));
        const Register sum = extract(own, 1);
        const auto [scale, bias, zero] = codes_at(first).second;
        Register levels = convert(products, DType::f32);
        if (format_.zero != 0) levels = fma(sum, like(sum, -format_.zero), levels);
        if (zero) levels = fma(sum, -*zero, levels);
        totals[r] = fma(bias ? fma(levels, scale, sum * *bias) : levels * scale, extract(own, 0),
                        totals[r]);
      }
    }
    return totals;
  }

  const Target& target_;
  const Contraction c_;
  const BlockFormat& format_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  int height_, depth_;
  ByteRows s_;
  SharedArray codes_, scales_;  // the second has each run's scale, and the sum of its codes
};

}  // namespace

bool suits_byte_rows(const Request& request, int height) {
  const Contraction c(request);
  // A few elements of an mxfp4 block outweigh the others, and would leave the bound.
  return request.target.has("byte_products") && request.layouts[1].panel == gpu_panel &&
         c.left_dtype == DType::f32 && is_quantized(c.right_dtype) &&
         codebook(c.right_dtype).empty() && c.right_dtype != DType::mxfp4 && c.batches == 1 &&
         c.depth.is_constant() && c.depth != 0 && block_format(c.right_dtype).run <= 32 &&
         height * bytes_for_row(c) <= most_shared_bytes(request.target);
}

void add_byte_rows(const Request& request, int height, Routine& routine) {
  ByteProduct(request, height, routine).generate();
}

}  // namespace turnout::kernels
