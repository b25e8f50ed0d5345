// All three gradients of attention from one pass over the scores. A tile of keys holds only a share
// of each query's gradient, so those are added atomically, in f32, and rounded afterwards.

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct GradientPasses {
  static constexpr std::string_view algorithm = "attention-gradients";
  int passes;  // over the scores
  TURNOUT_FIELDS(passes)
};

void clear_sums(const Request& request, const Size& count, Routine& routine) {
  const Size element = index_variable("element", count);
  Formula zeros{.axes = {{name_of(element), count}}, .operations = count};
  zeros.terms.push_back({.kind = Term::Kind::literal,
                         .dtype = DType::f32,
                         .literal = Array::of_reals(DType::f32, {}, {0})});
  zeros.stores = {{Argument::scratch, 0, element, DType::f32}};
  add_loops(request, zeros, routine);
}

void round_sums(const Request& request, const AttentionForm& queries, Routine& routine) {
  constexpr int lanes = GpuBuilder::vector_lanes;
  constexpr int rows_at_once = TileMultiplier::threads / TileMultiplier::team;
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const Size rows = queries.batches * queries.rows;
  const Size address = queries.stored().plain_load()->size;
  const auto body = [&](const Register& task, const Register& thread) {
    const Register number =
        task * rows_at_once + divide_natural(thread, like(thread, TileMultiplier::team));
    const Variables at = Point{}
                             .at({{"batch", queries.batches}, {"row", queries.rows}},
                                 minimum(number, builder->size(rows - 1)))
                             .variables;
    const Point row = queries.at_row(at.at("batch"), at.at("row"));
    std::vector<std::pair<Point, Register>> vectors;
    Registers all;
    for (int i = 0; i < queries.mixed.width / TileMultiplier::team; i += lanes) {
      const Point point{queries.at_feature(row, TileMultiplier::own(*builder, i, lanes)).variables,
                        name_of(queries.feature), lanes};
      const Register sums =
          builder->load(builder->offset(builder->buffer(Argument::scratch, DType::f32),
                                        builder->size(address, point.variables)),
                        lanes);
      vectors.emplace_back(point, sums);
      for (int lane = 0; lane < lanes; ++lane) all.push_back(extract(sums, lane));
    }
    builder->if_then(number < builder->size(rows), [&] {
      for (const auto& [point, sums] : vectors) queries.store(point, sums);
      if (queries.may_hide())
        builder->if_then(has_nan(all), [&] { repair_row(*builder, queries, row, lanes); });
    });
  };
  routine.launches.push_back(builder->finish(
      ceil_divide(rows, rows_at_once), TileMultiplier::threads, rows * queries.mixed.width, body));
}

}  // namespace

Routine gpu_attention_gradients(const Request& request) {
  if (std::ssize(request.body.outputs()) <= AttentionForm::query_output ||
      !request.target.has(warpgroup_feature))
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_attention_gradients can do");
  const AttentionForm keys(request);
  const AttentionForm queries(request, AttentionForm::query_output);
  const Size count = queries.batches * queries.rows * queries.mixed.width;
  // The registers hold three sets of sums only for narrow heads.
  const bool suits = suits_warpgroups(keys) && keys.sizes.width + keys.sizes.value_width == 128;
  Routine routine{.scratch_bytes = count * 4};
  using Candidates = std::vector<GradientPasses>;
  if (choose(request, routine, suits ? Candidates{{1}, {2}} : Candidates{{2}}).passes == 2) {
    Routine apart = gpu_matrix_attention(request);
    std::tie(apart.schedules, apart.candidates) = std::tie(routine.schedules, routine.candidates);
    return apart;
  }
  clear_sums(request, count, routine);
  attend_by_tiles(request, keys, queries, routine);
  round_sums(request, queries, routine);
  return routine;
}

}  // namespace turnout::kernels
