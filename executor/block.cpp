#include "executor/block.h"

namespace turnout {
namespace {

using Kind = Plan::Kind;

/// The steps that `head` governs, once their requirements are seen to hold.
std::span<const Plan::Step> enter(const Plan::Step& head, const Frame& frame) {
  for (const Requirement& requirement : head.requirements) requirement.check(frame.symbols);
  return {&head + 1, static_cast<std::size_t>(head.span)};
}

/// A short counted loop is recorded whole, so that a GPU does not return to the host on each pass.
bool is_worth_unrolling(const Plan::Step& head, int64_t passes) {
  constexpr int64_t most_steps = 4096;
  return head.kind == Kind::repeat && passes <= most_steps / std::max(head.span, 1) &&
         std::all_of(&head + 1, &head + 1 + head.span, std::mem_fn(&Plan::Step::launches));
}

}  // namespace

void Block::add(std::span<const Plan::Step> steps, const Frame& frame) {
  for (auto step = steps.begin(); step != steps.end();
       step += 1 + (step->governs() ? step->span : 0)) {
    const int64_t tasks = step->tasks.evaluate(frame.symbols);
    if (tasks <= 0) continue;
    if (is_worth_unrolling(*step, tasks)) {
      const std::span<const Plan::Step> body = enter(*step, frame);
      for (int64_t pass = 0; pass < tasks; ++pass) add(body, frame);
    } else if (step->governs()) {
      parts_.emplace_back(Region{&*step});
    } else {
      Device& device = *frame.loaded.devices[step->device];
      const Segment* last = parts_.empty() ? nullptr : std::get_if<Segment>(&parts_.back());
      if (!last || &last->device() != &device) parts_.emplace_back(Segment(device));
      std::get<Segment>(parts_.back()).add(*step, frame);
    }
  }
}

void Block::run(const Frame& frame) {
  for (auto& part : parts_) {
    if (auto* segment = std::get_if<Segment>(&part)) {
      segment->run();
    } else {
      std::get<Region>(part).run(frame);
    }
  }
}

void Block::Region::run(const Frame& frame) {
  const auto holds = [&] {
    frame.throw_failed_check();  // or the condition means nothing, and a loop might never end
    const Word& flag = frame.buffers[head->arguments[0].buffer];
    return flag.memory->host[flag.value] != std::byte{0};
  };
  const auto pass = [&] {
    if (!body) body = std::make_unique<Block>(enter(*head, frame), frame);
    body->run(frame);
  };
  if (head->kind == Kind::repeat) {
    for (int64_t left = head->tasks.evaluate(frame.symbols); left > 0; --left) pass();
  } else if (head->kind == Kind::loop) {
    while (holds()) pass();
  } else if (holds() == (head->kind == Kind::when)) {
    pass();
  }
}

std::vector<const Segment*> Block::segments() const {
  std::vector<const Segment*> all;
  for (const auto& part : parts_) {
    if (const auto* segment = std::get_if<Segment>(&part)) {
      all.push_back(segment);
    } else if (const auto& body = std::get<Region>(part).body) {
      std::ranges::copy(body->segments(), std::back_inserter(all));
    }
  }
  return all;
}

}  // namespace turnout
