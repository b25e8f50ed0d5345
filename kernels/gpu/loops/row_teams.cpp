#include "kernels/gpu/loops/row_teams.h"

#include <bit>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/loops/streams.h"

namespace turnout::kernels {
namespace {

class Preference {
 public:
  Preference(const Formula& formula, const Target& target)
      : formula_(formula),
        target_(target),
        lane_(formula.lane_axis()),
        is_read_once_(is_read_once(formula)) {
    const int wide = lanes_for(formula, target);
    if (lane_.extent.divisible_by(wide) && formula.is_regular(lane_.variable, wide))
      shape_.lanes = wide;
    int& team = shape_.team;
    team = formula.sequential ? 1 : std::min(choose_team(), most_threads(target));
    const int most = std::min(team == 64 ? 512 : 256, most_threads(target));
    shape_.threads = std::max(std::clamp(team * (lane_.reduced     ? 1
                                                 : holds_columns() ? 16
                                                                   : 8),
                                         128, most),
                              team);
    if ((lane_.reduced || team == 1) && !formula.sequential) {
      shape_.threads =
          enlarged_group(target, shape_.threads, element_count(extents_of(outer())) * team,
                         typical_value(steps()) * shape_.lanes * stream_bytes(formula) / team);
    }
    if (holds_columns()) shape_.held = 16;
    if (suits_cluster()) share_among_cluster();
  }

  const RowTeams& shape() const { return shape_; }

 private:
  std::vector<Axis> outer() const { return axes_in_vectors(formula_, false, shape_.lanes); }
  Size steps() const {
    return element_count(extents_of(axes_in_vectors(formula_, true, shape_.lanes)));
  }

  /// Short columns that are swept again, and enough of them to fill the device with small teams.
  bool holds_columns() const {
    return !lane_.reduced && !is_read_once_ && !formula_.sequential && steps().is_constant() &&
           steps().value() > 32 && steps().value() <= 256 &&
           typical_value(element_count(extents_of(outer()))) >= 32 * target_.limits.units;
  }

  int choose_team() const {
    // A length that is not known may turn out long.
    const int64_t length = steps().is_constant()
                               ? steps().value()
                               : std::min<int64_t>(steps().bounds().high,
                                                   std::max<int64_t>(typical_value(steps()), 64));
    const int64_t rows = typical_value(element_count(extents_of(outer())));
    const int64_t threads_to_fill = int64_t{1024} * target_.limits.units;
    int team =
        static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length, 1, 256))));
    if (!lane_.reduced) {
      if (holds_columns()) return std::max(team / 16, 1);
      if (length <= 32 || (rows >= threads_to_fill && length <= 1024)) return 1;
      if (rows <= target_.limits.units && length > 256) return 128;
      const bool is_sparse = length >= 512 && 16 * rows < threads_to_fill;
      if (is_sparse && target_.has("large_groups")) return 64;
      // Short columns are done sooner than a large team has combined its results.
      team = std::min(team / 4, 32);
      while (is_read_once_ && team > 8 && length < 12 * team && rows * team >= threads_to_fill)
        team /= 2;
      return team;
    }
    // Neighbouring short rows share cache lines, so little is lost if one thread takes each.
    if (length <= 4) return 1;
    if (length <= 16 && rows >= threads_to_fill && is_read_once_) {
      if (shape_.lanes == 1) return length >= 12 ? 2 : 1;
      return length >= 8 ? 4 : 2;
    }
    if (!is_read_once_ && (steps().is_constant() || length > 4096))
      return team_to_hold(length, rows);
    // The longer each member works, the less it counts that they combine their results.
    while (is_read_once_ && team > 32 && length < 16 * team && rows * team >= 8 * threads_to_fill)
      team /= 2;
    return team;
  }

  /// A row that is swept several times stays in the registers of its team, if it fits.
  int team_to_hold(int64_t length, int64_t rows) const {
    const int64_t each = rows * length >= int64_t{2048} * target_.limits.units ? 4 : 1;
    const auto wanted =
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>((length + each - 1) / each)));
    const int most = length > 1024 ? 1024 : 256;
    return static_cast<int>(std::clamp<int64_t>(wanted, 1, most));
  }

  /// One group would have to read much of so long a row again. On shorter ones, the barriers of a
  /// cluster cost more than that.
  bool suits_cluster() const {
    return target_.has(cluster_feature) && !formula_.sequential && lane_.reduced &&
           !is_read_once_ && steps().is_constant() && steps().value() > 12288;
  }

  void share_among_cluster() {
    constexpr int64_t most_groups = 8;
    int& team = shape_.team;
    // The largest groups have the fewest registers a thread.
    const auto held = [&] { return team == 1024 || count_streams(formula_) > 2 ? 8 : 16; };
    const auto groups = [&] { return ceil_divide(steps(), held() * team).value(); };
    for (team = 256; team < 1024 && groups() > most_groups;) team *= 2;
    shape_.held = held();
    shape_.threads = team;
    shape_.cluster = static_cast<int>(std::min(groups(), most_groups));
  }

  const Formula& formula_;
  const Target& target_;
  Axis lane_;
  bool is_read_once_;
  RowTeams shape_;
};

}  // namespace

bool is_read_once(const Formula& formula) {
  return count_reducing_sweeps(formula) == 1 &&
         std::ranges::none_of(
             formula.stores, [&](const Store& store) { return formula.is_reduced(store.address); });
}

std::vector<Axis> axes_in_vectors(const Formula& formula, bool reduced, int lanes) {
  const Axis lane = formula.lane_axis();
  std::vector<Axis> axes = formula.axes_of(reduced);
  if (std::erase_if(axes, [&](const Axis& axis) { return axis.variable == lane.variable; }) != 0)
    axes.push_back({lane.variable, floor_divide(lane.extent, lanes), reduced});
  return axes;
}

std::vector<RowTeams> row_teams(const Formula& formula, const Target& target, bool lists_all) {
  const RowTeams preferred = Preference(formula, target).shape();
  std::vector<RowTeams> found = {preferred};
  if (!lists_all || formula.sequential) return found;
  const Axis lane = formula.lane_axis();
  std::set<int> widths = {preferred.lanes};
  for (const int lanes : {4, 8}) {
    if (preferred.lanes >= 4 && lanes <= target.descriptor().most_lanes &&
        lane.extent.divisible_by(lanes) && formula.is_regular(lane.variable, lanes))
      widths.insert(lanes);
  }
  for (const int shift : {0, -1, 1, -2, 2}) {
    const int team = shift < 0 ? preferred.team >> -shift : preferred.team << shift;
    if (team < 1 || team > most_threads(target)) continue;
    for (const int lanes : widths) {
      for (const int least : {128, 512}) {
        const int threads = std::clamp(lane.reduced ? least : std::max(least, 8 * team), team,
                                       most_threads(target));
        if (least == 128 || team < least) found.push_back({lanes, team, threads, preferred.held});
      }
    }
  }
  return found;
}

}  // namespace turnout::kernels
