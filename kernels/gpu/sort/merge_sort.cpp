// A group sorts a tile of runs in shared memory, by a bitonic network. In a merge each thread
// writes a few keys.
#include <bit>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/sort/sorts.h"

namespace turnout::kernels {
namespace {

constexpr int threads = 128;

Register read(GpuBuilder& builder, const Sorting& s, const Pointer& base, const Register& position,
              const Register& exists) {
  return select(exists,
                builder.load(builder.offset(base, select(exists, position, like(position, 0)))),
                s.largest(builder));
}

void sort_tile(GpuBuilder& builder, const SharedArray& keys, int run) {
  const int64_t tile = keys.count;
  builder.for_each(builder.index(0), builder.index(std::countr_zero(static_cast<unsigned>(run))), 1,
                   [&](const Register& level) {
                     builder.for_each(builder.index(0), level + 1, 1, [&](const Register& step) {
                       const Register distance = builder.index(1) << (level - step);
                       for (int first = 0; first < tile / 2; first += threads) {
                         const Register pair = builder.thread() + first;
                         const Register low = pair + (pair & -distance);
                         const Register high =
                             select(equal(step, 0), low ^ (distance * 2 - 1), low + distance);
                         const Register a = builder.load_shared(keys, low);
                         const Register b = builder.load_shared(keys, high);
                         builder.store_shared(keys, low, minimum(a, b));
                         builder.store_shared(keys, high, maximum(a, b));
                       }
                       builder.barrier();
                     });
                   });
}

Launch sort_runs(GpuBuilder& builder, const Sorting& s, int tile, int run, int to) {
  const Size runs = ceil_divide(s.length, run);
  return builder.finish(
      ceil_divide(s.rows * runs, tile / run), threads, 64 * s.rows * s.length,
      [&](const Register& task, const Register& thread) {
        const SharedArray keys = builder.allocate_shared({s.dtype}, tile);
        const auto for_each_key = [&](const std::function<void(const Register&, const Register&,
                                                               const Register&)>& visit) {
          for (int first = 0; first < tile; first += threads) {
            const Register within = thread + first;
            const Register number =
                task * builder.index(tile / run) + divide_natural(within, builder.index(run));
            const Register row = divide_natural(number, builder.size(max(runs, 1)));
            const Register position =
                (number - row * builder.size(runs)) * run + (within & builder.index(run - 1));
            visit(within, row * builder.size(s.length) + position,
                  (row < builder.size(s.rows)) & (position < builder.size(s.length)));
          }
        };
        for_each_key([&](const Register& within, const Register& address, const Register& exists) {
          builder.store_shared(keys, within,
                               read(builder, s, builder.buffer(0, s.dtype), address, exists));
        });
        builder.barrier();
        sort_tile(builder, keys, run);
        for_each_key([&](const Register& within, const Register& address, const Register& exists) {
          builder.if_then(exists, [&] {
            builder.store(builder.offset(builder.buffer(to, s.dtype), address),
                          builder.load_shared(keys, within));
          });
        });
      });
}

Launch merge_runs(GpuBuilder& builder, const Sorting& s, int from, int to, int64_t run) {
  constexpr int own = 8;
  const std::vector<Axis> axes = {{"row", s.rows}, {"piece", ceil_divide(s.length, own)}};
  const Size pieces = element_count(extents_of(axes));
  return builder.finish(
      ceil_divide(pieces, threads), threads, 16 * s.rows * s.length,
      [&](const Register& task, const Register& thread) {
        const Variables at =
            Point{}.at(axes, minimum(task * threads + thread, builder.size(pieces - 1))).variables;
        const auto row_of = [&](int buffer) {
          return builder.offset(builder.buffer(buffer, s.dtype),
                                at.at("row") * builder.size(s.length));
        };
        const Register start = at.at("piece") * own;
        Merging m = find_merging(s, row_of(from), start, run);
        Registers merged;
        for (int i = 0; i < own; ++i) {
          const Register a = read(builder, s, row_of(from), m.first, m.first < m.first_end);
          const Register b = read(builder, s, row_of(from), m.second, m.second < m.second_end);
          merged.push_back(minimum(a, b));
          m.first = select(a <= b, m.first + 1, m.first);
          m.second = select(a <= b, m.second, m.second + 1);
        }
        for (int i = 0; i < own; ++i)
          builder.if_then(start + i < builder.size(s.length),
                          [&] { builder.store(builder.offset(row_of(to), start + i), merged[i]); });
      });
}

}  // namespace

void add_merge_sort(const Request& request, const Sorting& s, int tile, Routine& routine) {
  const int run = s.run_length(2, tile);
  Routine made = s.routine(
      run, [&](int to) { return sort_runs(*make_gpu_builder(request, routine), s, tile, run, to); },
      [&](int from, int to, int64_t length) {
        return merge_runs(*make_gpu_builder(request, routine), s, from, to, length);
      });
  routine.launches = std::move(made.launches);
  routine.scratch_bytes = made.scratch_bytes;
}

}  // namespace turnout::kernels
