// Each pass orders the keys by one byte, and keeps the order of the passes before. Its launches
// count each tile's digits, turn the counts into positions, and move the keys there. A tile is
// first ordered in shared memory, so that neighbouring threads write neighbouring keys.
#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/sort/sorts.h"

namespace turnout::kernels {
namespace {

constexpr int digits = 256;
/// The keys of a thread. Four bits count them, and an odd stride meets in no bank.
constexpr int own = 15;

/// Sums one i32 of each thread of the group, all of which must come here.
class GroupSum {
 public:
  struct Sums {
    Register before, total;
  };

  GroupSum(GpuBuilder& builder, int threads)
      : builder_(builder),
        threads_(threads),
        values_(builder.allocate_shared({DType::i32}, threads)),
        stretches_(builder.allocate_shared({DType::i32}, threads / stretch)) {}

  Sums operator()(const Register& value) const {
    const Register thread = builder_.thread();
    const Register within = thread & like(thread, stretch - 1);
    const Register which = divide_natural(thread, like(thread, stretch));
    builder_.store_shared(values_, thread, value);
    const Sums near = add_up(values_, thread - within, stretch, within);
    builder_.if_then(equal(within, 0),
                     [&] { builder_.store_shared(stretches_, which, near.total); });
    const Sums far = add_up(stretches_, builder_.index(0), threads_ / stretch, which);
    return {far.before + near.before, far.total};
  }

 private:
  static constexpr int stretch = 16;

  Sums add_up(const SharedArray& array, const Register& first, int count,
              const Register& mine) const {
    builder_.barrier();
    Sums sums{builder_.integer(DType::i32, 0), builder_.integer(DType::i32, 0)};
    for (int i = 0; i < count; ++i) {
      sums.before = select(equal(mine, i), sums.total, sums.before);
      sums.total = sums.total + builder_.load_shared(array, first + i);
    }
    return sums;
  }

  GpuBuilder& builder_;
  int threads_;
  SharedArray values_, stretches_;
};

/// One launch of a pass. The scratch buffer holds keys, two counts for each digit and tile, and a
/// total for each digit.
class RadixPass {
 public:
  RadixPass(const Request& request, const Sorting& s, int threads, int pass, Routine& routine)
      : s_(s),
        threads_(threads),
        pass_(pass),
        tiles_(ceil_divide(s.length, threads * own)),
        builder_(make_gpu_builder(request, routine)) {}

  Size scratch_bytes() const { return 4 * (first_total() + (s_.rows * digits)); }

  Launch count() {
    return for_each_tile([&](const Register& row, const Register& tile) {
      const SharedArray counts = builder_->allocate_shared({DType::i32}, digits);
      for_each_digit(
          [&](const Register& digit) { builder_->store_shared(counts, digit, number(0)); });
      const Registers keys = read_tile(row, tile);
      builder_->barrier();
      for (int i = 0; i < own; ++i) {
        builder_->if_then(exists(tile, i), [&] {
          builder_->add_atomically(counts, digit_of(keys[i], 0, digits), number(1));
        });
      }
      builder_->barrier();
      for_each_digit([&](const Register& digit) {
        builder_->store(count_at(row * digits + digit, tile), builder_->load_shared(counts, digit));
      });
    });
  }

  /// A group takes each digit of a row, and leaves for each tile the count of those before it.
  Launch accumulate() {
    return builder_->finish(
        s_.rows * digits, threads_, s_.rows * digits * tiles_,
        [&](const Register& line, const Register& thread) {
          const Register each = builder_->size(ceil_divide(tiles_, threads_));
          const Register end = minimum(thread * each + each, builder_->size(tiles_));
          const auto sweep = [&](const Register& start, bool writes) {
            return builder_->loop(thread * each, end, 1, {start},
                                  [&](const Register& tile, const Registers& sum) {
                                    const Register count = builder_->load(count_at(line, tile));
                                    if (writes) builder_->store(earlier_at(line, tile), sum[0]);
                                    return Registers{sum[0] + count};
                                  })[0];
          };
          const GroupSum::Sums sums = GroupSum(*builder_, threads_)(sweep(number(0), false));
          sweep(sums.before, true);
          builder_->if_then(equal(thread, 0), [&] { builder_->store(total_at(line), sums.total); });
        });
  }

  Launch move() {
    return for_each_tile([&](const Register& row, const Register& tile) {
      const SharedArray keys = builder_->allocate_shared({s_.dtype}, threads_ * own);
      const SharedArray counts = builder_->allocate_shared({DType::i32}, 8 * threads_ * 33 / 32);
      const GroupSum sum(*builder_, threads_);
      const Registers given = read_tile(row, tile);
      Registers totals, earlier;
      const int each = digits / threads_;
      for (int i = 0; i < each; ++i) {
        const Register line = row * digits + builder_->thread() * each + i;
        totals.push_back(builder_->load(total_at(line)));
        earlier.push_back(builder_->load(earlier_at(line, tile)));
      }
      for (int i = 0; i < own; ++i) builder_->store_shared(keys, striped(i), given[i]);
      builder_->barrier();
      // Keys that all have one digit, as small integers do in their high bytes, are in order.
      const Register any = digit_of(builder_->load_shared(keys, builder_->index(0)), 0, digits);
      const Register are_alike = equal(builder_->load(total_at(row * digits + any)),
                                       builder_->size(s_.length, {}, DType::i32));
      builder_->for_each(builder_->index(0),
                         select(are_alike, builder_->index(0), builder_->index(8)), 4,
                         [&](const Register& bit) { order_by_nibble(keys, counts, sum, bit); });

      // From here on, `counts` holds what takes a digit's place in the tile to that in the row.
      Register first = sum(each == 1 ? totals[0] : totals[0] + totals[1]).before;
      for (int i = 0; i < each; ++i) {
        builder_->store_shared(counts, builder_->thread() * each + i, first + earlier[i]);
        first = first + totals[i];
      }
      builder_->barrier();
      Registers ordered;
      for (int i = 0; i < own; ++i) {
        const Register digit =
            digit_of(ordered.emplace_back(builder_->load_shared(keys, striped(i))), 0, digits);
        const Register before =
            builder_->load_shared(keys, maximum(striped(i) - 1, builder_->index(0)));
        builder_->if_then(digit_of(before, 0, digits) < digit, [&] {
          builder_->store_shared(
              counts, digit,
              builder_->load_shared(counts, digit) - convert(striped(i), DType::i32));
        });
      }
      builder_->barrier();
      for (int i = 0; i < own; ++i) {
        const Register shift = builder_->load_shared(counts, digit_of(ordered[i], 0, digits));
        builder_->if_then(exists(tile, i), [&] {
          builder_->store(
              key_at(pass_ + 1, row, striped(i) + convert(shift, builder_->index_type())),
              ordered[i]);
        });
      }
    });
  }

 private:
  Register number(int64_t value) const { return builder_->integer(DType::i32, value); }
  Size first_count() const { return s_.rows * s_.length * (byte_width(s_.dtype) / 4); }
  Size first_total() const { return first_count() + (2 * s_.rows * digits * tiles_); }

  Pointer word_at(const Size& first, const Register& position) const {
    const Pointer scratch = builder_->buffer(Argument::scratch, DType::i32);
    return builder_->offset(builder_->offset(scratch, builder_->size(first, {}, DType::i64)),
                            position);
  }
  Pointer count_at(const Register& line, const Register& tile) const {
    return word_at(first_count(), line * builder_->size(tiles_) + tile);
  }
  Pointer earlier_at(const Register& line, const Register& tile) const {
    return word_at(first_count() + (s_.rows * digits * tiles_),
                   line * builder_->size(tiles_) + tile);
  }
  Pointer total_at(const Register& line) const { return word_at(first_total(), line); }

  /// As `pass` finds it. The passes are even in number, so the last writes the result.
  Pointer key_at(int pass, const Register& row, const Register& position) const {
    const int buffer = pass == 0 ? 0 : pass % 2 == 0 ? 1 : Argument::scratch;
    return builder_->offset(builder_->buffer(buffer, s_.dtype),
                            row * builder_->size(s_.length) + position);
  }

  Register digit_of(const Register& key, const Register& bit, int count) const {
    const Register shifted =
        key >>
        convert(builder_->passed(8 * (byte_width(s_.dtype) - s_.unordered_bytes + pass_)) + bit,
                s_.dtype);
    return convert(shifted & like(shifted, count - 1), builder_->index_type());
  }
  Register digit_of(const Register& key, int bit, int count) const {
    return digit_of(key, builder_->index(bit), count);
  }

  Register striped(int i) const { return builder_->thread() + (i * threads_); }
  Register exists(const Register& tile, int i) const {
    return tile * (threads_ * own) + striped(i) < builder_->size(s_.length);
  }

  Launch for_each_tile(const std::function<void(const Register&, const Register&)>& body) {
    return builder_->finish(s_.rows * tiles_, threads_, 32 * s_.rows * s_.length,
                            [&](const Register& task, const Register&) {
                              const Variables at =
                                  Point{}.at({{"row", s_.rows}, {"tile", tiles_}}, task).variables;
                              body(at.at("row"), at.at("tile"));
                            });
  }

  void for_each_digit(const std::function<void(const Register&)>& visit) const {
    for (int first = 0; first < digits; first += threads_) visit(builder_->thread() + first);
  }

  /// The keys beyond the end stay last.
  Registers read_tile(const Register& row, const Register& tile) const {
    Registers keys;
    for (int i = 0; i < own; ++i) {
      const Register position =
          minimum(tile * (threads_ * own) + striped(i), builder_->size(s_.length - 1));
      keys.push_back(select(exists(tile, i), builder_->load(key_at(pass_, row, position)),
                            s_.largest(*builder_)));
    }
    return keys;
  }

  /// A word counts one thread's keys with the digits d and d + 8. Summed in the order of digits and
  /// threads, the words give each key's place.
  void order_by_nibble(const SharedArray& keys, const SharedArray& counts, const GroupSum& sum,
                       const Register& bit) const {
    const Register thread = builder_->thread();
    const auto word = [&](const Register& position) { return position + (position >> 5); };
    Registers mine, ranks;
    Register tally = builder_->integer(DType::u64, 0);
    for (int i = 0; i < own; ++i) {
      mine.push_back(builder_->load_shared(keys, thread * own + i));
      const Register place = convert(digit_of(mine[i], bit, 16) * 4, DType::u64);
      ranks.push_back(convert(tally >> place, DType::i32) & number(15));
      tally = tally + (like(tally, 1) << place);
    }
    const Register low = convert(tally, DType::i32);
    const Register high = convert(tally >> 32, DType::i32);
    for (int digit = 0; digit < 8; ++digit) {
      const auto count = [&](const Register& half) { return (half >> (4 * digit)) & number(15); };
      builder_->store_shared(counts, word(thread + (digit * threads_)),
                             count(low) | (count(high) << 16));
    }
    builder_->barrier();
    Registers before = {number(0)};
    for (int i = 0; i < 8; ++i)
      before.push_back(before.back() + builder_->load_shared(counts, word(thread * 8 + i)));
    const GroupSum::Sums sums = sum(before.back());
    for (int i = 0; i < 8; ++i)
      builder_->store_shared(counts, word(thread * 8 + i),
                             before[i] + (sums.before + (sums.total << 16)));
    builder_->barrier();
    for (int i = 0; i < own; ++i) {
      const Register digit = digit_of(mine[i], bit, 16);
      const Register both =
          builder_->load_shared(counts, word((digit & like(digit, 7)) * threads_ + thread));
      const Register first = select(digit < 8, both & number(0xffff), both >> 16);
      builder_->store_shared(keys, convert(first + ranks[i], builder_->index_type()), mine[i]);
    }
    builder_->barrier();
  }

  const Sorting& s_;
  int threads_, pass_;
  Size tiles_;
  std::unique_ptr<GpuBuilder> builder_;
};

}  // namespace

int64_t radix_shared_bytes(DType dtype, int threads) {
  return (int64_t{threads} * ((own * byte_width(dtype)) + 40)) + 128;
}

void add_radix_sort(const Request& request, const Sorting& s, int threads, Routine& routine) {
  for (int pass = 0; pass < s.unordered_bytes; ++pass) {
    for (const auto launch : {&RadixPass::count, &RadixPass::accumulate, &RadixPass::move}) {
      RadixPass writer(request, s, threads, pass, routine);
      routine.launches.push_back((writer.*launch)());
      routine.scratch_bytes = writer.scratch_bytes();
    }
  }
  limit_loop_passes(request.target, 2 * ceil_divide(s.length, threads * threads * own), routine);
}

}  // namespace turnout::kernels
