// A group computes one tile of the result on the matrix units. Slabs of both operands pass through
// shared memory. So do the sums, which hands each thread whole vectors for the epilogue.
#include "kernels/blocks.h"
#include "kernels/gpu/contraction/slab_pipeline.h"
#include "kernels/gpu/contraction/tile_order.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"
#include "passes/decompose.h"

namespace turnout::kernels {
namespace {

constexpr int lanes = GpuBuilder::vector_lanes;

class MatrixContraction {
 public:
  MatrixContraction(const Request& request, const Contraction& c, const MatrixTile& tile,
                    const Size& parts, Routine& routine)
      : request_(request),
        c_(c),
        routine_(routine),
        builder_(make_gpu_builder(request, routine_)),
        tile_(tile),
        order_(c, tile, parts),
        parts_(order_.parts),
        left_(*builder_, c_, 0, tile_, request.target.has(warpgroup_feature)),
        right_(*builder_, c_, 1, tile_, request.target.has(warpgroup_feature)),
        memory_{tile_, left_.layout(), right_.layout()} {
    memory_.array = builder_->allocate_shared(
        {DType::u32, 4}, std::max(tile_.stages * memory_.stage_vectors(), memory_.panel_vectors()));
    builder_->expect_resident_groups(tile_.resident);
    product_ = builder_->tile_product(memory_, c_.left_dtype);
  }

  void generate() {
    routine_.launches.push_back(builder_->finish(order_.count(), tile_.threads, c_.operations(),
                                                 [&](const Register& number, const Register&) {
                                                   const TileOrder::Place place =
                                                       order_.place(number);
                                                   batch_ = place.batch;
                                                   first_row_ = place.first_row;
                                                   first_column_ = place.first_column;
                                                   write(sum(place.part), place.part);
                                                 }));
    routine_.checks = c_.epilogue.checks;
    limit_loop_passes(request_.target, tile_.slabs(c_) + tile_.stages + 4, routine_);
    if (parts_ != 1) add_sum_of_parts(request_, c_, parts_, routine_);
  }

 private:
  Register number_of(const Size& size) { return builder_->size(size); }

  Registers sum(const Register& part) {
    const Size each = ceil_divide(tile_.slabs(c_), parts_);
    const Register first = part * number_of(each);
    const Register end = minimum(first + number_of(each), number_of(tile_.slabs(c_)));
    left_.aim(batch_, first_row_);
    right_.aim(batch_, first_column_);
    // A small product mostly waits for its weights, which it can ask for while earlier kernels run.
    if (each.is_constant() && each != 0 && is_quantized(c_.right_dtype)) {
      right_.prefetch(first, static_cast<int>(each.value()));
    } else if (each.is_constant() && each != 0 &&
               provably_at_most(tile_.count(c_) * parts_, request_.target.limits.units)) {
      right_.prefetch(first, static_cast<int>(std::min<int64_t>(each.value(), 16)));
    }
    return SlabPipeline{*builder_, memory_, left_, right_, *product_}.multiply(first, end);
  }

  void write(const Registers& sums, const Register& part) {
    const int panels = tile_.columns / TileMemory::panel_columns;
    const int at_once = static_cast<int>(memory_.array.count) / memory_.panel_vectors();
    const Formula partial = c_.write_part(parts_);
    for (int first = 0; first < panels; first += at_once) {
      const int count = std::min(at_once, panels - first);
      builder_->barrier();
      for (int i = 0; i < count; ++i) product_->spill(sums, first + i, i * memory_.panel_vectors());
      builder_->barrier();
      builder_->for_each(number_of(0), number_of(count), 1, [&](const Register& i) {
        const Register start = i * memory_.panel_vectors();
        const Register column = first_column_ + (i + first) * TileMemory::panel_columns;
        const auto whole = [&] {
          return write_panel(start, column, part, c_.epilogue, c_.product_term);
        };
        const auto split = [&] { return write_panel(start, column, part, partial, 0); };
        if (parts_.is_constant()) {
          parts_ == 1 ? whole() : split();
        } else {
          builder_->if_else(equal(number_of(parts_), 1), whole, split);
        }
      });
    }
  }

  /// Rows beyond the edge repeat the last, which is cheaper than a branch around each access.
  Registers write_panel(const Register& start, const Register& first_column, const Register& part,
                        const Formula& formula, int product) {
    constexpr int vectors = TileMemory::panel_columns / lanes;
    const int rows_at_once = tile_.threads / vectors;
    const Variables own =
        Point{}.at({{"row", rows_at_once}, {"vector", vectors}}, builder_->thread()).variables;
    const bool together =
        c_.columns.divisible_by(lanes) && formula.is_regular(name_of(c_.column), lanes);
    for (int lane = 0; lane < (together ? 1 : lanes); ++lane) {
      const Register column = first_column + (own.at("vector") * lanes + lane);
      const auto write_column = [&] {
        std::vector<Evaluator> points;
        for (int below = 0; below < tile_.rows; below += rows_at_once) {
          Register row = own.at("row") + below;
          if (!c_.rows.divisible_by(tile_.rows))
            row = minimum(row, number_of(c_.rows - 1) - first_row_);
          const Register position = start + (row * TileMemory::panel_pitch + own.at("vector"));
          const Register sums = bitcast(builder_->load_shared(memory_.array, position), DType::f32);
          Point point = c_.point(batch_, first_row_ + row, column)
                            .with(name_of(Contraction::part(parts_)), part);
          if (together) point = {point.variables, name_of(c_.column), lanes};
          points.emplace_back(*builder_, formula, point,
                              Evaluator::Known{{product, together ? sums : extract(sums, lane)}});
        }
        constexpr std::size_t in_flight = 8;
        for (std::size_t i = 0; i < points.size(); i += in_flight)
          emit_stores(std::span(points).subspan(i, std::min(in_flight, points.size())),
                      formula.stores);
      };
      c_.columns.divisible_by(tile_.columns)
          ? write_column()
          : builder_->if_then(column < number_of(c_.columns), write_column);
    }
    return {};
  }

  const Request& request_;
  const Contraction& c_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  MatrixTile tile_;
  TileOrder order_;
  Size parts_;
  SlabReader left_, right_;
  TileMemory memory_;
  std::unique_ptr<TileProduct> product_;
  Register batch_, first_row_, first_column_;
};

}  // namespace

MatrixTile choose_matrix_tile(const Request& request, const Contraction& c, Routine& routine) {
  const TileAccess access{c.left_dtype == c.right_dtype && SlabReader::is_in_vectors(c, 0) &&
                              SlabReader::is_in_vectors(c, 1),
                          SlabReader::is_along_depth(c, 1)};
  return choose(request, routine, matrix_tiles(c, request.target, access),
                [&](const MatrixTile& tile) { return tile.estimate(c, request.target); });
}

void add_matrix_tiles(const Request& request, const Contraction& c, const MatrixTile& tile,
                      const Size& parts, Routine& routine) {
  const Target& target = request.target;
  const std::string feature = matrix_feature(c.left_dtype, target.limits.matrices);
  const int64_t panel = request.layouts[1].panel;
  const bool lies_well =
      is_quantized(c.right_dtype) ? panel == gpu_panel : is_half(c.right_dtype) && panel <= 1;
  if (!target.has(feature) || !is_half(c.left_dtype) || !lies_well)
    fail(ErrorCode::invalid_file, "the contract promises more than the matrix units can do");
  routine.features.insert(feature);
  if (target.has(warpgroup_feature)) routine.features.insert(warpgroup_feature);
  if (tile.turns != 0) return add_persistent_tiles(request, c, tile, routine);
  MatrixContraction(request, c, tile, parts, routine).generate();
}

void add_matrix_tiles(const Request& request, Routine& routine) {
  const Contraction c = Contraction(request).along_its_stores();
  const MatrixTile tile = choose_matrix_tile(request, c, routine);
  add_matrix_tiles(request, c, tile, tile.parts(c, request.target), routine);
}

Routine gpu_matrix_pixel_sums(const Request& request) {
  if (!sums_over_pixels(request.body, *find_contraction(request.body)) ||
      request.layouts[1].panel != 0)
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_matrix_pixel_sums can do");
  Routine routine;
  const Contraction c(request, Contraction::Rows::samples);
  const MatrixTile tile = choose_matrix_tile(request, c, routine);
  add_matrix_tiles(request, c, tile, tile.parts(c, request.target), routine);
  return routine;
}

Routine gpu_matrix_contraction(const Request& request) {
  Routine routine;
  add_matrix_tiles(request, routine);
  return routine;
}

}  // namespace turnout::kernels
