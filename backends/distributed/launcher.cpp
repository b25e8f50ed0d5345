#include "backends/distributed/launcher.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

namespace turnout {
namespace {

struct Variables {
  std::string_view name;
  Launcher::Family family;
  const char* ranks;
  const char* ranks_here;
};

/// An `mpirun` within a Slurm job sets both its own and Slurm's, so Slurm comes last.
constexpr auto launchers = std::to_array<Variables>({
    {"Open MPI's mpirun", Launcher::Family::open_mpi, "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MPICH's mpirun", Launcher::Family::mpich, "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"srun", Launcher::Family::either, "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
});

/// The number that it starts with, as in Slurm's `4(x2),3`, or else 0.
int number_in(const char* variable) {
  const char* const value = std::getenv(variable);
  const std::string_view text = value ? value : "";
  int number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return std::max(number, 0);
}

}  // namespace

std::optional<Launcher> Launcher::find() {
  for (const auto& [name, family, ranks, ranks_here] : launchers) {
    if (number_in(ranks) != 0 && number_in(ranks_here) != 0)
      return Launcher{name, family, number_in(ranks), number_in(ranks_here)};
  }
  // Some other launcher that speaks PMI, which does not tell how the ranks are placed.
  if (const int ranks = number_in("PMI_SIZE"))
    return Launcher{"the launcher", Family::either, ranks, 1};
  return std::nullopt;
}

}  // namespace turnout
