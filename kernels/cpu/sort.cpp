// Keys are compared only in vector registers, by bitonic networks, so no branch depends on them.
#include "kernels/sort.h"

#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/schedules.h"
#include "kernels/evaluator.h"

namespace turnout::kernels {
namespace {

/// Orders each key with the one whose position differs in the bits of `mask`.
Registers order_pairs(const Registers& vectors, int mask) {
  const int lanes = vectors[0].lanes();
  std::vector<int> partners;
  std::vector<int> chosen;
  for (int lane = 0; lane < lanes; ++lane) {
    partners.push_back(lane ^ (mask % lanes));
    chosen.push_back(lane < partners.back() ? lane : lanes + lane);
  }
  const auto turned = [&](const Register& x) {
    return mask % lanes == 0 ? x : pick_lanes(x, x, partners);
  };
  Registers result = vectors;
  for (int own = 0; own < std::ssize(vectors); ++own) {
    const int partner = own ^ (mask / lanes);
    if (partner < own) continue;
    const Register other = turned(vectors[partner]);
    const Register low = minimum(vectors[own], other);
    const Register high = maximum(vectors[own], other);
    result[partner] = turned(high);
    result[own] = partner == own ? pick_lanes(low, high, chosen) : low;
  }
  return result;
}

/// Each `size` keys are two sorted halves.
Registers merge_halves(Registers vectors, int size) {
  vectors = order_pairs(vectors, size - 1);
  for (int distance = size / 4; distance > 0; distance /= 2)
    vectors = order_pairs(vectors, distance);
  return vectors;
}

class Rows {
 public:
  Rows(const Target& target, const Sorting& sorting)
      : builder(target), lanes(builder.native_lanes(sorting.dtype)), s_(sorting) {}

  /// Calls `body` with the row and the start of each `stretch` keys.
  Launch for_each_stretch(int64_t stretch,
                          const std::function<void(const Register&, const Register&)>& body) {
    const std::vector<Axis> axes = {{"row", s_.rows}, {"stretch", ceil_divide(s_.length, stretch)}};
    return builder.finish(element_count(extents_of(axes)), 16 * s_.rows * s_.length,
                          [&](const Register& task) {
                            const Variables at = Point{}.at(axes, task).variables;
                            body(at.at("row"), at.at("stretch") * builder.index(stretch));
                          });
  }

  Pointer row_of(int buffer, const Register& row) {
    return builder.offset(builder.buffer(buffer, s_.dtype), row * builder.size(s_.length));
  }

  Registers read(const Pointer& row, const Register& first, const Register& end, int count) {
    Registers vectors;
    for (int i = 0; i < count; ++i) {
      const Register mask = existing(end - first, i);
      vectors.push_back(select(mask,
                               builder.load_masked(builder.offset(row, first + (i * lanes)), mask),
                               s_.largest(builder)));
    }
    return vectors;
  }

  void write(const Pointer& row, const Register& first, const Register& end,
             std::span<const Register> vectors) {
    for (int i = 0; i < std::ssize(vectors); ++i)
      builder.store_masked(builder.offset(row, first + (i * lanes)), vectors[i],
                           existing(end - first, i));
  }

  /// Which keys a merge reads next depends on the last ones, so no load can start early by itself.
  void prefetch(const Pointer& row, const Register& first, int count) {
    constexpr int distance_bytes = 2048;
    const int width = byte_width(s_.dtype);
    for (int64_t byte = 0; byte < int64_t{count} * lanes * width; byte += cache_line_bytes)
      builder.prefetch(builder.offset(row, first + builder.index((distance_bytes + byte) / width)));
  }

  CpuBuilder builder;
  const int lanes;

 private:
  Register existing(const Register& count, int vector) {
    const Register narrow = convert(minimum(count, builder.index(1 << 20)), DType::i32);
    return lane_numbers(builder, DType::i32, lanes) + (vector * lanes) < narrow;
  }

  const Sorting& s_;
};

Launch sort_runs(const Target& target, const Sorting& s, int run, int to) {
  Rows rows(target, s);
  return rows.for_each_stretch(run, [&](const Register& row, const Register& start) {
    const Register end = rows.builder.size(s.length);
    rows.prefetch(rows.row_of(0, row), start, run / rows.lanes);
    rows.prefetch(rows.row_of(to, row), start, run / rows.lanes);
    Registers vectors = rows.read(rows.row_of(0, row), start, end, run / rows.lanes);
    for (int size = 2; size <= run; size *= 2) vectors = merge_halves(vectors, size);
    rows.write(rows.row_of(to, row), start, end, vectors);
  });
}

/// The larger half of each step stays in registers, and meets the next keys of the run whose head
/// is smaller.
void merge_piece(Rows& rows, const Sorting& s, int count, const Pointer& from, const Pointer& to,
                 const Register& start, const Register& end, int64_t run) {
  CpuBuilder& builder = rows.builder;
  const int step = count * rows.lanes;
  const Merging m = find_merging(s, from, start, run);
  const auto head = [&](const Register& position, const Register& limit) {
    return select(position < limit,
                  builder.load(builder.offset(from, minimum(position, m.second_end - 1))),
                  s.largest(builder));
  };
  Registers state = rows.read(from, m.first, m.first_end, count);
  state.insert(state.end(), {m.second, m.second_end, m.first + step, m.second + step});
  builder.loop(start, end, step, state, [&](const Register& position, Registers now) {
    const Register first = now[count + 2];
    const Register second = now[count + 3];
    const Registers next = rows.read(from, now[count], now[count + 1], count);
    rows.prefetch(from, now[count], count);
    rows.prefetch(to, position, count);
    now.resize(count);
    now.insert(now.end(), next.begin(), next.end());
    now = merge_halves(now, 2 * step);
    rows.write(to, position, end, std::span(now).first(count));
    now.erase(now.begin(), now.begin() + count);
    const Register takes_first = head(first, m.first_end) <= head(second, m.second_end);
    const Register advance = convert(takes_first, DType::i64) * step;
    const Register own =
        -convert(takes_first, DType::i64);  // a mask, since a select would become a branch
    now.insert(now.end(),
               {(first & own) | (second & ~own), (m.first_end & own) | (m.second_end & ~own),
                first + advance, second + step - advance});
    return now;
  });
}

Launch merge_runs(const Target& target, const Sorting& s, int from, int to, int64_t run) {
  constexpr int64_t stretch = 8192;
  Rows rows(target, s);
  CpuBuilder& builder = rows.builder;
  return rows.for_each_stretch(stretch, [&](const Register& row, const Register& start) {
    const Register piece = builder.passed(std::min(2 * run, stretch));
    const Register end = minimum(start + stretch, builder.size(s.length));
    builder.for_each(builder.index(0), divide_natural(end - start + piece - 1, piece), 1,
                     [&](const Register& i) {
                       const Register first = start + i * piece;
                       merge_piece(rows, s, target.limits.vector_registers / 8,
                                   rows.row_of(from, row), rows.row_of(to, row), first,
                                   minimum(first + piece, end), run);
                     });
  });
}

}  // namespace

Routine cpu_sort(const Request& request) {
  const Target& target = request.target;
  const Sorting s(request);
  const int lanes = CpuBuilder(target).native_lanes(s.dtype);
  const int run = s.run_length(lanes, lanes * target.limits.vector_registers / 2);
  return s.routine(
      run, [&](int to) { return sort_runs(target, s, run, to); },
      [&](int from, int to, int64_t length) { return merge_runs(target, s, from, to, length); });
}

}  // namespace turnout::kernels
