#include "executor/arenas.h"

#include "backends/abi.h"

namespace turnout {

int64_t Arenas::block_bytes(int device) const {
  const std::shared_ptr<Device>& open = loaded_.devices[device];
  const int64_t most = (open ? open->target().limits : Limits{}).max_block_bytes;
  return most - (most % abi::buffer_alignment);
}

void Arenas::place(Frame& frame, const Plan::Step* binder, const std::vector<bool>& own) {
  const Plan& plan = loaded_.plan;
  std::vector<int64_t> most;
  for (int device = 0; device < std::ssize(plan.devices); ++device)
    most.push_back(block_bytes(device));
  const ArenaLayout layout = lay_out_arenas(plan, frame.symbols, own, most);
  std::map<Key, int64_t> needed;
  for (int i = 0; i < std::ssize(own); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    if (!own[i] || buffer.storage != Plan::Storage::arena) continue;
    const Key key{binder, buffer.device, layout.offsets[i] / most[buffer.device]};
    const int64_t offset = layout.offsets[i] % most[buffer.device];
    const int64_t bytes = std::max<int64_t>(buffer.bytes.evaluate(frame.symbols), 1);
    needed[key] = std::max(needed[key], offset + round_up(bytes, abi::buffer_alignment).value());
    slots_[key].device = buffer.device;
    frame.buffers[i] = {&slots_[key].view, offset};
  }
  frame.arenas.clear();
  for (const auto& [key, bytes] : needed) frame.arenas.emplace_back(&slots_[key], bytes);
}

void Arenas::provide(ArenaSlot& slot, int64_t bytes, Allocator* lender, bool grows_by_leaps) {
  if (grows_by_leaps && slot.block)
    bytes = std::max(bytes, std::min(slot.block->size * 3 / 2, block_bytes(slot.device)));
  slot.block.reset();
  slot.is_borrowed = lender != nullptr;
  try {
    slot.block = lender ? lender->borrow(bytes) : loaded_.allocate(slot.device, bytes);
  } catch (const Error& error) {
    fail(error.code(), "these sizes need {} bytes of working memory on {}: {}", bytes,
         loaded_.plan.devices[slot.device].name, error.what());
  }
  slot.view.point_to(*slot.block);
}

void Arenas::give_back() {
  for (auto& [key, slot] : slots_) {
    if (slot.is_borrowed) slot.block.reset();
  }
}

}  // namespace turnout
