#include "backends/distributed/mpi.h"

#include <fmt/ranges.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>

namespace turnout {
namespace {

constexpr const char* library_variable = "TURNOUT_MPI_LIBRARY";

/// Those of conda, pip and environment modules lie beside their launcher, unknown to the loader.
std::filesystem::path folder_beside_launcher() {
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path ? path : "");
  std::error_code unreadable;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::filesystem::exists(std::filesystem::path(folder) / "mpiexec", unreadable))
      return std::filesystem::path(folder) / ".." / "lib";
  }
  return {};
}

std::vector<const char*> files_of(Launcher::Family family) {
  std::vector<const char*> files;
  if (family != Launcher::Family::mpich) files.push_back("libmpi.so.40");
  if (family != Launcher::Family::open_mpi)
    files.insert(files.end(), {"libmpi.so.12", "libmpich.so.12"});
  return files;
}

}  // namespace

SharedLibrary Mpi::find_library(const Launcher& launcher) {
  if (const char* const chosen = std::getenv(library_variable))
    return with_context(library_variable, [&] { return SharedLibrary(chosen); });
  const std::vector<const char*> files = files_of(launcher.family);
  for (const char* file : files) {
    if (dlopen(file, RTLD_NOW | RTLD_NOLOAD)) return SharedLibrary(file);
  }
  const std::filesystem::path beside = folder_beside_launcher();
  std::error_code unreadable;
  for (const char* file : files) {
    if (!beside.empty() && std::filesystem::exists(beside / file, unreadable))
      return SharedLibrary((beside / file).c_str());
  }
  std::vector<std::string> faults;
  for (const char* file : files) {
    try {
      return SharedLibrary(file);
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
  fail(ErrorCode::device_unavailable,
       "{} has started {} ranks, which need MPI, but {}; install Open MPI or MPICH, or name the "
       "library in {}",
       launcher.name, launcher.ranks, fmt::join(faults, ", and "), library_variable);
}

Mpi::Mpi(SharedLibrary library) : library_(library) {
  int (*has_started)(int*) = library_["MPI_Initialized"];
  int (*start)(int*, char***, int, int*) = library_["MPI_Init_thread"];
  int (*thread_level)(int*) = library_["MPI_Query_thread"];
  int (*duplicate)(Handle, Handle*) = library_["MPI_Comm_dup"];
  int (*set_handler)(Handle, Handle) = library_["MPI_Comm_set_errhandler"];
  int (*rank_in)(Handle, int*) = library_["MPI_Comm_rank"];
  int (*size_of)(Handle, int*) = library_["MPI_Comm_size"];
  if (has_ended()) fail(ErrorCode::device_unavailable, "the program has finalized MPI already");
  int started = 0;
  check(has_started(&started));
  is_borrowed_ = started != 0;
  constexpr int serialized = 2;
  int level = 0;
  check(is_borrowed_ ? thread_level(&level) : start(nullptr, nullptr, serialized, &level));
  allows_threads_ = level >= serialized;
  check(duplicate(world_, &own_));
  check(set_handler(own_, constant("ompi_mpi_errors_return", 0x54000001)));
  check(rank_in(own_, &rank_));
  check(size_of(own_, &size_));
}

Mpi::Handle Mpi::constant(const char* in_open_mpi, Handle in_mpich) const {
  if (!is_open_mpi_) return in_mpich;
  // A program that links Open MPI holds these objects itself.
  void* const in_program = dlsym(RTLD_DEFAULT, in_open_mpi);
  return reinterpret_cast<Handle>(in_program ? in_program : library_[in_open_mpi].address);
}

void Mpi::check(int status) const {
  if (status == 0) return;
  int (*describe)(int, char*, int*) = library_["MPI_Error_string"];
  std::array<char, 2048> text{};
  int length = 0;
  describe(status, text.data(), &length);
  std::ranges::replace(text, '\n', ' ');
  fail(ErrorCode::io, "MPI fails: {}", text.data());
}

bool Mpi::has_ended() const {
  int (*ask)(int*) = library_["MPI_Finalized"];
  int has = 0;
  return ask(&has) != 0 || has != 0;
}

Mpi::Handle Mpi::start_and(std::span<const uint64_t> given, std::span<uint64_t> result) const {
  Handle request = 0;
  check(start_reduce_(given.data(), result.data(), static_cast<int>(given.size()), u64_, and_, own_,
                      &request));
  return request;
}

bool Mpi::is_done(Handle& request) const {
  std::array<int64_t, 8> status{};  // larger than either library's
  int is_done = 0;
  check(test_(&request, &is_done, status.data()));
  return is_done != 0;
}

void Mpi::run(const CollectiveArguments& call, const std::byte* input, std::byte* output) const {
  using enum CollectiveArguments::Kind;
  const int64_t bytes = call.count.value() * byte_width(call.dtype);
  if (bytes == 0) return;
  // Unsigned sums wrap as signed ones do, and complex numbers add by parts.
  const DType part = part_type(call.dtype);
  const int width = byte_width(part) < 4 ? 1 : byte_width(part);
  const Handle as_bits = width == 1 ? byte_ : (width == 4 ? u32_ : u64_);
  const Handle type = part == DType::f32 ? f32_ : (part == DType::f64 ? f64_ : as_bits);

  if (call.kind == all_reduce || call.kind == broadcast) {
    if (call.kind == broadcast && rank_ == call.root) std::memcpy(output, input, bytes);
    constexpr int64_t most_bytes = 1 << 30;  // counts have 32 bits
    for (int64_t done = 0; done < bytes; done += most_bytes) {
      const auto count = static_cast<int>(std::min(bytes - done, most_bytes) / width);
      check(call.kind == broadcast
                ? broadcast_(output + done, count, type, call.root, own_)
                : all_reduce_(input + done, output + done, count, type, sum_, own_));
    }
    return;
  }
  if (!std::in_range<int>(bytes / width * size_))
    fail(ErrorCode::unsupported, "MPI takes under 2^31 elements in one call, found {}",
         bytes / width * size_);
  const auto count = static_cast<int>(bytes / width);
  if (call.kind == reduce_scatter)
    return check(reduce_scatter_(input, output, count, type, sum_, own_));
  check((call.kind == all_gather ? all_gather_ : all_to_all_)(input, count, type, output, count,
                                                              type, own_));
}

void Mpi::end() const {
  int (*finalize)() = library_["MPI_Finalize"];
  if (!is_borrowed_) finalize();
}

void Mpi::abort(int status) const {
  int (*abort_all)(Handle, int) = library_["MPI_Abort"];
  abort_all(world_, status);
}

}  // namespace turnout
