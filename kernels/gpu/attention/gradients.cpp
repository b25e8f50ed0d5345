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
  constexpr int stretch = 2;
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const std::vector<Axis> axes = {{"batch", queries.batches},
                                  {"block", ceil_divide(queries.rows, TileMultiplier::rows)}};
  const int each = static_cast<int>(queries.mixed.width) / TileMultiplier::team;
  const auto body = [&](const Register& task, const Register& /*thread*/) {
    const Variables at = Point{}.at(axes, task).variables;
    const Pointer block =
        builder->offset(builder->buffer(Argument::scratch, DType::f32),
                        task * (TileMultiplier::rows * each * TileMultiplier::team));
    Registers sums;
    for (int i = 0; i < 2 * each / 4; ++i) {
      const Register vector =
          builder->load(builder->offset(block, TileMultiplier::place_of_sums(*builder, i) * 4), 4);
      for (int lane = 0; lane < 4; ++lane) sums.push_back(extract(vector, lane));
    }
    for (const int which : {0, 1}) {
      const Register number =
          at.at("block") * TileMultiplier::rows + TileMultiplier::own_row(*builder, which);
      const Registers own(sums.begin() + (which * each), sums.begin() + ((which + 1) * each));
      builder->if_then(number < builder->size(queries.rows), [&] {
        const Point row = queries.at_row(at.at("batch"), number);
        for (int i = 0; i < each; i += stretch) {
          const Point point = queries.at_feature(row, TileMultiplier::own(*builder, i, stretch));
          queries.store({point.variables, name_of(queries.feature), stretch},
                        assemble({own[i], own[i + 1]}));
        }
        if (queries.may_hide())
          builder->if_then(has_nan(own), [&] { repair_row(*builder, queries, row, stretch); });
      });
    }
  };
  const Size blocks = element_count(extents_of(axes));
  routine.launches.push_back(builder->finish(
      blocks, TileMultiplier::threads, blocks * TileMultiplier::rows * queries.mixed.width, body));
}

}  // namespace

Routine gpu_attention_gradients(const Request& request) {
  if (std::ssize(request.body.outputs()) <= AttentionForm::query_output ||
      !request.target.has(warpgroup_feature))
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_attention_gradients can do");
  const AttentionForm keys(request);
  const AttentionForm queries(request, AttentionForm::query_output);
  const Size count =
      queries.batches * round_up(queries.rows, TileMultiplier::rows) * queries.mixed.width;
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
  attend_by_adding_tiles(request, keys, routine);
  round_sums(request, queries, routine);
  return routine;
}

}  // namespace turnout::kernels
