// A group stays on its multiprocessor and computes tile after tile. One warpgroup only copies slabs
// into a ring of stages, and runs ahead into the next tile. The others multiply, and finish each
// tile from their registers. Where they take turns, one's epilogue overlaps another's products.
#include "kernels/gpu/contraction/slab_reader.h"
#include "kernels/gpu/contraction/tile_order.h"
#include "kernels/gpu/cuda/ptx.h"
#include "kernels/gpu/cuda/stage_barriers.h"
#include "kernels/gpu/cuda/warpgroup.h"
#include "kernels/gpu/edges.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int warpgroup = MatrixTile::warpgroup;
constexpr int block_rows = SwizzledBlock::side;
constexpr int lanes = SlabLayout::lanes;
/// The columns of which four neighbouring threads hold a vector each.
constexpr int stretch = 4 * lanes;

/// Thread t of four holds the pairs numbered t of four vectors, and gets vector t.
Registers gather_vector(GpuBuilder& builder, Registers pairs) {
  for (const int distance : {1, 2}) {
    const Register is_upper = 0 < (builder.thread() & builder.index(distance));
    for (int low = 0; low < lanes; ++low) {
      if ((low & (2 * distance)) != 0) continue;
      const int high = low + (2 * distance);
      const Register got =
          ptx(builder, fmt::format("shfl.sync.bfly.b32 $0, $1, {}, 31, -1;", distance),
              {select(is_upper, pairs[low], pairs[high])}, {DType::f32})[0];
      pairs[low] = select(is_upper, got, pairs[low]);
      pairs[high] = select(is_upper, pairs[high], got);
    }
  }
  return pairs;
}

class PersistentContraction {
 public:
  PersistentContraction(const Request& request, const Contraction& c, const MatrixTile& tile,
                        Routine& routine)
      : request_(request),
        c_(c),
        tile_(tile),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        order_(c, tile, tile.parts(c, request.target)),
        slabs_(floor_divide(tile.slabs(c), order_.parts)),
        groups_(request.target.limits.units * tile.resident),
        blocks_(tile.rows / block_rows / tile.sharers()),
        left_(*builder_, c, 0, tile, true),
        right_(*builder_, c, 1, tile, true),
        stage_vectors_(left_.layout().vectors() + right_.layout().vectors()),
        array_(builder_->allocate_shared({DType::u32, 4},
                                         (tile.stages * stage_vectors_) + StageBarriers::vectors)),
        barriers_(*builder_, array_, tile.stages * stage_vectors_, tile.stages) {
    builder_->expect_resident_groups(tile.resident);
    builder_->keep_loads();
    if (right_.layout().along_depth) right_.join_pairs();
  }

  void generate() {
    routine_.launches.push_back(
        builder_->finish(min(order_.count(), groups_), tile_.threads, c_.operations(),
                         [&](const Register& task, const Register&) { emit_task(task); }));
    routine_.checks = c_.epilogue.checks;
    if (order_.parts != 1) add_sum_of_parts(request_, c_, order_.parts, routine_);
  }

 private:
  void emit_task(const Register& task) {
    // A small product mostly waits for its weights, which it can ask for while earlier kernels run.
    if (slabs_.is_constant() && slabs_ != 0 && provably_at_most(order_.count(), groups_)) {
      const TileOrder::Place place = order_.place(task);
      right_.aim(place.batch, place.first_column);
      right_.prefetch(place.part * builder_->size(slabs_),
                      static_cast<int>(std::min<int64_t>(slabs_.value(), 16)));
    }
    barriers_.initialize(warpgroup, tile_.sharers() * warpgroup / MatrixUnits::threads);
    const Register role = own_warpgroup(*builder_);
    const int multipliers = tile_.sharers() * tile_.turns;
    // Two warpgroups and a third leave each thread 168 registers, of which copying needs few.
    const int for_sums = blocks_ * tile_.columns / (adds_apart() ? 1 : 2);
    const int for_copying = for_sums > 128 ? 56 : 88;
    const bool moves_registers = multipliers == 2 && for_sums >= 96;
    const auto as_role = [&](const char* change, int registers, const auto& write) {
      return builder_->in_this_scope([&] {
        if (moves_registers)
          ptx(*builder_, fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", change, registers));
        write();
        return Registers{};
      });
    };
    builder_->if_else(
        equal(role, multipliers),
        [&] { return as_role("dec", for_copying, [&] { copy_tiles(task); }); },
        [&] {
          return as_role("inc", ((3 * 168) - for_copying) / 2, [&] { multiply_tiles(task, role); });
        });
  }

  /// The units round the sums of 8-bit floats coarsely, so each slab is summed by itself.
  bool adds_apart() const { return is_float8(c_.left_dtype); }

  /// Counts the slabs that the group has passed through the ring before tile `number`.
  Register slabs_before(const Register& number) const {
    return divide_natural(number, like(number, groups_)) * builder_->size(slabs_);
  }

  void copy_tiles(const Register& task) {
    builder_->for_each(task, builder_->size(order_.count()), groups_, [&](const Register& number) {
      const TileOrder::Place place = order_.place(number);
      left_.aim(place.batch, place.first_row);
      right_.aim(place.batch, place.first_column);
      builder_->for_each(builder_->index(0), builder_->size(slabs_), 1, [&](const Register& i) {
        const Register count = slabs_before(number) + i;
        const Register slab = place.part * builder_->size(slabs_) + i;
        const Register start = barriers_.stage_of(count) * stage_vectors_;
        barriers_.await_empty(count);
        left_.start_copies(slab, array_, start);
        right_.start_copies(slab, array_, start + left_.layout().vectors());
        barriers_.fill_after_copies(count);
      });
    });
    ptx(*builder_, "cp.async.wait_all;");
  }

  void multiply_tiles(const Register& task, const Register& role) {
    const Register zero = builder_->index(0);
    const Register turn = tile_.turns == 1 ? zero : role;
    const Register first_block = tile_.turns == 1 ? role * blocks_ : zero;
    const Register end = builder_->size(order_.count());
    // A barrier tells only odd rounds from even ones, so a warpgroup must wait for its turn.
    const auto pass_turn = [&](const char* how, const Register& whose, const Register& condition) {
      if (tile_.turns == 1) return;
      builder_->if_then(condition, [&] {
        ptx(*builder_, fmt::format("bar.{} $0, {};", how, 2 * warpgroup),
            {convert(whose + 1, DType::u32)});
      });
    };
    builder_->for_each(task + turn * groups_, end, int64_t{tile_.turns} * groups_,
                       [&](const Register& number) {
                         pass_turn("sync", turn, task < number);
                         const Register first = slabs_before(number);
                         const Register last = first + builder_->size(slabs_ - 1);
                         Registers sums = multiply(first, first_block);
                         pass_turn("arrive", 1 - turn, number + groups_ < end);
                         sums = await_products(sums);
                         barriers_.empty(last, first <= last);
                         write(sums, order_.place(number), first_block);
                       });
  }

  /// The last slab's products are still under way.
  Registers multiply(const Register& first, const Register& first_block) {
    const int each = tile_.columns / 2;
    const auto one_slab = [&](const Register& count, const Registers& sums) {
      const Register start = barriers_.stage_of(count) * stage_vectors_;
      barriers_.await_full(count);
      release_to_warpgroups(*builder_);
      Registers updated;
      for (int block = 0; block < blocks_; ++block) {
        WarpgroupProduct product{c_.left_dtype, c_.right_dtype, tile_.columns};
        for (int step = 0; step < tile_.depth; step += MatrixUnits::side) {
          const auto operand = [&](const SlabReader& reader, const Register& position) {
            return WarpgroupOperand::in_shared(*builder_, array_, start + position, step,
                                               reader.layout().along_depth);
          };
          product.steps.emplace_back(operand(left_, (first_block + block) * SwizzledBlock::vectors),
                                     operand(right_, builder_->index(left_.layout().vectors())));
        }
        const auto own = sums.begin() + (block * each);
        std::ranges::copy(
            product.start(*builder_, adds_apart() ? Registers{} : Registers(own, own + each)),
            std::back_inserter(updated));
      }
      if (!adds_apart()) updated = await_products(updated, blocks_);
      barriers_.empty(count - 1, first < count);
      if (!adds_apart()) return updated;
      updated = await_products(updated);
      for (std::size_t i = 0; i < updated.size(); ++i) updated[i] = updated[i] + sums[i];
      return updated;
    };
    return builder_->loop(first, first + builder_->size(slabs_), 1,
                          Registers(blocks_ * each, builder_->real(compute_type(c_.dtype), 0)),
                          one_slab);
  }

  /// Of the thread's `line`th row, in the stretch from `column` on.
  Registers vector_of(const Registers& sums, int line, int column) const {
    const int first = (line / 2 * tile_.columns / 2) + (column / 2) + (2 * (line % 2));
    Registers pairs;
    for (int i = 0; i < lanes; ++i) pairs.push_back(sums[first + (4 * (i / 2)) + (i % 2)]);
    return right_.layout().along_depth ? pairs : gather_vector(*builder_, pairs);
  }

  void write(const Registers& sums, const TileOrder::Place& place, const Register& first_block) {
    const bool is_whole = order_.parts == 1;
    Formula formula = is_whole ? c_.epilogue : c_.write_part(order_.parts);
    const bool has_odd_rows = !c_.rows.divisible_by(tile_.rows);
    const bool has_odd_columns = !c_.columns.divisible_by(tile_.columns);
    if (has_odd_rows || has_odd_columns) formula = with_edge(std::move(formula));
    const Register thread = builder_->thread();
    const Register own_row = place.first_row + first_block * block_rows +
                             ((thread >> 5) & like(thread, 3)) * 16 +
                             ((thread >> 2) & like(thread, 7));
    const Register own_column = place.first_column + (thread & like(thread, 3)) * lanes;
    int width = lanes;  // of an access
    while (width > 1 &&
           !(c_.columns.divisible_by(width) && formula.is_regular(name_of(c_.column), width)))
      width /= 2;
    const int lines = 2 * blocks_;
    const int pieces = lanes / width;  // of a vector
    const auto line_of = [&](int step) { return step / pieces % lines; };
    const auto offset_of = [&](int step) { return step / pieces / lines * stretch; };
    const auto point_at = [&](int step) {
      const int down = (line_of(step) / 2 * block_rows) + (line_of(step) % 2 * 8);
      Register row = own_row + down;
      Register column = own_column + (offset_of(step) + (step % pieces * width));
      Register distance = builder_->index(0);
      const auto keep_inside = [&](Register& position, const Size& last) {
        distance = minimum(distance, builder_->size(last) - position);
        position = minimum(position, builder_->size(last));
      };
      if (has_odd_rows) keep_inside(row, c_.rows - 1);
      if (has_odd_columns) keep_inside(column, c_.columns - width);
      const Point point = c_.point(place.batch, row, column)
                              .with(name_of(Contraction::part(order_.parts)), place.part);
      return at_distance({point.variables, name_of(c_.column), width}, distance);
    };
    // A load cannot pass a store, so those of a few vectors ahead are made first.
    const int steps = lines * pieces * tile_.columns / stretch;
    const int ahead = pieces * (std::ssize(sums) > 128 ? 2 : 4);
    Registers vector;
    for (int next = 0, done = -ahead; done < steps; ++next, ++done) {
      if (next < steps && formula.positions.empty()) {
        Evaluator early(*builder_, formula, point_at(next));
        for (int i = 0; i < std::ssize(formula.terms); ++i) {
          if (formula.terms[i].kind == Term::Kind::load && formula.terms[i].operands.empty())
            early.value(i);
        }
      }
      if (done < 0) continue;
      if (done % pieces == 0) vector = vector_of(sums, line_of(done), offset_of(done));
      const auto piece = vector.begin() + (done % pieces * width);
      Evaluator point(*builder_, formula, point_at(done),
                      {{is_whole ? c_.product_term : 0, assemble({piece, piece + width})}});
      emit_stores({&point, 1}, formula.stores);
    }
  }

  const Request& request_;
  const Contraction& c_;
  MatrixTile tile_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  TileOrder order_;
  Size slabs_;  // of each tile
  int groups_;  // that the device holds
  int blocks_;  // of 64 rows, which one warpgroup multiplies
  SlabReader left_, right_;
  int stage_vectors_;
  SharedArray array_;
  StageBarriers barriers_;
};

}  // namespace

void add_persistent_tiles(const Request& request, const Contraction& c, const MatrixTile& tile,
                          Routine& routine) {
  PersistentContraction(request, c, tile, routine).generate();
}

}  // namespace turnout::kernels
