// The two ways to multiply a tile of attention. Both take their operands from shared memory, whose
// lines have one vector of padding against conflicts in its banks.

#include <algorithm>

#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/runs.h"

namespace turnout::kernels {
namespace {

using Vectors = AttentionForm::Vectors;

/// In f32, a slab at a time, so that any width fits 32 KiB of shared memory, and 128 fit 16 KiB.
class PlainMultiplier : public TileMultiplier {
 public:
  PlainMultiplier(GpuBuilder& builder, const AttentionForm& form, int side)
      : TileMultiplier(builder, form),
        side_(side),
        own_columns_(side / team),
        pitch_((side / lanes) + 1),
        mixed_vectors_(
            padded(std::max(form.mixed.width, form.mixed_for(form.mixtures() / 2).width)) / lanes),
        slabs_(builder.allocate_shared(
            {DType::f32, lanes}, std::max((rows + side_) * pitch_, mixed_lines * mixed_vectors_))),
        weights_(builder.allocate_shared({DType::f32, lanes}, rows * pitch_)) {}

  int columns() const override { return side_; }
  int column_stretch() const override { return 1; }
  int feature_stretch() const override { return lanes; }

  std::vector<Registers> multiply(const Register& first) override {
    std::vector<Registers> products;
    for (const AttentionForm::Product& product : f_.products) {
      const int64_t width = product.of_row.width;
      const Registers zeros(2 * own_columns_, builder_.real(DType::f32, 0));
      products.push_back(builder_.loop(
          builder_.index(0), builder_.index(width), side_, zeros,
          [&](const Register& feature, const Registers& so_far) {
            const bool may_overrun = width % side_ != 0;
            for_each_vector(rows, side_ / lanes, [&](const Register& line, const Register& vector) {
              stage(product.of_row, in_row(line, feature + vector * lanes), may_overrun,
                    line * pitch_ + vector);
            });
            for_each_vector(
                side_, side_ / lanes, [&](const Register& line, const Register& vector) {
                  stage(product.of_column, in_column(first + line, feature + vector * lanes),
                        may_overrun, (line + rows) * pitch_ + vector);
                });
            builder_.barrier();
            Registers sums =
                builder_.loop(builder_.index(0), builder_.index(side_ / lanes), 1, so_far,
                              std::bind_front(&PlainMultiplier::add_products, this));
            builder_.barrier();
            return sums;
          }));
    }
    return products;
  }

  Registers mix(const Register& first, int result, const Registers& weights,
                Registers sums) override {
    if (!f_.mixes()) return sums;
    const Vectors& mixed = f_.mixed_for(result);
    for (int i = 0; i < 2 * own_columns_; i += lanes) {
      const int stretch = i % own_columns_ / lanes;
      builder_.store_shared(weights_, own_row(i / own_columns_) * pitch_ + own(stretch, 1),
                            assemble({weights.begin() + i, weights.begin() + i + lanes}));
    }
    return builder_.loop(
        builder_.index(0), builder_.index(side_ / mixed_lines), 1, sums,
        [&](const Register& part, const Registers& so_far) {
          for_each_vector(mixed_lines, padded(mixed.width) / lanes,
                          [&](const Register& line, const Register& vector) {
                            stage(mixed,
                                  in_column(first + part * mixed_lines + line, vector * lanes),
                                  mixed.width % 16 != 0, line * mixed_vectors_ + vector);
                          });
          builder_.barrier();
          Registers next = builder_.loop(builder_.index(0), builder_.index(team), 1, so_far,
                                         [&](const Register& member, const Registers& partial) {
                                           return add_mixed(part, member, partial);
                                         });
          builder_.barrier();
          return next;
        });
  }

 private:
  static constexpr int lanes = GpuBuilder::vector_lanes;
  static constexpr int mixed_lines = lanes * team;

  void stage(const Vectors& vectors, const Point& point, bool may_overrun,
             const Register& position) {
    builder_.store_shared(
        slabs_, position,
        assemble(Run{vectors.element, f_.feature, vectors.width, lanes, may_overrun}.load(builder_,
                                                                                          point)));
  }

  Registers add_products(const Register& vector, Registers sums) {
    const Registers of_rows = {builder_.load_shared(slabs_, own_row(0) * pitch_ + vector),
                               builder_.load_shared(slabs_, own_row(1) * pitch_ + vector)};
    for (int i = 0; i < own_columns_; ++i) {
      const Register of_column = builder_.load_shared(slabs_, (own(i, 1) + rows) * pitch_ + vector);
      for (int step = 0; step < 2 * lanes; ++step) {
        Register& sum = sums[(step % 2 * own_columns_) + i];
        sum = fma(extract(of_rows[step % 2], step / 2), extract(of_column, step / 2), sum);
      }
    }
    return sums;
  }

  /// The weights that one member of the team has written for this part of the columns.
  Registers add_mixed(const Register& part, const Register& member, Registers sums) {
    const int features = static_cast<int>(sums.size()) / 2;
    Registers weights;
    for (const int row : {0, 1})
      weights.push_back(
          builder_.load_shared(weights_, own_row(row) * pitch_ + part * team + member));
    for (int i = 0; i < lanes; ++i) {
      for (int feature = 0; feature < features; feature += lanes) {
        const Register vector = builder_.load_shared(
            slabs_, (member + (i * team)) * mixed_vectors_ + own(feature / lanes, 1));
        for (int step = 0; step < 2 * lanes; ++step) {
          Register& sum = sums[(step % 2 * features) + feature + (step / 2)];
          sum = fma(extract(weights[step % 2], i), extract(vector, step / 2), sum);
        }
      }
    }
    return sums;
  }

  int side_;  // the columns of a tile, and the features of a slab
  int own_columns_, pitch_, mixed_vectors_;
  SharedArray slabs_, weights_;
};

/// The rows' vectors stay in the matrix units' registers throughout. The weights are rounded to the
/// half type before they are mixed.
class MatrixMultiplier : public TileMultiplier {
 public:
  MatrixMultiplier(GpuBuilder& builder, const AttentionForm& form)
      : TileMultiplier(builder, form),
        units_(builder.matrix_units(form.sizes.dtype, threads)),
        pitch_((padded(std::max(form.sizes.width, form.sizes.value_width)) / halves) + 1),
        // Beyond that, two tiles would not fit shared memory, or the products the registers.
        columns_(pitch_ <= 17 && form.products.size() == 1 ? 64 : 32),
        copies_(builder.copies_in_background() &&
                std::ranges::all_of(f_.by_column(),
                                    [&](const Vectors* vectors) {
                                      return run_of(*vectors).is_stored_as(form.sizes.dtype);
                                    })),
        tiles_(builder.allocate_shared({DType::u32, 4}, (copies_ ? 4 : 2) * columns_ * pitch_)),
        stage_(builder.index(0)) {}

  int columns() const override { return columns_; }
  int column_stretch() const override { return 2; }
  int feature_stretch() const override { return 2; }

  void for_each_version(const std::function<void()>& write) override {
    units_->for_each_version(write);
  }

  void start(const Register& batch, const Register& first_row,
             const AttentionForm::Range& seen) override {
    TileMultiplier::start(batch, first_row, seen);
    of_rows_.clear();
    if (copies_) {
      start_copies(seen.begin);
      stage_ = stage_of(seen.begin + columns_);
    }
    for (const AttentionForm::Product& product : f_.products) {
      publish(fetch(product.of_row, rows, 0, [&](const Register& line, const Register& feature) {
        return in_row(line, feature);
      }));
      builder_.barrier();
      std::vector<Matrix>& matrices = of_rows_.emplace_back();
      for (int feature = 0; feature < product.of_row.width; feature += side)
        matrices.push_back(load((builder_.thread() >> 5) * side, feature, MatrixUnits::Use::left));
      builder_.barrier();
    }
    if (!copies_) builder_.if_then(seen.begin < end_, [&] { publish(fetch_block(seen.begin)); });
  }

  std::vector<Registers> multiply(const Register& first) override {
    if (copies_) {
      builder_.await_copies(0);
      builder_.barrier();
      start_copies(first + columns_);
      stage_ = stage_of(first);
    } else {
      next_ = fetch_block(first + columns_);
      builder_.barrier();
    }
    std::vector<Registers> products;
    for (const std::vector<Matrix>& left : of_rows_) {
      const int tile = static_cast<int>(products.size()) * columns_;
      Registers& sums = products.emplace_back(columns_ / 2, builder_.real(DType::f32, 0));
      for (int block = 0; block < columns_ / side; ++block) {
        std::vector<Matrix> right;
        for (int i = 0; i < std::ssize(left); ++i)
          right.push_back(load(builder_.index(tile + (block * side)), i * side,
                               MatrixUnits::Use::right_transposed));
        set_block(sums, block, units_->multiply(left, right, block_of(sums, block)));
      }
    }
    return products;
  }

  Registers mix(const Register& /*first*/, int result, const Registers& weights,
                Registers sums) override {
    if (f_.mixes()) add_mixed(f_.products.size() == 1 ? 1 : result, result, weights, sums);
    if (!copies_ && result + 1 >= f_.mixtures()) {
      builder_.barrier();
      publish(next_);
    }
    return sums;
  }

 private:
  using Matrix = MatrixUnits::Matrix;
  /// Vectors with their positions in shared memory.
  using Fetched = std::vector<std::pair<Register, Register>>;
  static constexpr int side = MatrixUnits::side;
  static constexpr int halves = 8;  // in a vector

  Run run_of(const Vectors& vectors) const {
    return {vectors.element, f_.feature, vectors.width, halves, vectors.width % side != 0};
  }

  void add_mixed(int tile, int result, const Registers& weights, Registers& sums) {
    std::vector<Matrix> left;
    for (int block = 0; block < columns_ / side; ++block)
      left.push_back(units_->as_left(block_of(weights, block)));
    for (int block = 0; block < padded(f_.mixed_for(result).width) / side; ++block) {
      std::vector<Matrix> right;
      for (int i = 0; i < std::ssize(left); ++i)
        right.push_back(load(builder_.index((tile * columns_) + (i * side)), block * side,
                             MatrixUnits::Use::right));
      set_block(sums, block, units_->multiply(left, right, block_of(sums, block)));
    }
  }

  /// Blocks take turns at two pairs of tiles.
  Register stage_of(const Register& first) const {
    return (divide_natural(first, like(first, columns_)) & like(first, 1)) *
           (2 * columns_ * pitch_);
  }

  void start_copies(const Register& first) {
    builder_.if_then(first < end_, [&] {
      int first_line = 0;
      for (const Vectors* vectors : f_.by_column()) {
        for_each_vector(columns_, static_cast<int>(vectors->width) / halves,
                        [&](const Register& line, const Register& vector) {
                          const Point point = in_column(first + line, vector * halves);
                          builder_.start_copy(
                              tiles_, stage_of(first) + ((line + first_line) * pitch_ + vector),
                              run_of(*vectors).address(builder_, point), std::nullopt, false);
                        });
        first_line += columns_;
      }
    });
    builder_.close_copies();
  }

  Fetched fetch_block(const Register& first) {
    Fetched all;
    int first_line = 0;
    for (const Vectors* vectors : f_.by_column()) {
      std::ranges::copy(fetch(*vectors, columns_, first_line,
                              [&](const Register& line, const Register& feature) {
                                return in_column(first + line, feature);
                              }),
                        std::back_inserter(all));
      first_line += columns_;
    }
    return all;
  }

  Fetched fetch(const Vectors& vectors, int lines, int first_line,
                const std::function<Point(const Register&, const Register&)>& point_at) {
    const Run run = run_of(vectors);
    Fetched fetched;
    for_each_vector(
        lines, padded(vectors.width) / halves, [&](const Register& line, const Register& vector) {
          fetched.emplace_back(
              (line + first_line) * pitch_ + vector,
              run.load_halves(builder_, point_at(line, vector * halves), f_.sizes.dtype));
        });
    return fetched;
  }

  void publish(const Fetched& fetched) {
    for (const auto& [position, vector] : fetched)
      builder_.store_shared(tiles_, stage_ + position, vector);
  }

  Matrix load(const Register& line, int feature, MatrixUnits::Use use) {
    const int vector = feature / halves;
    return units_->load(tiles_, stage_ + line * pitch_ + vector, pitch_, use);
  }

  static Registers block_of(const Registers& all, int block) {
    Registers elements;
    for (int i = 0; i < 8; ++i) elements.push_back(all[place(all.size(), block, i)]);
    return elements;
  }
  static void set_block(Registers& all, int block, const Registers& elements) {
    for (int i = 0; i < 8; ++i) all[place(all.size(), block, i)] = elements[i];
  }

  std::unique_ptr<MatrixUnits> units_;
  int pitch_, columns_;
  bool copies_;  // whether the next block is copied in the background
  SharedArray tiles_;
  Register stage_;                            // where the tiles in use begin
  std::vector<std::vector<Matrix>> of_rows_;  // by product
  Fetched next_;                              // the coming block, where it waits in registers
};

}  // namespace

std::unique_ptr<TileMultiplier> make_plain_multiplier(GpuBuilder& builder,
                                                      const AttentionForm& form,
                                                      const Target& target) {
  return std::make_unique<PlainMultiplier>(builder, form, target.has("medium_groups") ? 32 : 16);
}

std::unique_ptr<TileMultiplier> make_matrix_multiplier(GpuBuilder& builder,
                                                       const AttentionForm& form) {
  return std::make_unique<MatrixMultiplier>(builder, form);
}

}  // namespace turnout::kernels
