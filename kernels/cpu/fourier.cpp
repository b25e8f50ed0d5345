// Each lane is a butterfly. In the first pass a lane's results lie together, and in the others the
// lanes' do.
#include "kernels/fourier.h"

#include <bit>
#include <numeric>

#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/schedules.h"
#include "kernels/evaluator.h"

namespace turnout::kernels {
namespace {

/// Lane 0 of each vector, then lane 1 of each, and so on.
Register interleave(const Registers& vectors) {
  const auto count = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes();
  if (count == 1) return vectors[0];
  std::vector<int> order;
  if (count % 2 == 0) {
    std::array<Registers, 2> halves;
    for (int i = 0; i < count; ++i) halves[i % 2].push_back(vectors[i]);
    for (int i = 0; i < count * lanes; ++i) order.push_back((i / 2) + (i % 2 * count * lanes / 2));
    const Register even = interleave(halves[0]);
    return pick_lanes(even, interleave(halves[1]), order);
  }
  Registers elements;
  for (int i = 0; i < count * lanes; ++i)
    elements.push_back(extract(vectors[i % count], i / count));
  return assemble(elements);
}

class CpuPass {
 public:
  CpuPass(const Target& target, const FourierPass& pass)
      : p_(pass),
        builder_(target),
        across_(pass.done == 1 ? pass.butterflies() : pass.done),
        lanes_(static_cast<int>(std::bit_ceil(static_cast<uint64_t>(
            std::clamp<int64_t>(across_, 2, builder_.native_lanes(pass.part)))))) {}

  Launch generate() {
    const std::vector<Axis> axes = {{"row", p_.rows},
                                    {"block", p_.butterflies() / across_},
                                    {"vector", ceil_divide(across_, lanes_)}};
    return builder_.finish(
        element_count(extents_of(axes)), p_.operations(), [&](const Register& task) {
          const Variables at = Point{}.at(axes, task).variables;
          emit(at.at("row") * builder_.index(p_.length), at.at("block") * builder_.index(across_),
               at.at("vector") * lanes_);
        });
  }

 private:
  Pointer element(int buffer, const Register& position, int64_t further) {
    return builder_.offset(builder_.offset(builder_.buffer(buffer, p_.part), position * 2),
                           builder_.index(2 * further));
  }

  /// For a vector in which each butterfly has `each` lanes.
  std::optional<Register> mask(const Register& first, int each) {
    if (across_ % lanes_ == 0) return std::nullopt;
    const Register left = minimum(builder_.index(across_) - first, builder_.index(lanes_));
    return lane_numbers(builder_, DType::i32, each * lanes_) < convert(left * each, DType::i32);
  }

  void store(const Pointer& pointer, const Registers& parts, const Register& first) {
    const std::optional<Register> exists = mask(first, static_cast<int>(parts.size()));
    exists ? builder_.store_masked(pointer, interleave(parts), *exists)
           : builder_.store(pointer, interleave(parts));
  }

  void emit(const Register& row, const Register& block, const Register& first) {
    Registers parts;
    for (int i = 0; i < p_.radix; ++i) {
      const Pointer pointer = element(p_.from, row + block + first, i * p_.butterflies());
      const std::optional<Register> exists = mask(first, 2);
      const Register both =
          exists ? builder_.load_masked(pointer, *exists) : builder_.load(pointer, 2 * lanes_);
      for (const int part : {0, 1}) {
        std::vector<int> lanes;
        for (int lane = 0; lane < lanes_; ++lane) lanes.push_back((2 * lane) + part);
        parts.push_back(pick_lanes(both, both, lanes));
      }
    }
    const DType counter = p_.done <= INT32_MAX ? DType::i32 : DType::i64;
    parts = p_.butterfly(parts, lane_numbers(builder_, counter, lanes_) + convert(first, counter));
    if (p_.done == 1) return store(element(p_.to, row + first * p_.radix, 0), parts, first);
    for (int i = 0; i < p_.radix; ++i)
      store(element(p_.to, row + block * p_.radix + first, i * p_.done),
            {parts[2 * i], parts[(2 * i) + 1]}, first);
  }

  const FourierPass& p_;
  CpuBuilder builder_;
  int64_t across_;  // the butterflies that vectors run over
  int lanes_;
};

}  // namespace

Routine cpu_fft(const Request& request) {
  Routine routine;
  for (const FourierPass& pass :
       plan_fourier(request, request.target.limits.vector_registers / 2, routine))
    routine.launches.push_back(CpuPass(request.target, pass).generate());
  return routine;
}

}  // namespace turnout::kernels
