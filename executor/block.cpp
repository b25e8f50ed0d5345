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
      parts_.push_back({Region{&*step}, std::exchange(unfinished_, {})});
    } else {
      add(*step, frame);
    }
  }
}

void Block::add(const Plan::Step& step, const Frame& frame) {
  Device& device = *frame.loaded.devices[step.device];
  const Segment* last = parts_.empty() ? nullptr : std::get_if<Segment>(&parts_.back().work);
  const bool follows_on = last && &last->device() == &device;
  std::set<std::size_t> awaited;
  for (const std::size_t earlier : unfinished_) {
    const auto& segment = std::get<Segment>(parts_[earlier].work);
    if (segment.delivers_to(step, frame)) awaited.insert(earlier);
  }
  if (!follows_on || !awaited.empty()) {
    for (const std::size_t earlier : unfinished_) {
      if (&std::get<Segment>(parts_[earlier].work).device() == &device) awaited.insert(earlier);
    }
    for (const std::size_t earlier : awaited) unfinished_.erase(earlier);
    unfinished_.insert(parts_.size());
    parts_.push_back({Segment(device), std::move(awaited)});
  }
  std::get<Segment>(parts_.back().work).add(step, frame);
}

void Block::run(const Frame& frame) {
  Recorder& recorder = frame.loaded.recorder;
  try {
    for (auto& [work, awaited] : parts_) {
      for (const std::size_t earlier : awaited)
        std::get<Segment>(parts_[earlier].work).finish(recorder);
      if (auto* segment = std::get_if<Segment>(&work)) {
        segment->start(recorder);
      } else {
        std::get<Region>(work).run(frame);
      }
    }
    for (const std::size_t last : unfinished_)
      std::get<Segment>(parts_[last].work).finish(recorder);
  } catch (...) {
    for (Part& part : parts_) {
      if (auto* segment = std::get_if<Segment>(&part.work)) segment->abandon();
    }
    throw;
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
  for (const Part& part : parts_) {
    if (const auto* segment = std::get_if<Segment>(&part.work)) {
      all.push_back(segment);
    } else if (const auto& body = std::get<Region>(part.work).body) {
      std::ranges::copy(body->segments(), std::back_inserter(all));
    }
  }
  return all;
}

}  // namespace turnout
