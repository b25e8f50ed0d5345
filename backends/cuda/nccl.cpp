#include <algorithm>
#include <cstring>

#include "backends/cuda/library_call.h"
#include "backends/distributed/communicator.h"
#include "backends/distributed/courier.h"

namespace turnout::cuda {
namespace {

struct UniqueId {
  std::array<char, 128> bytes;
};

struct Api {
  using Reduce = Status(const void*, void*, std::size_t, int, int, Handle, Handle);
  using Message = Status(void*, std::size_t, int, int, Handle, Handle);

  SharedLibrary library = loaded_library("nccl");
  const char* (*error_string)(Status) = library["ncclGetErrorString"];
  Status (*make_id)(UniqueId*) = library["ncclGetUniqueId"];
  Status (*join)(Handle*, int, UniqueId, int) = library["ncclCommInitRank"];
  Reduce* all_reduce = library["ncclAllReduce"];
  Reduce* reduce_scatter = library["ncclReduceScatter"];
  Reduce* broadcast = library["ncclBroadcast"];  // with the root in place of an operation
  Status (*all_gather)(const void*, void*, std::size_t, int, Handle,
                       Handle) = library["ncclAllGather"];
  Message* send = library["ncclSend"];
  Message* receive = library["ncclRecv"];
  Status (*begin_group)() = library["ncclGroupStart"];
  Status (*end_group)() = library["ncclGroupEnd"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

/// Not a device's fault, since no other device can stand in for it on one rank alone.
void check_status(Status status) {
  if (status != 0) fail(ErrorCode::io, "NCCL fails: {}", api().error_string(status));
}

/// NCCL's own communicator, for the GPU of the present context. MPI introduces the ranks.
Handle connect(Communicator& job) {
  static constinit SlowMutex mutex;
  static constinit Handle connection = nullptr;
  static constinit int connected_gpu = 0;
  int gpu = 0;
  check(driver().context_device(&gpu), "query the device");
  const std::scoped_lock lock(mutex);
  if (connection && gpu != connected_gpu)
    fail(ErrorCode::invalid_argument,
         "a rank communicates from one GPU, and this one has used another");
  if (connection) return connection;

  std::string uuid(16, '\0');
  check(driver().device_uuid(uuid.data(), gpu), "query the device");
  const std::vector<std::string> gpus = job.share("the start of NCCL", uuid);
  for (auto own = gpus.begin(); own != gpus.end(); ++own) {
    if (const auto first = std::find(gpus.begin(), own, *own); first != own) {
      fail(ErrorCode::invalid_argument,
           "ranks {} and {} use the same GPU, which NCCL refuses; name the device 'cuda' with no "
           "number, or let them see only that GPU, so that they go through MPI",
           first - gpus.begin(), own - gpus.begin());
    }
  }
  const SynchronizingCall call;
  UniqueId id{};
  if (job.rank() == 0) check_status(api().make_id(&id));
  std::ranges::copy(job.share("the start of NCCL", {id.bytes.begin(), id.bytes.end()})[0],
                    id.bytes.begin());
  Handle made = nullptr;
  check_status(api().join(&made, job.size(), id, job.rank()));
  connected_gpu = gpu;
  return connection = made;
}

/// NCCL's number for what it sums. Complex numbers add by parts.
int summed_type(DType dtype) {
  const DType part = part_type(dtype);
  if (is_float(part)) return part == DType::f32 ? 7 : 8;
  return byte_width(part) == 4 ? 3 : 5;
}

class Collective : public LibraryCall {
 public:
  explicit Collective(const CollectiveArguments& call) : errand_(call, "NCCL") {}

  void announce() override {
    Communicator& job = communicator_for(errand_);
    job.agree(errand_);
    if (!connection_) connection_ = connect(job);
  }

  void enqueue(Handle stream, std::span<const int64_t> buffers,
               const Memory& /*workspace*/) override {
    using enum CollectiveArguments::Kind;
    constexpr int as_bytes = 1;
    constexpr int sum = 0;
    const CollectiveArguments& call = errand_.call;
    const int64_t bytes = call.count.value() * byte_width(call.dtype);
    auto* const input = as_pointer<std::byte>(buffers[0]);
    auto* const output = as_pointer<std::byte>(buffers[1]);
    if (bytes == 0) return;
    if (call.sums()) {
      return check_status((call.kind == all_reduce ? api().all_reduce : api().reduce_scatter)(
          input, output, bytes / byte_width(part_type(call.dtype)), summed_type(call.dtype), sum,
          connection_, stream));
    }
    if (call.kind == broadcast)
      return check_status(
          api().broadcast(input, output, bytes, as_bytes, call.root, connection_, stream));
    if (call.kind == all_gather)
      return check_status(api().all_gather(input, output, bytes, as_bytes, connection_, stream));
    check_status(api().begin_group());
    for (int peer = 0; peer < call.ranks; ++peer) {
      // The end of the group reports what fails here.
      api().send(input + (peer * bytes), bytes, as_bytes, peer, connection_, stream);
      api().receive(output + (peer * bytes), bytes, as_bytes, peer, connection_, stream);
    }
    check_status(api().end_group());
  }

 private:
  Errand errand_;
  Handle connection_ = nullptr;
};

struct Nccl : Library {
  std::unique_ptr<LibraryCall> prepare(const LibraryArguments& arguments,
                                       int64_t /*allowance*/) override {
    return std::make_unique<Collective>(std::get<CollectiveArguments>(arguments));
  }
};

}  // namespace

std::unique_ptr<Library> open_nccl() { return std::make_unique<Nccl>(); }

void bind_nccl() {
  if (Communicator* job = Communicator::current(); job && job->shares_gpu(Backend::cuda))
    fail(ErrorCode::device_unavailable,
         "the ranks share a GPU, so their collectives go through MPI");
  api();
}

}  // namespace turnout::cuda
