// The calls that Turnout makes into Open MPI or MPICH. The library is opened at run time. The two
// differ in their handles, which are addresses in one and integers in the other, and in nothing
// else that matters here.
#pragma once

#include <span>

#include "backends/distributed/launcher.h"
#include "backends/library_arguments.h"
#include "backends/shared_library.h"

namespace turnout {

/// One thread at a time may use it.
class Mpi {
 public:
  using Handle = intptr_t;

  /// Finds the library that suits `launcher`. Throws, with what to install, if there is none.
  static SharedLibrary find_library(const Launcher& launcher);

  /// Starts MPI, unless the program has done so.
  explicit Mpi(SharedLibrary library);

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether a thread other than the first may call it.
  bool allows_threads() const { return allows_threads_; }
  /// Whether the program has started it, and so ends it too.
  bool is_borrowed() const { return is_borrowed_; }
  bool has_ended() const;

  /// Begins a bitwise and over all ranks. Both lists must last until `is_done` holds.
  Handle start_and(std::span<const uint64_t> given, std::span<uint64_t> result) const;
  bool is_done(Handle& request) const;

  /// Returns when it is done. `call` has numbers for sizes.
  void run(const CollectiveArguments& call, const std::byte* input, std::byte* output) const;

  void end() const;
  /// Ends all ranks.
  void abort(int status) const;

 private:
  /// A constant of the interface, as each library spells it.
  Handle constant(const char* in_open_mpi, Handle in_mpich) const;
  void check(int status) const;

  SharedLibrary library_;
  bool is_open_mpi_ = library_.find("ompi_mpi_comm_world").address != nullptr;
  Handle world_ = constant("ompi_mpi_comm_world", 0x44000000);
  Handle byte_ = constant("ompi_mpi_byte", 0x4c00010d);
  Handle u32_ = constant("ompi_mpi_uint32_t", 0x4c00043d);
  Handle u64_ = constant("ompi_mpi_uint64_t", 0x4c00083e);
  Handle f32_ = constant("ompi_mpi_float", 0x4c00040a);
  Handle f64_ = constant("ompi_mpi_double", 0x4c00080b);
  Handle sum_ = constant("ompi_mpi_op_sum", 0x58000003);
  Handle and_ = constant("ompi_mpi_op_band", 0x58000006);

  using Reduce = int(const void*, void*, int, Handle, Handle, Handle);
  using Move = int(const void*, int, Handle, void*, int, Handle, Handle);
  Reduce* all_reduce_ = library_["MPI_Allreduce"];
  Reduce* reduce_scatter_ = library_["MPI_Reduce_scatter_block"];
  Move* all_gather_ = library_["MPI_Allgather"];
  Move* all_to_all_ = library_["MPI_Alltoall"];
  int (*broadcast_)(void*, int, Handle, int, Handle) = library_["MPI_Bcast"];
  int (*start_reduce_)(const void*, void*, int, Handle, Handle, Handle,
                       Handle*) = library_["MPI_Iallreduce"];
  int (*test_)(Handle*, int*, void*) = library_["MPI_Test"];

  Handle own_ = 0;  // a copy of the world, so that the program's own messages stay apart
  int rank_ = 0;
  int size_ = 1;
  bool allows_threads_ = false;
  bool is_borrowed_ = false;
};

}  // namespace turnout
