#include "backends/cuda/library_call.h"

namespace turnout::cuda {
namespace {

struct Api {
  SharedLibrary library = loaded_library("cufft");
  Status (*create)(int*) = library["cufftCreate"];
  Status (*destroy)(int) = library["cufftDestroy"];
  Status (*plan)(int, int, int64_t*, int64_t*, int64_t, int64_t, int64_t*, int64_t, int64_t, int,
                 int64_t, std::size_t*) = library["cufftMakePlanMany64"];
  Status (*set_allocating)(int, int) = library["cufftSetAutoAllocation"];
  Status (*set_workspace)(int, void*) = library["cufftSetWorkArea"];
  Status (*set_stream)(int, Handle) = library["cufftSetStream"];
  Status (*narrow)(int, void*, void*, int) = library["cufftExecC2C"];
  Status (*wide)(int, void*, void*, int) = library["cufftExecZ2Z"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

void check_status(Status status) {
  constexpr Status out_of_memory = 2;
  if (status != 0)
    fail(status == out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
         "cuFFT fails with status {}", status);
}

class Transform : public LibraryCall {
 public:
  explicit Transform(const FourierArguments& call)
      : length_(call.length.value()),
        is_wide_(call.dtype == DType::complex128),
        is_inverse_(call.inverse) {
    constexpr int complex64 = 0x29;
    constexpr int complex128 = 0x69;
    check_status(api().create(&plan_));
    std::size_t needed = 0;
    Status status = api().set_allocating(plan_, 0);
    if (status == 0)
      status = api().plan(plan_, 1, &length_, nullptr, 1, 0, nullptr, 1, 0,
                          is_wide_ ? complex128 : complex64, call.rows.value(), &needed);
    if (status != 0) api().destroy(plan_);
    check_status(status);
    workspace_bytes = static_cast<int64_t>(needed);
  }

  ~Transform() override {
    if (is_inherited(Backend::cuda)) return;
    const SynchronizingCall call;
    api().destroy(plan_);
  }

  void enqueue(Handle stream, std::span<const int64_t> buffers, const Memory& workspace) override {
    check_status(api().set_stream(plan_, stream));
    if (workspace_bytes > 0)
      check_status(api().set_workspace(plan_, as_pointer(workspace.address)));
    check_status((is_wide_ ? api().wide : api().narrow)(
        plan_, as_pointer(buffers[0]), as_pointer(buffers[1]), is_inverse_ ? 1 : -1));
  }

 private:
  int64_t length_;
  bool is_wide_;
  bool is_inverse_;
  int plan_ = 0;
};

struct Cufft : Library {
  std::unique_ptr<LibraryCall> prepare(const LibraryArguments& arguments,
                                       int64_t /*allowance*/) override {
    return std::make_unique<Transform>(std::get<FourierArguments>(arguments));
  }
};

}  // namespace

std::unique_ptr<Library> open_cufft() { return std::make_unique<Cufft>(); }

void bind_cufft() { api(); }

}  // namespace turnout::cuda
