#include "kernels/gpu/contraction/slab_pipeline.h"

namespace turnout::kernels {
namespace {

using Fetched = std::vector<SlabReader::Fetched>;

void start_copies(const SlabPipeline& p, const Register& slab, const Register& stage) {
  if (p.left.copies()) p.left.start_copies(slab, p.memory.array, stage);
  if (p.right.copies()) p.right.start_copies(slab, p.memory.array, stage + p.memory.left.vectors());
}

/// What cannot be copied in the background.
Fetched fetch(const SlabPipeline& p, const Register& slab) {
  Fetched fetched = p.left.copies() ? Fetched{} : p.left.fetch(slab);
  for (const auto& [position, value, valid] : p.right.copies() ? Fetched{} : p.right.fetch(slab))
    fetched.push_back({position + p.memory.left.vectors(), value, valid});
  return fetched;
}

void publish(const SlabPipeline& p, const Fetched& fetched, const Register& stage) {
  for (const auto& [position, finish, valid] : fetched) {
    const Register value = finish();
    p.builder.store_shared(p.memory.array, stage + position,
                           valid ? select(*valid, value, like(value, 0)) : value);
  }
}

/// Copies fill all stages but the one that is being multiplied.
Registers in_a_ring(const SlabPipeline& p, const Register& first, const Register& end) {
  GpuBuilder& builder = p.builder;
  const int ahead = p.memory.tile.stages - 1;
  const int stride = p.memory.stage_vectors();
  builder.for_each(builder.index(0), builder.index(ahead), 1, [&](const Register& i) {
    builder.if_then(first + i < end, [&] {
      start_copies(p, first + i, i * stride);
      publish(p, fetch(p, first + i), i * stride);
    });
    builder.close_copies();
  });

  // The loop also carries the stage before that of its slab, which it fills again, and that one.
  Registers state = p.product.begin();
  state.insert(state.end(), {builder.index(ahead * stride), builder.index(0)});
  state = builder.loop(first, end, 1, state, [&](const Register& slab, const Registers& now) {
    const Register& free = now.end()[-2];
    const Register& stage = now.back();
    const Register next = slab + ahead;
    const auto refill = [&] {
      builder.if_then(next < end, [&] { start_copies(p, next, free); });
      builder.close_copies();
    };
    builder.await_copies(ahead - 1);
    p.product.release_stage();
    builder.barrier();
    const Fetched fetched = fetch(p, minimum(next, end - 1));
    if (!p.product.lags()) refill();
    Registers updated = p.product.multiply(stage, {now.begin(), now.end() - 2});
    if (p.product.lags()) {
      builder.barrier();
      refill();
    }
    publish(p, fetched, free);
    updated.insert(updated.end(),
                   {stage, select(equal(stage, ahead * stride), like(stage, 0), stage + stride)});
    return updated;
  });
  return p.product.end({state.begin(), state.end() - 2});
}

/// The next slab waits in registers. The product must carry nothing.
void through_registers(const SlabPipeline& p, const Register& first, const Register& end) {
  GpuBuilder& builder = p.builder;
  const bool alternates = p.memory.tile.stages > 1;
  const auto stage_of = [&](const Register& slab) {
    return alternates ? (slab & like(slab, 1)) * p.memory.stage_vectors() : builder.index(0);
  };
  p.product.begin();
  builder.if_then(first < end, [&] {
    publish(p, fetch(p, first), stage_of(first));
    builder.for_each(first, end - 1, 1, [&](const Register& slab) {
      const Fetched next = fetch(p, slab + 1);
      builder.barrier();
      p.product.multiply(stage_of(slab), {});
      if (!alternates) builder.barrier();
      publish(p, next, stage_of(slab + 1));
    });
    builder.barrier();
    p.product.multiply(stage_of(end - 1), {});
  });
}

}  // namespace

Registers SlabPipeline::multiply(const Register& first, const Register& end) const {
  if (builder.copies_in_background()) return in_a_ring(*this, first, end);
  through_registers(*this, first, end);
  return {};
}

}  // namespace turnout::kernels
