#include "lazy/scope.h"

#include <algorithm>
#include <utility>

#include "lazy/building.h"

namespace turnout::lazy {
namespace {

std::atomic<uint64_t> last_level = 1;
thread_local Scope* current = nullptr;
thread_local int order = 0;
thread_local uint64_t questions = 0;

}  // namespace

void Guards::add(const Size& zero) {
  if (std::ranges::count(zeros, zero) == 0) zeros.push_back(zero);
}

uint64_t now() { return last_level; }

Tensor renewed(const Draw& draw, uint64_t seeded) {
  if (!current || seeded >= current->level) return draw();
  if (Building* building = Building::innermost()) return building->key_of_run(draw(), seeded != 0);
  current->renewals.push_back({draw, seeded});
  return current->keys.emplace_back(placeholder(type_of(DType::u64, Extents{}), current->level));
}

int derivative_order() {
  ++questions;
  return order;
}

uint64_t questions_about_order() { return questions; }

Differentiating::Differentiating(int change) : change_(change) { order += change; }

Differentiating::~Differentiating() { order -= change_; }

void expect_readable(const Tensor& x, std::string_view advice) {
  if (x.state()->level == 0) return;
  const Scope* const scope = Scope::at_level(x.state()->level);
  if (!scope) {
    fail(ErrorCode::invalid_argument,
         "the tensor has no value to read: it was made inside a transform that has ended, or that "
         "runs on another thread; return it from the transformed function instead of storing it");
  }
  if (advice.empty()) {
    advice = scope->transform == "grad"
                 ? "return it beside the value, as with has_aux, and read it outside"
                 : "return it, and read it outside";
  }
  fail(ErrorCode::invalid_argument,
       "a tensor that depends on the arguments of {} has no value to read; {}", scope->transform,
       advice);
}

const Scope* Scope::at_level(uint64_t level) {
  const Scope* scope = current;
  while (scope && scope->level != level) scope = scope->outer_;
  return scope;
}

Scope::Scope(std::string_view transform, Guards* guards, Building* building)
    : transform(transform),
      level(++last_level),
      outer_(std::exchange(current, this)),
      guards_(guards),
      building_(building) {
  if (guards || building || !outer_) return;
  guards_ = outer_->guards_;
  building_ = outer_->building_;
}

Scope::~Scope() { current = outer_; }

Scope* Scope::innermost() { return current; }
Guards* Scope::guards() { return current ? current->guards_ : nullptr; }
Building* Scope::building() { return current ? current->building_ : nullptr; }

}  // namespace turnout::lazy
