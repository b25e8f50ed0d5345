// Chooses how many threads share a query.
#include "kernels/gpu/attention/attention.h"

#include <cmath>

#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct QueryTeam {
  static constexpr std::string_view algorithm = "attention";
  static constexpr int whole_group = 256;

  int threads;  // for each query: 1, those of a tile, or a whole group
  TURNOUT_FIELDS(threads)
};

/// In microseconds. The larger of one group's time and that of the waves of all.
double estimate(const QueryTeam& team, const AttentionForm& form, const Target& target,
                bool on_matrix_units) {
  const auto typical = [](const Size& size) { return static_cast<double>(typical_value(size)); };
  const double queries = typical(form.batches * form.rows);
  const double keys = typical(form.columns);
  const auto features = static_cast<double>(form.sizes.width + form.sizes.value_width);
  const double at_once = 4.0 * target.limits.units;
  if (team.threads == 1)
    return 2 + (keys * std::max(0.25, queries * (10 + features) * 4e-5 / target.limits.units));
  if (team.threads == QueryTeam::whole_group) {
    const double passes = keys * std::max(features, 64.0) / 32768;
    const double parts =
        std::clamp(at_once / 2 / std::max(queries, 1.0), 1.0, std::max(passes / 2, 1.0));
    return std::max(queries * parts / at_once, 1.0) * (2 + (1.5 * passes / parts));
  }
  const double groups = typical(form.batches * ceil_divide(form.rows, TileMultiplier::rows));
  const double block = std::max(features / 128, 0.7) * (on_matrix_units ? 1.2 : 8);
  return std::max(groups / at_once, 1.0) * (2.5 + (std::ceil(keys / 64) * block));
}

Routine attend(const Request& request, bool on_matrix_units) {
  constexpr int64_t most_single_rows = 16;
  constexpr int64_t most_features_of_thread = 64;
  const AttentionForm form(request);
  const int64_t features = form.sizes.width + form.sizes.value_width;
  const int64_t most_features =  // whose sums the registers hold
      on_matrix_units && request.target.has(warpgroup_feature) ? 256 : 128;
  Routine routine;
  const auto add_best = [&](std::vector<QueryTeam> teams) {
    if (features <= most_features_of_thread && form.columns.is_constant()) teams.push_back({1});
    const QueryTeam team = choose(request, routine, teams, [&](const QueryTeam& each) {
      return estimate(each, form, request.target, on_matrix_units);
    });
    if (team.threads == 1) return attend_by_threads(request, form, routine);
    if (team.threads == QueryTeam::whole_group) return attend_by_rows(request, form, routine);
    attend_by_tiles(request, form, on_matrix_units, routine);
  };
  const QueryTeam in_tiles{TileMultiplier::team};
  const QueryTeam by_rows{QueryTeam::whole_group};
  if (form.mixtures() == 2 && features > most_features) {
    for (const int only : {0, 1})
      attend_by_tiles(request, AttentionForm(request, only), on_matrix_units, routine);
  } else if (form.sizes.gives != Attention::Result::output || form.has_companion()) {
    attend_by_tiles(request, form, on_matrix_units, routine);
  } else {
    add_by_size(
        routine, form.rows, most_single_rows,
        [&] {
          // A decoding step's keys grow, so their number now says little.
          const bool are_keys_few = provably_at_most(form.columns, 256);
          add_best(are_keys_few ? std::vector{by_rows, in_tiles} : std::vector{by_rows});
        },
        [&] { add_best({in_tiles}); });
  }
  if (std::ssize(request.body.outputs()) > AttentionForm::query_output)
    attend_by_tiles(request, AttentionForm(request, AttentionForm::query_output), on_matrix_units,
                    routine);
  return routine;
}

}  // namespace

Routine gpu_attention(const Request& request) { return attend(request, false); }

Routine gpu_matrix_attention(const Request& request) {
  const DType dtype = Attention(request.body, *find_attention(request.body)).dtype;
  if (!request.target.has(matrix_feature(dtype)))
    fail(ErrorCode::invalid_file, "the device has no matrix units for {}", dtype);
  return attend(request, true);
}

}  // namespace turnout::kernels
