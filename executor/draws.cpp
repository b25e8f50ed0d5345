#include "executor/draws.h"

#include <random>

namespace turnout {
namespace {

uint64_t system_entropy() {
  thread_local std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

}  // namespace

Array Draws::array() const {
  return Array::of_integers(
      DType::u64, {2},
      {static_cast<int64_t>(run), static_cast<int64_t>(entropy ? *entropy : system_entropy())});
}

const Port& Draws::port() {
  static const Port input{"turnout.draws", {DType::u64, {2}}};
  return input;
}

bool has_draws(std::span<const Port> inputs) {
  return !inputs.empty() && inputs.back().name == Draws::port().name &&
         inputs.back().type == Draws::port().type;
}

std::vector<Port> without_draws(std::vector<Port> inputs) {
  if (has_draws(inputs)) inputs.pop_back();
  return inputs;
}

std::vector<Array> with_draws(std::span<const Port> inputs, std::vector<Array> given,
                              const Draws& draws) {
  if (has_draws(inputs)) given.push_back(draws.array());
  return given;
}

}  // namespace turnout
