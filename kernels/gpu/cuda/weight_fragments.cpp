// Quantized weights by a few dozen rows, straight from registers. A warp takes one panel as the
// left operand of `mma`, and the rows as the right one. Any order of the depth gives the same sum,
// so each thread decodes a stretch of its own, and the rows are stored to match when they are
// rounded. Nothing passes through shared memory, and no warp waits for another.

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/block_panels.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

constexpr int warps = 8;  // of a group, which share the rows in the cache
constexpr int height = 32;
constexpr int team = 4;  // the threads that share a column
constexpr int lanes = 8;

struct Fragments {
  static constexpr std::string_view algorithm = "weight-fragments";
  int parts;  // of the depth
  TURNOUT_FIELDS(parts)
};

class FragmentProduct {
 public:
  FragmentProduct(const Request& request, Routine& routine)
      : request_(request),
        c_(request),
        routine_(routine),
        half_(c_.left_dtype == DType::f32 ? DType::bf16 : c_.left_dtype),
        own_(c_.depth.divisible_by(team * 64) ? 64 : 32),
        stretches_(c_.depth.value() / (team * own_)),
        parts_(choose_parts()),
        // The rows follow the sums of the parts.
        start_(parts_ == 1 ? 0 : round_up(2 * parts_ * c_.rows * c_.columns, 64)) {}

  void generate() {
    round_rows();
    builder_ = make_gpu_builder(request_, routine_);
    const std::unique_ptr<MatrixUnits> units =
        builder_->matrix_units(half_, warps * MatrixUnits::threads);
    const std::vector<Axis> axes = {{"part", parts_},
                                    {"across", ceil_divide(c_.columns, warps * gpu_panel)},
                                    {"down", ceil_divide(c_.rows, height)}};
    routine_.launches.push_back(
        builder_->finish(element_count(extents_of(axes)), warps * MatrixUnits::threads,
                         c_.operations(), [&](const Register& task, const Register&) {
                           emit_task(*units, Point{}.at(axes, task).variables);
                         }));
    routine_.checks = c_.epilogue.checks;
    routine_.features.insert(matrix_feature(half_));
    if (parts_ != 1) add_sum_of_parts(request_, c_, parts_, routine_);
    routine_.scratch_bytes = 2 * (start_ + most_fragment_rows * c_.depth);
  }

 private:
  /// Enough warps keep the memory busy, and each further part is written and read again.
  int choose_parts() {
    std::vector<Fragments> candidates;
    for (int parts = 1; parts <= std::min<int64_t>(stretches_, 32); ++parts) {
      if (stretches_ % parts == 0) candidates.push_back({parts});
    }
    const double wanted = 20.0 * request_.target.limits.units /
                          static_cast<double>(typical_value(ceil_divide(c_.columns, gpu_panel)));
    return choose(request_, routine_, candidates,
                  [&](const Fragments& each) { return std::abs(std::log(each.parts / wanted)); })
        .parts;
  }

  /// In halves. A warp's threads read neighbouring vectors.
  Size place_of(const Size& stretch, const Size& vector, const Size& row,
                const Size& member) const {
    return start_ +
           (((stretch * (own_ / lanes) + vector) * most_fragment_rows + row) * team + member) *
               lanes;
  }

  void round_rows() {
    Shape index;
    Formula rounding;
    for (const int64_t extent : {stretches_, int64_t{team}, int64_t{own_ / lanes}, int64_t{lanes}})
      rounding.axes.push_back(
          {name_of(index.emplace_back(index_variable(fmt::format("axis{}", index.size()), extent))),
           extent});
    rounding.axes.insert(rounding.axes.begin(), {name_of(c_.row), c_.rows});
    std::erase_if(rounding.axes, [](const Axis& axis) { return axis.extent == 1; });
    const Size step = (index[0] * team + index[1]) * own_ + index[2] * lanes + index[3];
    rounding.terms =
        Element::loaded(0, c_.left_dtype, c_.left_address.substitute(name_of(c_.step), step))
            .formula.terms;
    rounding.stores = {
        {Argument::scratch, 0, place_of(index[0], index[2], c_.row, index[1]) + index[3], half_}};
    rounding.operations = c_.rows * c_.depth;
    add_loops(request_, rounding, routine_);
  }

  void emit_task(MatrixUnits& units, const Variables& task) {
    const Register thread = builder_->thread();
    const Register first_column = task.at("across") * (warps * gpu_panel);
    const int each = static_cast<int>(stretches_ / parts_);
    const Register first = task.at("part") * each;
    member_ = thread & like(thread, team - 1);
    line_ = (thread >> 2) & like(thread, 7);
    column_ = first_column + (thread >> 5) * gpu_panel + line_;
    first_row_ = task.at("down") * height;
    prefetch_panels(*builder_, c_, first_column, warps, first * (team * own_),
                    int64_t{each} * team * own_, warps * MatrixUnits::threads);
    const Registers sums =
        builder_->loop(first, first + each, 1, Registers(height / 2, builder_->real(DType::f32, 0)),
                       [&](const Register& stretch, const Registers& so_far) {
                         return add_stretch(units, stretch, so_far);
                       });
    write(sums, task.at("part"));
  }

  Registers add_stretch(MatrixUnits& units, const Register& stretch, Registers sums) {
    const int count = std::min(own_, info(c_.right_dtype).block_elements);
    std::array<std::vector<ColumnPiece>, 2> pieces;  // by column
    for (const int which : {0, 1}) {
      for (int i = 0; i < own_; i += count)
        pieces.at(which).emplace_back(
            *builder_, c_, minimum(column_ + (8 * which), builder_->size(c_.columns - 1)),
            (stretch * team + member_) * own_ + i, count);
    }
    const int vectors_of_stretch = own_ / lanes * most_fragment_rows;
    const Pointer rows = builder_->offset(
        builder_->buffer(Argument::scratch, DType::u16),
        builder_->size(start_) +
            ((stretch * vectors_of_stretch + first_row_ + line_) * team + member_) * lanes);
    for (int i = 0; i < own_; i += lanes) {
      Registers vectors;  // for each eight rows
      for (int row = 0; row < height; row += 8) {
        const Size further = place_of(0, i / lanes, row, 0) - start_;
        vectors.push_back(builder_->load(
            {builder_->offset(rows, builder_->size(further)).address, DType::u32}, 4));
      }
      for (const int quad : {0, 1}) {
        const auto decoded = [&](int which) {
          return pieces.at(which)[i / count].quad((i % count / 4) + quad).scaled();
        };
        const Registers a = decoded(0);
        const Registers b = decoded(1);
        const MatrixUnits::Matrix left =
            units.as_left({a[0], a[1], b[0], b[1], a[2], a[3], b[2], b[3]});
        for (int square = 0; square < height / MatrixUnits::side; ++square) {
          MatrixUnits::Matrix right;
          for (int j = 0; j < 4; ++j)
            right.push_back(extract(vectors[(2 * square) + (j / 2)], (2 * quad) + (j % 2)));
          const auto own = sums.begin() + (8 * square);
          std::ranges::copy(units.multiply({&left, 1}, {&right, 1}, {own, own + 8}), own);
        }
      }
    }
    return sums;
  }

  void write(const Registers& sums, const Register& part) {
    const Formula formula = parts_ == 1 ? c_.epilogue : c_.write_part(parts_);
    for (int i = 0; i < std::ssize(sums); ++i) {
      const int down = (i % 2) + (8 * (i / 4));
      const Register row = first_row_ + member_ * 2 + down;
      const int across = 8 * (i / 2 % 2);
      const Register column = column_ + across;
      builder_->if_then((row < builder_->size(c_.rows)) & (column < builder_->size(c_.columns)),
                        [&] {
                          const Point point = c_.point(builder_->index(0), row, column)
                                                  .with(name_of(Contraction::part(parts_)), part);
                          Evaluator evaluator(*builder_, formula, point,
                                              {{parts_ == 1 ? c_.product_term : 0, sums[i]}});
                          emit_stores({&evaluator, 1}, formula.stores);
                        });
    }
  }

  const Request& request_;
  const Contraction c_;
  Routine& routine_;
  DType half_;
  int own_;  // the elements of a thread's stretch
  int64_t stretches_;
  int parts_;
  Size start_;
  std::unique_ptr<GpuBuilder> builder_;
  // Of the thread that is being written.
  Register member_, line_, column_, first_row_;
};

}  // namespace

bool suits_weight_fragments(const Request& request) {
  const Contraction c(request);
  return request.target.descriptor().matrices == MatrixAccess::fragments &&
         request.target.has(matrix_feature(DType::bf16)) && is_quantized(c.right_dtype) &&
         request.layouts[1].panel == gpu_panel && c.depth.is_constant() && c.depth != 0 &&
         c.depth.divisible_by(team * 32);
}

void add_weight_fragments(const Request& request, Routine& routine) {
  FragmentProduct(request, routine).generate();
}

}  // namespace turnout::kernels
