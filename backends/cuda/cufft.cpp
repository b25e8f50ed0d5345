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
  Status (*from_narrow_reals)(int, void*, void*) = library["cufftExecR2C"];
  Status (*from_wide_reals)(int, void*, void*) = library["cufftExecD2Z"];
  Status (*to_narrow_reals)(int, void*, void*) = library["cufftExecC2R"];
  Status (*to_wide_reals)(int, void*, void*) = library["cufftExecZ2D"];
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
      : is_wide_(call.dtype == DType::complex128), is_inverse_(call.inverse), is_real_(call.real) {
    constexpr int complex_type = 0x29, from_reals = 0x2a, to_reals = 0x2c, in_doubles = 0x40;
    const int type = (is_real_ ? (is_inverse_ ? to_reals : from_reals) : complex_type) +
                     (is_wide_ ? in_doubles : 0);
    std::vector<int64_t> lengths;
    for (const Size& size : call.outer) lengths.push_back(size.value());
    lengths.push_back(call.length.value());
    check_status(api().create(&plan_));
    std::size_t needed = 0;
    Status status = api().set_allocating(plan_, 0);
    if (status == 0)
      status = api().plan(plan_, static_cast<int>(lengths.size()), lengths.data(), nullptr, 1, 0,
                          nullptr, 1, 0, type, call.rows.value(), &needed);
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
    void* const from = as_pointer(buffers[0]);
    void* const to = as_pointer(buffers[1]);
    if (!is_real_) {
      check_status((is_wide_ ? api().wide : api().narrow)(plan_, from, to, is_inverse_ ? 1 : -1));
    } else if (is_inverse_) {
      check_status((is_wide_ ? api().to_wide_reals : api().to_narrow_reals)(plan_, from, to));
    } else {
      check_status((is_wide_ ? api().from_wide_reals : api().from_narrow_reals)(plan_, from, to));
    }
  }

 private:
  bool is_wide_, is_inverse_, is_real_;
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
