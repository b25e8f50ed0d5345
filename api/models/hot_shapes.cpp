#include "api/models/hot_shapes.h"

#include "lazy/background_compiler.h"

namespace turnout {
namespace {

constexpr int64_t most_programs = 4;
constexpr int64_t most_extra_bytes = 256 << 20;
constexpr std::size_t most_counted = 64;
// A compilation takes about a second from the runs.
constexpr double least_seconds = 1;
constexpr int least_runs = 8;

}  // namespace

HotShapes::HotShapes(int64_t weight_bytes, Compile compile)
    : compile_(std::move(compile)),
      room_(std::min(most_programs, most_extra_bytes / std::max<int64_t>(weight_bytes, 1))) {}

std::shared_ptr<const Program> HotShapes::find(const SymbolValues& sizes) const {
  const std::scoped_lock lock(mutex_);
  const auto found = programs_.find(sizes);
  return found == programs_.end() ? nullptr : found->second;
}

void HotShapes::note_run(const SymbolValues& sizes, double seconds) {
  const std::scoped_lock lock(mutex_);
  if (room_ == 0 || programs_.contains(sizes)) return;
  if (usage_.size() == most_counted && !usage_.contains(sizes)) {
    usage_.erase(std::ranges::min_element(usage_, {},
                                          [](const auto& entry) { return entry.second.seconds; }));
  }
  Usage& usage = usage_[sizes];
  // The first run also allocates and records.
  if (usage.runs++ != 0) usage.seconds += seconds;
  if (usage.runs < least_runs || usage.seconds < least_seconds) return;
  --room_;
  programs_[sizes];
  lazy::compile_in_background([alive = weak_from_this(), compile = compile_, sizes] {
    if (alive.expired()) return;
    std::shared_ptr<const Program> program = compile(sizes);
    if (const std::shared_ptr<HotShapes> self = alive.lock()) {
      const std::scoped_lock held(self->mutex_);
      self->programs_[sizes] = std::move(program);
    }
  });
}

std::vector<std::shared_ptr<const Program>> HotShapes::programs() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const Program>> ready;
  for (const auto& [sizes, program] : programs_) {
    if (program) ready.push_back(program);
  }
  return ready;
}

}  // namespace turnout
