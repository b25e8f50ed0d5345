#include "lazy/scope.h"

#include <atomic>
#include <utility>

#include "lazy/state.h"

namespace turnout::lazy {
namespace {

std::atomic<uint64_t> last_level;
thread_local Scope* innermost = nullptr;

}  // namespace

uint64_t now() { return last_level; }

Tensor renewed(const Draw& draw, uint64_t seeded) {
  if (!innermost || seeded >= innermost->level) return draw();
  auto state = std::make_shared<State>();
  state->type = type_of(DType::u64, {});
  state->level = innermost->level;
  innermost->renewals.push_back({draw, seeded});
  return innermost->keys.emplace_back(std::move(state));
}

Scope::Scope() : level(++last_level), outer_(std::exchange(innermost, this)) {}
Scope::~Scope() { innermost = outer_; }

}  // namespace turnout::lazy
