#include "executor/block.h"

#include "base/cancellation.h"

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
    if (step->kind == Kind::bind) {
      parts_.push_back(
          {Continuation{&*step, {step + 1, steps.end()}}, std::exchange(unfinished_, {})});
      return;
    }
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
  const int source =
      step.kind == Kind::copy ? frame.loaded.plan.buffers[step.arguments[0].buffer].device : 0;
  const Device* const peer =
      source != 0 && source != step.device ? frame.loaded.devices[source].get() : nullptr;
  std::set<std::size_t> awaited;
  for (const std::size_t earlier : unfinished_) {
    const auto& segment = std::get<Segment>(parts_[earlier].work);
    if (&segment.device() == peer || segment.holds_up(step, frame)) awaited.insert(earlier);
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
  try {
    for (auto& [work, awaited] : parts_) {
      for (const std::size_t earlier : awaited)
        std::get<Segment>(parts_[earlier].work).finish(frame);
      if (auto* segment = std::get_if<Segment>(&work)) {
        segment->start(frame);
      } else if (auto* region = std::get_if<Region>(&work)) {
        region->run(frame);
      } else {
        std::get<Continuation>(work).run(frame);
      }
    }
    for (const std::size_t last : unfinished_) std::get<Segment>(parts_[last].work).finish(frame);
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
    stop_if_cancelled();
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

void Block::Continuation::run(const Frame& frame) {
  frame.throw_failed_check();  // or the sizes mean nothing
  const Word& source = frame.buffers[head->arguments[0].buffer];
  const int64_t count = std::ssize(head->symbols);
  const Array sizes(head->element, {count},
                    Bytes::borrow(source.memory->host + source.value,
                                  count * byte_width(head->element), nullptr));
  SymbolValues symbols = frame.symbols;
  with_context(fmt::format("'{}'", head->node),
               [&] { bind_elements(head->symbols, sizes, symbols); });
  for (const Requirement& requirement : head->requirements) requirement.check(symbols);
  frame.run.add_outputs(*head, symbols);
  Extents key;
  for (int64_t i = 0; i < count; ++i) key.push_back(sizes.integer(i));

  if (const auto found = std::ranges::find(instances, key, &Instance::key);
      found != instances.end()) {
    instances.splice(instances.begin(), instances, found);
  } else {
    // Each instance has its own of all later bindings, so only the first may keep many.
    if (instances.size() >= (frame.bindings == 0 ? 8U : 1U)) instances.pop_back();
    Frame inner = frame;
    inner.symbols = std::move(symbols);
    ++inner.bindings;
    Frame extended = frame.run.extend(std::move(inner), head);
    auto block = std::make_unique<Block>(rest, extended);
    instances.push_front({std::move(key), std::move(extended), std::move(block)});
  }
  frame.run.provide(instances.front().frame);
  instances.front().block->run(instances.front().frame);
  instances.front().frame.throw_failed_check();
}

std::vector<const Segment*> Block::segments() const {
  std::vector<const Segment*> all;
  for (const Part& part : parts_) {
    if (const auto* segment = std::get_if<Segment>(&part.work)) {
      all.push_back(segment);
      continue;
    }
    const auto* region = std::get_if<Region>(&part.work);
    const auto* rest = std::get_if<Continuation>(&part.work);
    const Block* inner = region ? region->body.get() : nullptr;
    if (rest && !rest->instances.empty()) inner = rest->instances.front().block.get();
    if (inner) std::ranges::copy(inner->segments(), std::back_inserter(all));
  }
  return all;
}

}  // namespace turnout
