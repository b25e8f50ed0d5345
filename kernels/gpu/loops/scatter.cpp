// Updates that may meet are made in order, which would leave a scatter few threads. So each index
// has an owner, and the groups of each owner go through all updates and make their own. The threads
// of a group share that search, and then each takes one place in the updated slices.

#include <algorithm>
#include <bit>

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/loops/streams.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int fewest_updates = 512;
constexpr int stretch = 16;  // the indices that a thread looks at together
constexpr int group_size = 128;

/// The axes that are not updates, of which the last counts vectors of `lanes`.
struct Places {
  std::vector<Axis> axes;
  int lanes = 1;

  Places(const Formula& formula, const Target& target) : axes(formula.axes_of(false)) {
    const int wide = lanes_for(formula, target);
    if (axes.empty() || !axes.back().extent.divisible_by(wide) ||
        !formula.is_regular(axes.back().variable, wide)) {
      return;
    }
    lanes = wide;
    axes.back().extent = floor_divide(axes.back().extent, lanes);
  }

  Size count() const { return element_count(extents_of(axes)); }

  Point at(const Register& number) const {
    Point point = Point{}.at(axes, number);
    if (lanes == 1) return point;
    const std::string& lane = axes.back().variable;
    return {point.with(lane, point.variables.at(lane) * lanes).variables, lane, lanes};
  }
};

class SharedScatter {
 public:
  SharedScatter(const Request& request, const Formula& formula, const Term& position,
                Routine& routine)
      : target_(request.target),
        formula_(formula),
        position_(position),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        places_(formula, target_),
        updates_(formula.axes_of(true)),
        count_(element_count(extents_of(updates_))),
        owners_(static_cast<int>(
            std::bit_floor(static_cast<unsigned>(std::clamp(8 * target_.limits.units, 8, 512))))) {}

  void generate() {
    const std::vector<Axis> axes = {{"owner", owners_},
                                    {"block", ceil_divide(places_.count(), group_size)}};
    const SharedArray found = builder_->allocate_shared({DType::i32}, group_size);
    const auto body = [&](const Register& task, const Register& thread) {
      const Variables at = Point{}.at(axes, task).variables;
      const Register number = at.at("block") * group_size + thread;
      const Point place = places_.at(number);
      const Register count = builder_->size(count_);
      const auto one_round = [&](const Register& start) {
        builder_->store_shared(found, thread,
                               owned_among(place, start + thread * stretch, at.at("owner")));
        builder_->barrier();
        builder_->if_then(number < builder_->size(places_.count()), [&] {
          const Register length = minimum(count - start, builder_->index(group_size * stretch));
          builder_->for_each(builder_->index(0), length, stretch, [&](const Register& offset) {
            const Register finder = divide_natural(offset, like(offset, stretch));
            make_updates(place, start + offset, builder_->load_shared(found, finder));
          });
        });
        builder_->barrier();
      };
      builder_->for_each(builder_->index(0), count, int64_t{group_size} * stretch, one_round);
    };
    routine_.launches.push_back(
        builder_->finish(element_count(extents_of(axes)), group_size, formula_.operations, body));
    routine_.checks = formula_.checks;
    limit_loop_passes(target_, (ceil_divide(count_, stretch) + 1) * (stretch + 3), routine_);
  }

 private:
  /// A bit for each of the updates from `first` on whose index `owner` owns.
  Register owned_among(const Point& place, const Register& first, const Register& owner) const {
    const Register count = builder_->size(count_);
    const Register extent = convert(builder_->size(position_.size), DType::i32);
    Register bits = builder_->integer(DType::i32, 0);
    for (int i = 0; i < stretch; ++i) {
      const Point point = place.at(updates_, minimum(first + i, count - 1));
      const Register given = Evaluator(*builder_, formula_, point).value(position_.operands[0]);
      // An index out of range has an owner too, which reports it.
      const Register index =
          convert(given, DType::i32) + select(given < 0, extent, like(extent, 0));
      const Register is_own =
          equal(index & like(index, owners_ - 1), convert(owner, DType::i32)) & (first + i < count);
      bits = bits | select(is_own, like(bits, 1 << i), like(bits, 0));
    }
    return bits;
  }

  void make_updates(const Point& place, const Register& first, const Register& bits) const {
    builder_->if_then(0 < bits, [&] {
      builder_->for_each(builder_->index(0), builder_->index(stretch), 1, [&](const Register& i) {
        builder_->if_then(0 < ((bits >> convert(i, DType::i32)) & like(bits, 1)), [&] {
          Evaluator update(*builder_, formula_, place.at(updates_, first + i));
          emit_stores({&update, 1}, formula_.stores);
        });
      });
    });
  }

  const Target& target_;
  const Formula& formula_;
  const Term& position_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  Places places_;
  std::vector<Axis> updates_;
  Size count_;
  int owners_;
};

}  // namespace

bool add_shared_scatter(const Request& request, const Formula& formula, Routine& routine) {
  const auto picked = std::ranges::find_if(formula.positions, [&](const auto& position) {
    return formula.stores[0].address.depends_on(position.first);
  });
  if (picked == formula.positions.end() ||
      typical_value(element_count(extents_of(formula.axes_of(true)))) < fewest_updates ||
      typical_value(Places(formula, request.target).count()) > 32 * request.target.limits.units) {
    return false;
  }
  routine.note_schedule("scatter-by-owners");
  SharedScatter(request, formula, formula.terms[picked->second], routine).generate();
  return true;
}

}  // namespace turnout::kernels
