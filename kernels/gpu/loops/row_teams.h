#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

/// How the threads of a GPU share the rows of a reduction.
struct RowTeams {
  static constexpr std::string_view algorithm = "rows";

  int lanes = 1;
  int team = 1;  // the threads of a group that share a row
  int threads = 128;
  int held = 8;     // the vectors of a row that each member keeps in registers
  int cluster = 1;  // the groups that share a row
  TURNOUT_FIELDS(lanes, team, threads, held, cluster)
};

/// Whether one sweep of a row computes all of `formula`.
bool is_read_once(const Formula& formula);

/// The reduced axes or the others. The lane axis goes last, and counts whole vectors.
std::vector<Axis> axes_in_vectors(const Formula& formula, bool reduced, int lanes);

/// The first is preferred. The others are listed only if `lists_all`.
std::vector<RowTeams> row_teams(const Formula& formula, const Target& target, bool lists_all);

}  // namespace turnout::kernels
