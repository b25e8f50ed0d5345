#pragma once

#include <memory>

#include "kernels/arithmetic.h"
#include "kernels/builder.h"

namespace turnout::kernels {

/// An array that the threads of one group share.
struct SharedArray {
  std::string name;
  Type element;
  int64_t count;

  /// Vulkan counts four bytes for a boolean.
  int64_t bytes() const {
    const int width = element.element == DType::boolean ? 4 : byte_width(element.element);
    return count * element.lanes * width;
  }
};

/// Vulkan promises groups of 128 threads with 16 KiB of shared memory. The feature `medium_groups`
/// stands for twice as much of both, and `large_groups` for 1024 threads.
inline int most_threads(const Target& target) {
  if (target.has("large_groups")) return 1024;
  return target.has("medium_groups") ? 256 : 128;
}

/// What any kernel may declare. One for the matrix units may get more.
inline int64_t most_shared_bytes(const Target& target) {
  return std::max(target.descriptor().shared_bytes, target.has("medium_groups") ? 32 << 10 : 0);
}

/// Products of 16 by 16 matrices of a half type, which each 32 neighbouring threads compute
/// together. Of an f32 matrix, thread t holds eight elements: number i is in row
/// t / 4 + 8 (i / 2 % 2), and in column 2 (t % 4) + i % 2 + 8 (i / 4).
class MatrixUnits {
 public:
  static constexpr int side = 16;
  static constexpr int threads = 32;
  /// An operand, in whatever form the units take it.
  using Matrix = Registers;
  enum class Use : std::uint8_t { left, left_transposed, right, right_transposed };

  MatrixUnits() = default;
  MatrixUnits(const MatrixUnits&) = delete;
  MatrixUnits& operator=(const MatrixUnits&) = delete;
  virtual ~MatrixUnits() = default;

  /// Calls `write` for each version of a task that the kernel chooses between as it runs. The
  /// functions below are for use in there.
  virtual void for_each_version(const std::function<void()>& write) { write(); }

  /// From an array whose elements are eight halves each. Its rows are `pitch` elements apart.
  virtual Matrix load(const SharedArray& array, const Register& position, int pitch, Use use) = 0;
  /// The eight `elements`, rounded, as a left operand.
  virtual Matrix as_left(const Registers& elements) = 0;
  /// Adds the product of each left operand with its right one to the eight `sums`.
  virtual Registers multiply(std::span<const Matrix> left, std::span<const Matrix> right,
                             Registers sums) = 0;
};

class TileProduct;
struct TileMemory;

/// What the GPU schedules need of CUDA and of Vulkan. A task is one group of threads.
class GpuBuilder : public Builder {
 public:
  /// The widest access that the schedules use.
  static constexpr int vector_lanes = 4;

  /// It adds to `routine` the optional features that the kernel comes to need.
  GpuBuilder(const Target& target, DType index_type, Routine& routine)
      : Builder(index_type), target_(target), routine_(routine) {}

  /// Makes the kernel take its arguments from a table. It must come before all else.
  void find_member_of_batch();

  /// Writes the kernel, which calls `body` with the number of its task and of its thread. Throws if
  /// the kernel exceeds a limit of the target.
  Launch finish(const Size& tasks, int group_size, const Size& work,
                const std::function<void(const Register& task, const Register& thread)>& body);

  SharedArray allocate_shared(Type element, int64_t count);
  /// Of the arrays so far, with the room that aligning them may take.
  int64_t shared_bytes() const;
  virtual Register load_shared(const SharedArray& array, const Register& position) = 0;
  virtual void store_shared(const SharedArray& array, const Register& position,
                            const Register& value) = 0;
  /// The address of an element, as the backend's own instructions take it.
  virtual Register address_in(const SharedArray& array, const Register& position) = 0;
  virtual void barrier() = 0;
  /// Any target can add i32 so. Other types need `atomics_feature`.
  virtual void add_atomically(const Pointer& pointer, const Register& value) = 0;
  virtual void add_atomically(const SharedArray& array, const Register& position,
                              const Register& value) = 0;

  /// Whether the three functions below may be used.
  virtual bool copies_in_background() const { return false; }
  /// Starts to copy 16 bytes into shared memory, or zeros where `valid` fails.
  virtual void start_copy(const SharedArray& /*array*/, const Register& /*position*/,
                          const Pointer& /*source*/, const std::optional<Register>& /*valid*/,
                          bool /*is_read_again*/) {}
  /// Makes one batch of the copies that this thread has started since the last.
  virtual void close_copies() {}
  /// Waits until at most `batches` of this thread's are unfinished.
  virtual void await_copies(int /*batches*/) {}

  /// Asks for few enough registers that a multiprocessor holds this many groups at once.
  void expect_resident_groups(int groups) { resident_groups_ = groups; }

  /// A hint that pays where a kernel can start before those that it follows have ended. It must
  /// precede all accesses.
  virtual void prefetch(const Pointer& /*pointer*/) {}
  /// Such a kernel waits for them before its first access. Accesses in assembly must ask for that.
  virtual void await_earlier_kernels() {}

  using Combine = std::function<Register(const Register&, const Register&)>;
  /// Gives each of `team` neighbouring threads the combination of their f32 `values`, in a fixed
  /// order. `team` is a power of two, and every thread of the group must come here.
  Registers across_team(const Combine& combine, Registers values, int team, int group_size);

  /// On a target with `cluster_feature`, each `groups` neighbouring tasks run at the same time.
  void form_clusters(int groups) { cluster_ = groups; }
  /// Gives each thread of such a cluster the combination of its groups' `value`s, in a fixed order.
  /// Every thread must come here, with the same value as the others of its group.
  virtual Register across_cluster(const Combine& /*combine*/, const Register& value) {
    return value;
  }

  /// The i32 `sum` plus the products of four unsigned bytes in `a` with four signed ones in `b`. It
  /// needs the feature `byte_products`.
  virtual Register add_byte_products(const Register& a, const Register& b, const Register& sum) = 0;
  /// Two f32 as the halves of a u32, in a half type.
  virtual Register pack_halves(const Register& low, const Register& high, DType dtype);

  /// The matrix units, for a target that has them. Call it before writing anything else.
  virtual std::unique_ptr<MatrixUnits> matrix_units(DType dtype, int group_size) = 0;
  /// The same for products of whole tiles.
  virtual std::unique_ptr<TileProduct> tile_product(const TileMemory& memory, DType dtype) = 0;

  Register thread() { return convert(coordinate(Coordinate::thread), index_type()); }

  /// Notes an instruction that later GPUs than the target lack.
  void tie_to_architecture() { is_tied_ = true; }

 protected:
  enum class Coordinate : std::uint8_t { thread, group_x, group_y, grid_width };
  /// The f32 `value` of the thread whose number differs by the bits of `distance`, which is
  /// below 32. Empty where only shared memory can tell.
  virtual std::optional<Register> exchange(const Register& /*value*/, int /*distance*/) {
    return std::nullopt;
  }
  /// As a u32.
  virtual Register coordinate(Coordinate which) = 0;
  /// The word at `position` of those that the launch passes.
  virtual Register parameter(int position) = 0;
  virtual std::string frame(int parameters, int group_size) const = 0;
  virtual KernelTraits traits() const { return {}; }

  /// What the finished kernel may take on every device that has the features of its routine.
  struct Allowance {
    int64_t shared_bytes;
    int parameters;
  };
  virtual Allowance allowance() const = 0;

  const Target& target_;
  Routine& routine_;
  std::vector<SharedArray> shared_;
  int resident_groups_ = 0;
  int cluster_ = 1;
  bool is_tied_ = false;

 private:
  Register argument(int position) final;
  Register group_number();
  void check_limits(int group_size, int parameters);

  struct Member {
    Register first_task;
    Pointer arguments;
  };
  std::optional<Member> member_;
  std::vector<SharedArray> team_arrays_;
};

#define TURNOUT_DECLARE(name)                                                               \
  std::unique_ptr<GpuBuilder> make_##name##_builder(const Target& target, DType index_type, \
                                                    Routine& routine);
TURNOUT_GPU_BACKENDS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

bool exceeds_narrow_indices(const Request& request);

/// A builder with 32-bit indices, which are faster, unless the sizes in `request` are declared to
/// exceed them. Where they have no bound, `routine` gains a requirement that they fit.
std::unique_ptr<GpuBuilder> make_gpu_builder(const Request& request, Routine& routine);

/// Adds to `routine` a requirement that no thread loops more often than the driver allows.
void limit_loop_passes(const Target& target, const Size& passes, Routine& routine);

}  // namespace turnout::kernels
