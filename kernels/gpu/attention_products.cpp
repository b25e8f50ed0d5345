// The two ways to multiply a tile of attention. Both take their operands from shared memory, whose
// lines have one vector of padding against conflicts in its banks.

#include "kernels/gpu/attention.h"
#include "kernels/gpu/runs.h"

namespace turnout::kernels {
namespace {

using Vectors = AttentionForm::Vectors;

/// In f32, a slab at a time, so that any width fits the least shared memory that Vulkan promises.
class PlainMultiplier : public TileMultiplier {
 public:
  PlainMultiplier(GpuBuilder& builder, const AttentionForm& form)
      : TileMultiplier(builder, form),
        mixed_vectors_(padded(form.mixed.width) / lanes),
        slabs_(builder.allocate_shared(
            {DType::f32, lanes},
            std::max((rows + tile_columns) * pitch, mixed_lines * mixed_vectors_))),
        weights_(builder.allocate_shared({DType::f32, lanes}, rows * pitch)) {}

  int columns() const override { return tile_columns; }
  int column_stretch() const override { return 1; }
  int feature_stretch() const override { return lanes; }

  std::vector<Registers> multiply(const Register& first) override {
    std::vector<Registers> products;
    for (const AttentionForm::Product& product : f_.products) {
      const int64_t width = product.of_row.width;
      const Registers zeros(2 * own_columns, builder_.real(DType::f32, 0));
      products.push_back(builder_.loop(
          builder_.index(0), builder_.index(width), slab, zeros,
          [&](const Register& feature, const Registers& so_far) {
            const bool may_overrun = width % slab != 0;
            for_each_vector(rows, slab / lanes, [&](const Register& line, const Register& vector) {
              stage(product.of_row, in_row(line, feature + vector * lanes), may_overrun,
                    line * pitch + vector);
            });
            for_each_vector(
                tile_columns, slab / lanes, [&](const Register& line, const Register& vector) {
                  stage(product.of_column, in_column(first + line, feature + vector * lanes),
                        may_overrun, (line + rows) * pitch + vector);
                });
            builder_.barrier();
            Registers sums =
                builder_.loop(builder_.index(0), builder_.index(slab / lanes), 1, so_far,
                              std::bind_front(&PlainMultiplier::add_products, this));
            builder_.barrier();
            return sums;
          }));
    }
    return products;
  }

  Registers mix(const Register& first, const Registers& weights, Registers sums) override {
    if (!f_.mixes()) return sums;
    for (int i = 0; i < 2 * own_columns; i += lanes) {
      const int stretch = i % own_columns / lanes;
      builder_.store_shared(weights_, own_row(i / own_columns) * pitch + own(stretch, 1),
                            assemble({weights.begin() + i, weights.begin() + i + lanes}));
    }
    return builder_.loop(
        builder_.index(0), builder_.index(tile_columns / mixed_lines), 1, sums,
        [&](const Register& part, const Registers& so_far) {
          for_each_vector(
              mixed_lines, mixed_vectors_, [&](const Register& line, const Register& vector) {
                stage(f_.mixed, in_column(first + part * mixed_lines + line, vector * lanes),
                      f_.mixed.width % 16 != 0, line * mixed_vectors_ + vector);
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
  static constexpr int tile_columns = 32;
  static constexpr int own_columns = tile_columns / team;
  static constexpr int slab = 32;  // features
  static constexpr int pitch = (slab / lanes) + 1;
  static constexpr int mixed_lines = lanes * team;

  void stage(const Vectors& vectors, const Point& point, bool may_overrun,
             const Register& position) {
    builder_.store_shared(
        slabs_, position,
        assemble(Run{vectors.element, f_.feature, vectors.width, lanes, may_overrun}.load(builder_,
                                                                                          point)));
  }

  Registers add_products(const Register& vector, Registers sums) {
    const Registers of_rows = {builder_.load_shared(slabs_, own_row(0) * pitch + vector),
                               builder_.load_shared(slabs_, own_row(1) * pitch + vector)};
    for (int i = 0; i < own_columns; ++i) {
      const Register of_column = builder_.load_shared(slabs_, (own(i, 1) + rows) * pitch + vector);
      for (int step = 0; step < 2 * lanes; ++step) {
        Register& sum = sums[(step % 2 * own_columns) + i];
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
          builder_.load_shared(weights_, own_row(row) * pitch + part * team + member));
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

  int mixed_vectors_;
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
        tiles_(builder.allocate_shared({DType::u32, 4}, 2 * columns_ * pitch_)) {}

  int columns() const override { return columns_; }
  int column_stretch() const override { return 2; }
  int feature_stretch() const override { return 2; }

  void start(const Register& batch, const Register& first_row, const Register& end) override {
    TileMultiplier::start(batch, first_row, end);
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
  }

  std::vector<Registers> multiply(const Register& first) override {
    const auto at = [&](const Register& line, const Register& feature) {
      return in_column(first + line, feature);
    };
    const bool has_two = f_.products.size() == 2;
    const Fetched of_first = fetch(f_.products[0].of_column, columns_, 0, at);
    if (has_two || f_.mixes())
      second_ = fetch(has_two ? f_.products[1].of_column : f_.mixed, columns_, columns_, at);
    publish(of_first);
    // The mixed vectors may take until after the softmax to arrive.
    if (has_two) publish(std::exchange(second_, {}));
    builder_.barrier();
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

  Registers mix(const Register& /*first*/, const Registers& weights, Registers sums) override {
    const bool has_own_tile = !second_.empty();
    publish(second_);
    if (has_own_tile || !f_.mixes()) builder_.barrier();
    if (!f_.mixes()) return sums;
    std::vector<Matrix> left;
    for (int block = 0; block < columns_ / side; ++block)
      left.push_back(units_->as_left(block_of(weights, block)));
    for (int block = 0; block < padded(f_.mixed.width) / side; ++block) {
      std::vector<Matrix> right;
      for (int i = 0; i < std::ssize(left); ++i)
        right.push_back(load(builder_.index((has_own_tile ? columns_ : 0) + (i * side)),
                             block * side, MatrixUnits::Use::right));
      set_block(sums, block, units_->multiply(left, right, block_of(sums, block)));
    }
    // With a tile of its own, the next block's first barrier comes soon enough.
    if (!has_own_tile) builder_.barrier();
    return sums;
  }

 private:
  using Matrix = MatrixUnits::Matrix;
  /// Vectors with their positions in shared memory.
  using Fetched = std::vector<std::pair<Register, Register>>;
  static constexpr int side = MatrixUnits::side;
  static constexpr int halves = 8;  // in a vector

  Fetched fetch(const Vectors& vectors, int lines, int first_line,
                const std::function<Point(const Register&, const Register&)>& point_at) {
    const Run run{vectors.element, f_.feature, vectors.width, halves, vectors.width % side != 0};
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
    for (const auto& [position, vector] : fetched) builder_.store_shared(tiles_, position, vector);
  }

  Matrix load(const Register& line, int feature, MatrixUnits::Use use) {
    const int vector = feature / halves;
    return units_->load(tiles_, line * pitch_ + vector, pitch_, use);
  }

  /// Where element `i` of a matrix is among the thread's `count` of both rows.
  static std::size_t place(std::size_t count, int block, int i) {
    return (i / 2 % 2 * count / 2) + (4 * block) + (2 * (i / 4)) + (i % 2);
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
  SharedArray tiles_;
  std::vector<std::vector<Matrix>> of_rows_;  // by product
  Fetched second_;
};

}  // namespace

std::unique_ptr<TileMultiplier> make_plain_multiplier(GpuBuilder& builder,
                                                      const AttentionForm& form) {
  return std::make_unique<PlainMultiplier>(builder, form);
}

std::unique_ptr<TileMultiplier> make_matrix_multiplier(GpuBuilder& builder,
                                                       const AttentionForm& form) {
  return std::make_unique<MatrixMultiplier>(builder, form);
}

}  // namespace turnout::kernels
