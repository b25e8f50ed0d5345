// Scans long rows with one read and one write. A group scans a tile in its registers, publishes the
// total, and waits for the totals before it. Those form a tree with 32 children to a node, so no
// wait depends on a chain of others, and the order of the sums is fixed. CUDA starts groups in the
// order of their numbers, so those that are waited for have started. Vulkan does not promise that.
#include "ir/builder.h"
#include "kernels/gpu/cuda/ptx.h"
#include "kernels/gpu/edges.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

constexpr int warp_bits = 5;
constexpr int warp = 1 << warp_bits;
constexpr int warps = 8;
constexpr int run = GpuBuilder::vector_lanes;  // neighbouring elements of a thread

struct ScanTile {
  static constexpr std::string_view algorithm = "single-pass-scan";
  int runs;  // of a thread
  TURNOUT_FIELDS(runs)
};

Registers words_of(const Register& value) {
  if (byte_width(value.dtype()) == 4) return {bitcast(value, DType::u32)};
  const Register bits = bitcast(value, DType::u64);
  return {convert(bits, DType::u32), convert(bits >> 32, DType::u32)};
}

Register from_words(const Registers& words, DType dtype) {
  if (words.size() == 1) return bitcast(words[0], dtype);
  return bitcast(convert(words[0], DType::u64) | (convert(words[1], DType::u64) << 32), dtype);
}

/// The `value` of another lane. `mode` is PTX's: "up", "bfly" or "idx".
Register shuffled(std::string_view mode, const Register& value, int by) {
  Registers words = words_of(value);
  for (Register& word : words) {
    word = ptx(*value.builder,
               fmt::format("shfl.sync.{}.b32 $0, $1, {}, {}, -1;", mode, by, mode == "up" ? 0 : 31),
               {word}, {DType::u32})[0];
  }
  return from_words(words, value.dtype());
}

class SinglePassScan {
 public:
  SinglePassScan(const Request& request, const Formula& formula, Routine& routine)
      : request_(request),
        routine_(routine),
        f_(with_edge(formula)),
        term_(static_cast<int>(std::ranges::find(f_.terms, Term::Kind::scan, &Term::kind) -
                               f_.terms.begin())),
        dtype_(compute_type(f_.terms[term_].dtype)),
        words_(byte_width(dtype_) / 4),
        along_(formula.axes_of(true).at(0)),
        outer_(formula.axes_of(false)),
        rows_(element_count(extents_of(outer_))),
        lanes_(along_.extent.divisible_by(run) && formula.is_regular(along_.variable, run) ? run
                                                                                           : 1),
        runs_(choose(request, routine, candidates()).runs),
        tiles_(ceil_divide(along_.extent, int64_t{runs_} * run * warp * warps).value()) {
    for (int64_t nodes = tiles_; nodes > 1; nodes = (nodes + warp - 1) / warp)
      level_starts_.push_back(level_starts_.back() + nodes);
  }

  void generate() {
    clear_totals();
    builder_ = make_gpu_builder(request_, routine_);
    routine_.launches.push_back(builder_->finish(
        rows_ * tiles_, warp * warps, f_.operations, [&](const Register& task, const Register&) {
          const Variables place = Point{}.at({{"row", rows_}, {"tile", tiles_}}, task).variables;
          row_ = place.at("row");
          tile_ = place.at("tile");
          emit();
        }));
    routine_.checks = f_.checks;
  }

 private:
  /// Large tiles keep more loads in flight, if there are enough of them to fill the device.
  std::vector<ScanTile> candidates() const {
    const int64_t large_tiles = typical_value(rows_ * along_.extent) / (8 * run * warp * warps);
    if (words_ == 1 && large_tiles >= 4 * request_.target.limits.units) return {{8}, {4}, {2}};
    return {{4}, {2}, {8}};
  }

  /// Each word of a total has 64 bits of scratch, whose upper half says that it is there.
  void clear_totals() {
    const Size count = rows_ * (std::max<int64_t>(level_starts_.back(), 2) * words_);
    const Size slot = index_variable("slot", count);
    Formula zeros;
    zeros.axes = {{name_of(slot), count}};
    zeros.terms = {{.kind = Term::Kind::size, .dtype = DType::i64, .size = 0}};
    zeros.stores = {{Argument::scratch, 0, slot, DType::i64}};
    zeros.operations = count;
    add_loops(request_, zeros, routine_);
    routine_.scratch_bytes = 8 * count;
  }

  Register address_of(int level, const Register& node, int word) const {
    const Register slot =
        row_ * builder_->index(level_starts_.back()) + builder_->index(level_starts_[level]) + node;
    return global_address(
        builder_->offset(builder_->buffer(Argument::scratch, DType::u64), slot * words_ + word));
  }

  void publish(int level, const Register& node, const Register& total) const {
    const Registers words = words_of(total);
    for (int i = 0; i < words_; ++i) {
      ptx(*builder_, "st.volatile.global.u64 [$0], $1;",
          {address_of(level, node, i),
           convert(words[i], DType::u64) | builder_->integer(DType::u64, int64_t{1} << 32)});
    }
  }

  Register await(int level, const Register& node) const {
    Registers words;
    for (int i = 0; i < words_; ++i) {
      words.push_back(convert(ptx(*builder_,
                                  "{ .reg .pred none; again: ld.volatile.global.u64 $0, [$1]; "
                                  "setp.eq.u64 none, $0, 0; @none bra again; }",
                                  {address_of(level, node, i)}, {DType::u64})[0],
                              DType::u32));
    }
    return from_words(words, dtype_);
  }

  Register combine(const Register& a, const Register& b) const {
    return apply_scalar(f_.terms[term_].op, {a, b});
  }

  Register identity() const { return literal(*builder_, identity_of(f_.terms[term_].op, dtype_)); }

  Register lane() const { return builder_->thread() & builder_->index(warp - 1); }

  /// The combination of the earlier tiles. A whole warp must come here.
  Register look_back(const Register& total) const {
    builder_->await_earlier_kernels();
    Register before = identity();
    for (int level = 0; level + 1 < std::ssize(level_starts_); ++level) {
      const Register node = tile_ >> (warp_bits * level);
      // The last tile below a node publishes its total.
      const Register below = builder_->index((int64_t{1} << (warp_bits * level)) - 1);
      builder_->if_then(equal(lane(), 0) & equal(tile_ & below, below),
                        [&] { publish(level, node, combine(before, total)); });
      const Register place = node & builder_->index(warp - 1);
      Register siblings = builder_->if_else(
          lane() < place, [&] { return Registers{await(level, node - place + lane())}; },
          [&] { return Registers{identity()}; })[0];
      for (int distance = 1; distance < warp; distance *= 2)
        siblings = combine(siblings, shuffled("bfly", siblings, distance));
      before = combine(siblings, before);
    }
    return before;
  }

  /// Makes `elements`, a run after another, running results within the warp. Returns its total.
  Register scan_warp(Registers& elements) const {
    Register total = identity();
    for (int first = 0; first < std::ssize(elements); first += run) {
      const std::span<Register> own = std::span(elements).subspan(first, run);
      for (int i = 1; i < run; ++i) own[i] = combine(own[i - 1], own[i]);
      Register through = own.back();
      for (int distance = 1; distance < warp; distance *= 2) {
        through =
            select(lane() < distance, through, combine(shuffled("up", through, distance), through));
      }
      const Register before =
          select(equal(lane(), 0), total, combine(total, shuffled("up", through, 1)));
      for (Register& element : own) element = combine(before, element);
      total = combine(total, shuffled("idx", through, warp - 1));
    }
    return total;
  }

  /// The combination of all that precedes this warp in the row.
  Register before_warp(const Register& own_total) const {
    const Register number = builder_->thread() >> warp_bits;
    const SharedArray totals = builder_->allocate_shared({dtype_}, warps + 1);
    builder_->if_then(equal(lane(), 0), [&] { builder_->store_shared(totals, number, own_total); });
    builder_->barrier();
    Register before = identity();
    Register total = before;
    for (int other = 0; other < warps; ++other) {
      before = select(equal(number, other), total, before);
      total = combine(total, builder_->load_shared(totals, builder_->index(other)));
    }
    builder_->if_then(equal(number, 0), [&] {
      const Register earlier = look_back(total);
      builder_->if_then(equal(lane(), 0),
                        [&] { builder_->store_shared(totals, builder_->index(warps), earlier); });
    });
    builder_->barrier();
    return combine(builder_->load_shared(totals, builder_->index(warps)), before);
  }

  void emit() {
    const Point row = Point{}.at(outer_, row_);
    const Register first =
        (tile_ * warps + (builder_->thread() >> warp_bits)) * (runs_ * warp * run) + lane() * run;
    const Register last = builder_->size(along_.extent - lanes_);
    std::vector<Point> points;
    Registers elements;
    for (int i = 0; i < runs_ * run; i += lanes_) {
      const int further = (i / run * warp * run) + (i % run);
      const Register position = first + further;
      points.push_back(at_distance(
          {row.with(along_.variable, minimum(position, last)).variables, along_.variable, lanes_},
          last - position));
      const Register loaded =
          Evaluator(*builder_, f_, points.back()).value(f_.terms[term_].operands[0]);
      for (int j = 0; j < lanes_; ++j) elements.push_back(extract(splat(loaded, lanes_), j));
    }
    const Register before = splat(before_warp(scan_warp(elements)), lanes_);
    std::vector<Evaluator> results;
    for (int i = 0; i < std::ssize(points); ++i) {
      const auto own = elements.begin() + (i * lanes_);
      results.emplace_back(
          *builder_, f_, points[i],
          Evaluator::Known{{term_, combine(before, assemble({own, own + lanes_}))}});
    }
    emit_stores(results, f_.stores);
  }

  const Request& request_;
  Routine& routine_;
  Formula f_;
  int term_;
  DType dtype_;
  int words_;  // of 32 bits, in a total
  Axis along_;
  std::vector<Axis> outer_;
  Size rows_;
  int lanes_, runs_;
  int64_t tiles_;               // of a row
  Extents level_starts_ = {0};  // among a row's totals, and then their number
  std::unique_ptr<GpuBuilder> builder_;
  Register row_, tile_;
};

}  // namespace

Routine cuda_single_pass_scan(const Request& request) {
  Formula formula = lower_to_formula(request.body);
  formula.merge_axes();
  if (!find_long_scan(request.body) || formula.axes_of(true).size() != 1)
    fail(ErrorCode::invalid_file, "the contract promises more than cuda_single_pass_scan can do");
  Routine routine;
  SinglePassScan(request, formula, routine).generate();
  return routine;
}

}  // namespace turnout::kernels
