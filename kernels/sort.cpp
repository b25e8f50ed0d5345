#include "kernels/sort.h"

#include <bit>

#include "base/error.h"

namespace turnout::kernels {

Sorting::Sorting(const Request& request) {
  const TensorType& type = find_opaque(request.body)->type();
  dtype = type.dtype;
  rows = element_count(std::span(type.shape).first(type.shape.size() - 1));
  length = type.shape.back();
  unordered_bytes =
      dtype == DType::u64 && find_opaque(request.body)->as<op::Sort>().ordered_bits == 32
          ? 4
          : byte_width(dtype);
  if (dtype != DType::u32 && dtype != DType::u64)
    fail(ErrorCode::invalid_file, "kernels sort u32 and u64, not {}", dtype);
}

int Sorting::run_length(int least, int most) const {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length.bounds().high, least, most))));
}

Routine Sorting::routine(int run, const std::function<Launch(int)>& sort_runs,
                         const std::function<Launch(int, int, int64_t)>& merge) const {
  constexpr int64_t longest = int64_t{1} << 36;
  Extents lengths;
  for (int64_t own = run; own < std::min(length.bounds().high, longest); own *= 2)
    lengths.push_back(own);
  // The last pass must write the result. Unless their number is known, they are therefore taken two
  // at a time.
  if (!length.is_constant() && lengths.size() % 2 == 1) lengths.push_back(lengths.back());
  const auto written_by = [&](std::size_t pass) {
    return (lengths.size() - pass) % 2 == 0 ? 1 : Argument::scratch;
  };
  Routine made{.launches = {sort_runs(written_by(0))},
               .scratch_bytes = is_positive(length - run) * rows * length * byte_width(dtype)};
  for (std::size_t pass = 0; pass < lengths.size(); ++pass) {
    made.launches.push_back(merge(written_by(pass), written_by(pass + 1), int64_t{run} << pass));
    if (!length.is_constant())
      made.launches.back().tasks *= is_positive(length - lengths[pass - (pass % 2)]);
  }
  return made;
}

Merging find_merging(const Sorting& sorting, const Pointer& row, const Register& start,
                     int64_t run) {
  Builder& builder = *start.builder;
  const Register length = builder.size(sorting.length);
  // A longer run than a narrow index holds is longer than the row too.
  const Register width =
      builder.passed(builder.index_type() == DType::i32 ? std::min<int64_t>(run, INT32_MAX) : run);
  const Register first = start & builder.passed(-2 * run);
  const Register second = first + minimum(length - first, width);
  const Register end = second + minimum(length - second, width);
  const Register done = start - first;
  const auto key = [&](const Register& position) {
    return builder.load(builder.offset(row, position));
  };
  const Register zero = builder.index(0);
  // How many of the keys that are out came from the first run.
  const Registers bounds = {maximum(done - (end - second), zero), minimum(done, second - first)};
  const Register taken = builder.loop(
      zero, builder.passed(std::bit_width(static_cast<uint64_t>(run))), 1, bounds,
      [&](const Register&, const Registers& range) {
        const Register is_open = range[0] < range[1];
        const Register middle = range[0] + ((range[1] - range[0]) >> 1);
        const Register own = key(select(is_open, first + middle, start));
        const Register other = key(select(is_open, second + (done - middle - 1), start));
        const Register takes_more = is_open & (own <= other);
        return Registers{select(takes_more, middle + 1, range[0]),
                         select(takes_more, range[1], middle)};
      })[0];
  return {first + taken, second, second + (done - taken), end};
}

}  // namespace turnout::kernels
