// What `mpirun` or `srun` has told this process through its environment.
#pragma once

#include <optional>
#include <string_view>

namespace turnout {

struct Launcher {
  /// The MPI that it belongs to. Slurm starts either.
  enum class Family : std::uint8_t { open_mpi, mpich, either };

  std::string_view name;
  Family family;
  int ranks;
  int ranks_here;  // on this host

  /// Nothing if the process was started in another way.
  static std::optional<Launcher> find();
};

}  // namespace turnout
