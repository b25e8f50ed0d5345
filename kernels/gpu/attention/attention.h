#pragma once

#include "kernels/arithmetic.h"
#include "kernels/attention.h"
#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

/// The products of one tile of attention. Each four neighbouring threads own two of its rows, and
/// each of them a quarter of the columns and of the features. Every list has the first row's
/// elements, then the second's.
class TileMultiplier {
 public:
  static constexpr int rows = 64;
  static constexpr int threads = 128;
  static constexpr int team = 4;

  TileMultiplier(GpuBuilder& builder, const AttentionForm& form) : builder_(builder), f_(form) {}
  TileMultiplier(const TileMultiplier&) = delete;
  TileMultiplier& operator=(const TileMultiplier&) = delete;
  virtual ~TileMultiplier() = default;

  virtual int columns() const = 0;
  /// How many neighbouring columns, and features, a thread owns before the next thread's begin.
  virtual int column_stretch() const = 0;
  virtual int feature_stretch() const = 0;

  /// Calls `write` for each version of the task that the kernel holds.
  virtual void for_each_version(const std::function<void()>& write) { write(); }
  /// Begins a task, which goes through the `seen` columns.
  virtual void start(const Register& batch, const Register& first_row,
                     const AttentionForm::Range& seen);
  /// Each of the form's products for the columns from `first` on. `mix` must follow.
  virtual std::vector<Registers> multiply(const Register& first) = 0;
  /// Adds the mixed vectors of the same columns to the `sums` of a result. The results go in order.
  virtual Registers mix(const Register& first, int result, const Registers& weights,
                        Registers sums) = 0;

  /// The product the other way: for each column of the block, the sum of the first product's rows
  /// by their `weights`. It is added to the f32 at `sums`, which lie as `place_of_sums` says. Few
  /// multipliers have it, and `finish` must follow.
  virtual void add_mixed_rows(const Registers& /*weights*/, const Pointer& /*sums*/) {}
  virtual void finish() {}
  /// Where the thread's `i`th vector of four such sums is, counted in vectors. Each warp has a run.
  static Register place_of_sums(GpuBuilder& builder, int i) {
    const Register thread = builder.thread();
    return (thread >> 5) * 256 + (thread & like(thread, 31)) + (32 * i);
  }

  /// With zeros up to a multiple of 16.
  static int padded(int64_t width) { return static_cast<int>(round_up(width, 16).value()); }
  /// The first or the second of the thread's rows, within the tile.
  static Register own_row(GpuBuilder& builder, int which);
  Register own_row(int which) const { return own_row(builder_, which); }
  /// Number `i` of the thread's columns or features.
  static Register own(GpuBuilder& builder, int i, int stretch);
  Register own(int i, int stretch) const { return own(builder_, i, stretch); }

 protected:
  /// Where a feature of a row of the tile is. Rows beyond the last repeat it, and so do columns.
  Point in_row(const Register& within, const Register& feature) const;
  Point in_column(const Register& column, const Register& feature) const;
  /// Where element `i` of a matrix is among the thread's `count` of both rows.
  static std::size_t place(std::size_t count, int block, int i) {
    return (i / 2 % 2 * count / 2) + (4 * block) + (2 * (i / 4)) + (i % 2);
  }
  /// Shares out the `vectors` of each of `lines` among the threads.
  void for_each_vector(
      int lines, int vectors,
      const std::function<void(const Register& line, const Register& vector)>& visit) const;

  GpuBuilder& builder_;
  const AttentionForm& f_;
  Register end_;  // of the columns

 private:
  Register batch_, first_row_;
};

std::unique_ptr<TileMultiplier> make_plain_multiplier(GpuBuilder& builder,
                                                      const AttentionForm& form,
                                                      const Target& target);
std::unique_ptr<TileMultiplier> make_matrix_multiplier(GpuBuilder& builder,
                                                       const AttentionForm& form);

bool suits_warpgroups(const AttentionForm& form);
std::unique_ptr<TileMultiplier> make_warpgroup_multiplier(GpuBuilder& builder,
                                                          const AttentionForm& form,
                                                          bool mixes_rows);

/// A product of tiles carries a NaN or an infinity to rows that give its column no weight. With
/// this a thread computes its own features of a row again, one column at a time, and stores them.
void repair_row(GpuBuilder& builder, const AttentionForm& form, const Point& row, int stretch);
Size repair_passes(const AttentionForm& form);
/// Adds a launch that does so after a library's causal attention, whose last query sees every key.
void repair_causal(const Request& request, Routine& routine);

/// Adds the launches of the tiles, with products in f32 or on the matrix units.
void attend_by_tiles(const Request& request, const AttentionForm& form, bool on_matrix_units,
                     Routine& routine);
/// The same for the gradients of keys and values, on warpgroups. They also add their shares of the
/// queries' gradient to the scratch buffer, in any order: for each batch, one block after another.
void attend_by_adding_tiles(const Request& request, const AttentionForm& form, Routine& routine);
/// Adds the launches for the output of a few rows, as in a decoding step.
void attend_by_rows(const Request& request, const AttentionForm& form, Routine& routine);
/// Adds a launch for the output of narrow heads, in which a thread takes each query.
void attend_by_threads(const Request& request, const AttentionForm& form, Routine& routine);

}  // namespace turnout::kernels
