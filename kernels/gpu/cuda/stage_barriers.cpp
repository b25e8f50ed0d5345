#include "kernels/gpu/cuda/stage_barriers.h"

#include "kernels/gpu/cuda/ptx.h"

namespace turnout::kernels {

Register StageBarriers::address_of(const Register& stage, State state) const {
  return shared_address(builder_.address_in(array_, stage + start_)) +
         (state == State::full ? 0 : 8);
}

void StageBarriers::initialize(int filling_threads, int reading_warps) {
  const Register stage = builder_.thread();
  builder_.if_then(stage < stages_, [&] {
    for (const auto& [state, arrivals] :
         {std::pair{State::full, filling_threads}, {State::empty, reading_warps}}) {
      ptx(builder_, fmt::format("mbarrier.init.shared.b64 [$0], {};", arrivals),
          {address_of(stage, state)});
    }
  });
  builder_.barrier();
}

Register StageBarriers::stage_of(const Register& count) const {
  return count - divide_natural(count, like(count, stages_)) * stages_;
}

// A stage is empty once the round before has been read, which holds at the start too.
void StageBarriers::await(const Register& count, State state) {
  const Register round =
      divide_natural(count, like(count, stages_)) + (state == State::empty ? 1 : 0);
  ptx(builder_,
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [$0], $1; "
      "@!done bra again; }",
      {address_of(stage_of(count), state), convert(round & like(round, 1), DType::u32)});
}

void StageBarriers::await_empty(const Register& count) { await(count, State::empty); }

void StageBarriers::await_full(const Register& count) { await(count, State::full); }

void StageBarriers::fill_after_copies(const Register& count) {
  ptx(builder_, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];",
      {address_of(stage_of(count), State::full)});
}

// Without a branch, which would make the assembler finish the products that are under way.
void StageBarriers::empty(const Register& count, const Register& condition) {
  const Register thread = builder_.thread();
  const Register reports = condition & equal(thread & like(thread, 31), 0);
  ptx(builder_,
      "{ .reg .pred reports; setp.ne.u32 reports, $1, 0; "
      "@reports mbarrier.arrive.shared.b64 _, [$0]; }",
      {address_of(stage_of(count), State::empty), convert(reports, DType::u32)});
}

}  // namespace turnout::kernels
