#include "lazy/scope.h"

#include <algorithm>
#include <utility>

#include "lazy/building.h"

namespace turnout::lazy {
namespace {

std::atomic<uint64_t> last_level = 1;
thread_local Scope* current = nullptr;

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

Scope::Scope(Guards* guards, Building* building)
    : level(++last_level),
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
