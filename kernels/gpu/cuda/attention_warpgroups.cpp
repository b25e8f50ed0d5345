// A tile of attention is just the rows and threads of one wgmma. Its operands are copied in the
// background, and the weights go from one product to the next in registers.

#include <algorithm>

#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/cuda/ptx.h"
#include "kernels/gpu/cuda/warpgroup.h"
#include "kernels/gpu/runs.h"

namespace turnout::kernels {
namespace {

using Vectors = AttentionForm::Vectors;
using Block = SwizzledBlock;

Run run_of(const AttentionForm& form, const Vectors& vectors) {
  return {vectors.element, form.feature, vectors.width, 8, false};
}

/// Shared memory has the rows of each product, then two stages that the columns take in turn, then
/// any block of weights, and of f32 sums.
class WarpgroupMultiplier : public TileMultiplier {
 public:
  WarpgroupMultiplier(GpuBuilder& builder, const AttentionForm& form, bool mixes_rows)
      : TileMultiplier(builder, form), mixes_rows_(mixes_rows) {
    for (const AttentionForm::Product& product : form.products)
      rows_size_ += size_of(product.of_row);
    for (const Vectors* vectors : form.by_column()) stage_size_ += size_of(*vectors);
    array_ = builder.allocate_shared(
        {DType::u32, 4}, rows_size_ + (2 * stage_size_) + (mixes_rows ? 3 * Block::vectors : 0));
    // One group's softmax overlaps with the products of the others.
    if (std::max(form.sizes.width, form.sizes.value_width) == Block::side)
      builder.expect_resident_groups(form.products.size() == 1 ? 4 : mixes_rows ? 2 : 3);
  }

  int columns() const override { return Block::side; }
  int column_stretch() const override { return 2; }
  int feature_stretch() const override { return 2; }

  void start(const Register& batch, const Register& first_row,
             const AttentionForm::Range& seen) override {
    TileMultiplier::start(batch, first_row, seen);
    builder_.if_then(seen.begin < end_, [&] {
      int position = 0;
      for (const AttentionForm::Product& product : f_.products) {
        copy(product.of_row, builder_.index(position),
             std::bind_front(&WarpgroupMultiplier::in_row, this));
        position += size_of(product.of_row);
      }
    });
    copy_columns(seen.begin);
  }

  std::vector<Registers> multiply(const Register& first) override {
    builder_.await_copies(0);
    release_to_warpgroups(builder_);
    builder_.barrier();
    std::vector<Registers> products;
    int position = 0;  // the same among the rows and in a stage
    for (const AttentionForm::Product& product : f_.products) {
      WarpgroupProduct scores{f_.sizes.dtype, f_.sizes.dtype, Block::side};
      for (int feature = 0; feature < product.of_row.width; feature += MatrixUnits::side) {
        const int block = position + (feature / Block::side * Block::vectors);
        const auto operand = [&](const Register& start) {
          return WarpgroupOperand::in_shared(builder_, array_, start + block, feature % Block::side,
                                             true);
        };
        scores.steps.emplace_back(operand(builder_.index(0)), operand(stage_of(first)));
      }
      products.push_back(scores.start(builder_, {}));
      position += size_of(product.of_row);
    }
    copy_columns(first + Block::side);
    for (Registers& sums : products) sums = by_rows(await_products(sums));
    return products;
  }

  Registers mix(const Register& first, int result, const Registers& weights,
                Registers sums) override {
    if (!f_.mixes()) return sums;
    const int position =
        f_.products.size() == 1 || result == 1 ? size_of(f_.products[0].of_column) : 0;
    const Registers squares = by_squares(weights);
    WarpgroupProduct mixing{f_.sizes.dtype, f_.sizes.dtype,
                            static_cast<int>(f_.mixed_for(result).width)};
    for (int column = 0; column < Block::side; column += MatrixUnits::side) {
      WarpgroupOperand left;
      for (int i = column / 2; i < (column / 2) + 8; i += 2)
        left.registers.push_back(builder_.pack_halves(squares[i], squares[i + 1], f_.sizes.dtype));
      mixing.steps.emplace_back(
          left,
          WarpgroupOperand::in_shared(builder_, array_, stage_of(first) + position, column, false));
    }
    return by_rows(await_products(mixing.start(builder_, by_squares(sums))));
  }

  // Only an operand in shared memory can be transposed.
  void add_mixed_rows(const Registers& weights, const Pointer& sums) override {
    const int start = rows_size_ + (2 * stage_size_);
    const SharedArray words{array_.name, {DType::u32}, 4 * array_.count};
    const Registers squares = by_squares(weights);
    for (int i = 0; i < std::ssize(squares); i += 2) {
      const Register vector = Block::position(own_row(i / 2 % 2), builder_.index(i / 4));
      builder_.store_shared(words, (vector + start) * 4 + (builder_.thread() & builder_.index(3)),
                            builder_.pack_halves(squares[i], squares[i + 1], f_.sizes.dtype));
    }
    release_to_warpgroups(builder_);
    builder_.barrier();
    WarpgroupProduct mixing{f_.sizes.dtype, f_.sizes.dtype, static_cast<int>(f_.sizes.width)};
    for (int row = 0; row < Block::side; row += MatrixUnits::side) {
      const auto operand = [&](int position) {
        return WarpgroupOperand::in_shared(builder_, array_, builder_.index(position), row, false);
      };
      mixing.steps.emplace_back(operand(start), operand(0));
    }
    const Registers shares = by_rows(await_products(mixing.start(builder_, {})));

    // Each warp hands its part to the copy engine, which adds it while the next block is scored.
    const SharedArray vectors{array_.name, {DType::f32, 4}, array_.count};
    const auto staged = [&](int i) {
      return place_of_sums(builder_, i) + (start + Block::vectors);
    };
    ptx(builder_, "cp.async.bulk.wait_group.read 0; bar.warp.sync -1;");
    for (int i = 0; 4 * i < std::ssize(shares); ++i)
      builder_.store_shared(vectors, staged(i),
                            assemble({shares.begin() + (4 * i), shares.begin() + (4 * i) + 4}));
    ptx(builder_, "fence.proxy.async.shared::cta; bar.warp.sync -1;");
    builder_.if_then(equal(builder_.thread() & builder_.index(31), 0), [&] {
      ptx(builder_,
          "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [$0], [$1], 4096; "
          "cp.async.bulk.commit_group;",
          {global_address(builder_.offset(sums, place_of_sums(builder_, 0) * 4)),
           shared_address(builder_.address_in(array_, staged(0)))});
    });
  }

  void finish() override {
    if (mixes_rows_) ptx(builder_, "cp.async.bulk.wait_group 0;");
  }

 private:
  static int size_of(const Vectors& vectors) {
    return static_cast<int>(vectors.width) / Block::side * Block::vectors;
  }

  Register stage_of(const Register& first) const {
    return (divide_natural(first, like(first, Block::side)) & like(first, 1)) * stage_size_ +
           rows_size_;
  }

  void copy(const Vectors& vectors, const Register& start,
            const std::function<Point(const Register& line, const Register& feature)>& point_at) {
    constexpr int lines_at_once = threads / Block::width;
    const Register line = builder_.thread() >> 3;
    const Register vector = builder_.thread() & builder_.index(Block::width - 1);
    for (int block = 0; block < vectors.width / Block::side; ++block) {
      for (int below = 0; below < Block::side; below += lines_at_once) {
        const Point point = point_at(line + below, vector * 8 + (block * Block::side));
        const int within = (block * Block::vectors) + (below * Block::width);
        builder_.start_copy(array_, start + Block::position(line, vector) + within,
                            run_of(f_, vectors).address(builder_, point), std::nullopt, false);
      }
    }
  }

  void copy_columns(const Register& first) {
    builder_.if_then(first < end_, [&] {
      int position = 0;
      for (const Vectors* vectors : f_.by_column()) {
        copy(*vectors, stage_of(first) + position,
             [&](const Register& line, const Register& feature) {
               return in_column(first + line, feature);
             });
        position += size_of(*vectors);
      }
    });
    builder_.close_copies();
  }

  static Registers by_squares(const Registers& all) {
    Registers squares;
    for (int i = 0; i < std::ssize(all); ++i)
      squares.push_back(all[place(all.size(), i / 8, i % 8)]);
    return squares;
  }

  static Registers by_rows(const Registers& squares) {
    Registers all(squares.size());
    for (int i = 0; i < std::ssize(all); ++i) all[place(all.size(), i / 8, i % 8)] = squares[i];
    return all;
  }

  bool mixes_rows_;
  int rows_size_ = 0, stage_size_ = 0;  // in vectors
  SharedArray array_{};
};

}  // namespace

bool suits_warpgroups(const AttentionForm& form) {
  std::vector<const Vectors*> operands = form.by_column();
  for (const AttentionForm::Product& product : form.products) operands.push_back(&product.of_row);
  return std::ranges::all_of(operands, [&](const Vectors* vectors) {
    return (vectors->width == 64 || vectors->width == 128) &&
           run_of(form, *vectors).is_stored_as(form.sizes.dtype);
  });
}

std::unique_ptr<TileMultiplier> make_warpgroup_multiplier(GpuBuilder& builder,
                                                          const AttentionForm& form,
                                                          bool mixes_rows) {
  return std::make_unique<WarpgroupMultiplier>(builder, form, mixes_rows);
}

}  // namespace turnout::kernels
