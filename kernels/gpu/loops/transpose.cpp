// A group passes one patch through shared memory. Neighbouring threads read it along one axis and
// write it along the other, so both use whole cache lines at any size and alignment.

#include <algorithm>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int vector_lanes = GpuBuilder::vector_lanes;

bool is_long(const Axis& axis) { return typical_value(axis.extent) >= 32; }
/// The least that a patch reads along its lines, which still fills a sector of memory.
constexpr int shortest_read = 16;

/// Whether `term` is a load that runs along `read`, and jumps along `written`.
bool is_turned(const Formula& formula, const Term& term, const Axis& written, const Axis& read) {
  return term.kind == Term::Kind::load && term.guards.empty() && !is_quantized(term.dtype) &&
         formula.varies(term.size, written.variable) &&
         !formula.is_contiguous(term.size, written.variable) &&
         formula.is_contiguous(term.size, read.variable);
}

/// One direction of a patch.
struct Side {
  Axis axis;
  int length = 64;
  int lanes = 1;  // of the accesses that run this way
};

class Transposer {
 public:
  Transposer(const Formula& formula, const Target& target, Axis written, Axis read)
      : formula_(formula),
        written_{std::move(written)},
        read_{std::move(read)},
        group_size_(std::min(most_threads(target), 256)) {
    Formula rest = formula;
    bool is_aligned = read_.axis.extent.divisible_by(vector_lanes);
    for (int i = 0; i < std::ssize(formula.terms); ++i) {
      const Term& term = formula.terms[i];
      if (!is_turned(formula, term, written_.axis, read_.axis)) continue;
      turned_.push_back(i);
      element_bytes_ += std::max(byte_width(compute_type(term.dtype)), 4);
      is_aligned &= term.size.substitute(read_.axis.variable, 0).divisible_by(vector_lanes);
      rest.terms[i].size = 0;
    }
    if (is_aligned) read_.lanes = vector_lanes;
    if (written_.axis.extent.divisible_by(vector_lanes) &&
        rest.is_regular(written_.axis.variable, vector_lanes))
      written_.lanes = vector_lanes;
    if (!is_long(read_.axis)) {
      read_.length = shortest_read;
      written_.length *= 2;
    }
    // Short reads cost less than short writes.
    if (!fits() && read_.length > shortest_read) read_.length /= 2;
    if (!fits()) written_.length /= 2;
  }

  /// Whether shared memory holds the patch. A target has at least 128 bytes of it for each thread.
  bool fits() const { return element_bytes_ * pitch() * written_.length <= 128 * group_size_; }

  Launch generate(const Request& request, Routine& routine) {
    builder_ = make_gpu_builder(request, routine);
    std::vector<Axis> axes = formula_.axes;
    for (const Side& side : {read_, written_}) {
      std::erase_if(axes, [&](const Axis& axis) { return axis.variable == side.axis.variable; });
      axes.push_back({side.axis.variable, ceil_divide(side.axis.extent, side.length)});
    }
    return builder_->finish(element_count(extents_of(axes)), group_size_, formula_.operations,
                            [&](const Register& task, const Register& /*thread*/) {
                              corner_ = Point{}.at(axes, task);
                              for (const Side& side : {read_, written_})
                                corner_.variables[side.axis.variable] = start(side) * side.length;
                              read_patch();
                              builder_->barrier();
                              write_patch();
                            });
  }

 private:
  /// Where an access begins, counted from the patch's corner.
  struct Place {
    Register along, across;
  };

  /// Being odd, it spreads both directions over the banks.
  int pitch() const { return read_.length + 1; }
  const Register& start(const Side& side) const { return corner_.variables.at(side.axis.variable); }

  /// The accesses that each thread makes along `side`.
  int passes(const Side& side) const {
    return read_.length * written_.length / (side.lanes * group_size_);
  }

  Place place(const Side& side, const Register& pass) const {
    const int abreast = side.length / side.lanes;
    const int lines = group_size_ / abreast;
    const Variables own =
        Point{}.at({{"line", lines}, {"access", abreast}}, builder_->thread()).variables;
    return {own.at("access") * side.lanes, own.at("line") + pass * lines};
  }

  Point line(const Side& side, const Side& other, const Place& first) const {
    Point point = corner_.with(side.axis.variable, first.along);
    point.lane = side.axis.variable;
    point.lanes = side.lanes;
    return point.with(other.axis.variable, first.across);
  }

  void read_patch() {
    // Beyond the edge a thread reads the last elements again, so that no load waits for a branch.
    const auto inside = [&](const Side& side, const Register& offset, int count) {
      return minimum(start(side) + offset, builder_->size(side.axis.extent - count));
    };
    std::vector<std::tuple<int, Register, Register>> loaded;
    for (int pass = 0; pass < passes(read_); ++pass) {
      const auto [row, column] = place(read_, builder_->index(pass));
      Evaluator point(
          *builder_, formula_,
          line(read_, written_, {inside(read_, row, read_.lanes), inside(written_, column, 1)}));
      for (const int term : turned_)
        loaded.emplace_back(term, column * pitch() + row, point.value(term));
    }
    for (const auto& [term, position, value] : loaded) {
      if (!patches_.contains(term)) {
        patches_[term] =
            builder_->allocate_shared({value.dtype()}, int64_t{pitch()} * written_.length);
      }
      for (int lane = 0; lane < read_.lanes; ++lane)
        builder_->store_shared(patches_.at(term), position + lane, extract(value, lane));
    }
  }

  Evaluator written_at(const Place& at) {
    Evaluator::Known known;
    for (const auto& [term, patch] : patches_) {
      Registers lanes;
      for (int lane = 0; lane < written_.lanes; ++lane) {
        lanes.push_back(
            builder_->load_shared(patch, at.along * pitch() + at.across + (lane * pitch())));
      }
      known[term] = assemble(lanes);
    }
    return {*builder_, formula_,
            line(written_, read_, {start(written_) + at.along, start(read_) + at.across}), known};
  }

  Register exists(const Place& at) const {
    return (start(written_) + at.along < builder_->size(written_.axis.extent)) &
           (start(read_) + at.across < builder_->size(read_.axis.extent));
  }

  void write_patch() {
    const int count = passes(written_);
    const auto all_at_once = [&] {
      std::vector<Evaluator> points;
      points.reserve(count);
      for (int pass = 0; pass < count; ++pass)
        points.push_back(written_at(place(written_, builder_->index(pass))));
      emit_stores(points, formula_.stores);
      return Registers{};
    };
    const auto up_to_the_edge = [&] {
      builder_->for_each(builder_->index(0), builder_->index(count), 1, [&](const Register& pass) {
        const Place at = place(written_, pass);
        builder_->if_then(exists(at), [&] {
          Evaluator point = written_at(at);
          emit_stores({&point, 1}, formula_.stores);
        });
      });
      return Registers{};
    };
    builder_->if_else(exists(place(written_, builder_->index(count - 1))), all_at_once,
                      up_to_the_edge);
  }

  const Formula& formula_;
  Side written_, read_;
  int group_size_;
  std::vector<int> turned_;
  int64_t element_bytes_ = 0;  // of all turned terms
  std::unique_ptr<GpuBuilder> builder_;
  std::map<int, SharedArray> patches_;
  Point corner_;
};

}  // namespace

bool add_transposing_map(const Request& request, const Formula& formula, Routine& routine) {
  constexpr int64_t most_terms = 64;  // since it has 16 copies of them
  if (formula.stores.empty() || !formula.positions.empty() ||
      std::ssize(formula.terms) > most_terms)
    return false;
  const auto written = std::ranges::find_if(formula.axes, [&](const Axis& axis) {
    return formula.is_contiguous(formula.stores[0].address, axis.variable);
  });
  if (written == formula.axes.end() || !is_long(*written)) return false;
  const auto read = std::ranges::find_if(formula.axes, [&](const Axis& axis) {
    return typical_value(axis.extent) >= shortest_read * 3 / 4 &&
           std::ranges::any_of(formula.terms, [&](const Term& term) {
             return is_turned(formula, term, *written, axis);
           });
  });
  if (read == formula.axes.end()) return false;
  Transposer transposer(formula, request.target, *written, *read);
  if (!transposer.fits()) return false;
  routine.launches.push_back(transposer.generate(request, routine));
  routine.note_schedule("transpose");
  routine.checks = formula.checks;
  return true;
}

}  // namespace turnout::kernels
