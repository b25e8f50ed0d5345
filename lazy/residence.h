// Where the value of a tensor lies. Work under the option `device` leaves a copy of each operand
// that it had to move, so that a loop pays for the move once.
#pragma once

#include "lazy/state.h"

namespace turnout::lazy {

class Ledger;
class Tenure;

/// Guarded by the mutex of its State.
struct Residence {
  std::vector<DeviceArray> copies;
  std::shared_ptr<Ledger> source;  // of the work that computed it, which pays for reading it
  std::shared_ptr<Tenure> tenure;
};

/// As a DeviceArray names it: null for the host.
Device* holder_of(const Allocator& place);

/// These two count their bytes in `telemetry()`.
Array download(const DeviceArray& value);
DeviceArray upload(const Array& array, Allocator& place);

/// A copy of `value` at `place`. Between GPUs that are peers, it does not pass through the host.
DeviceArray moved(const DeviceArray& value, Allocator& place);

/// The elements of an evaluated tensor, for the host's own use.
Array read_on_host(const Tensor& tensor);
/// Tells whoever placed `state` that the host wants its value.
void note_read(const State& state);

/// Whether it is new data from the host: no evaluation has computed it or used it yet.
bool is_fresh(const State& state);
/// Whether a plan on a GPU had better copy it itself, since it is small and may be used only once.
bool is_passed_from_host(const State& state);
/// Whether an evaluated tensor has its value or a copy at `place`.
bool lies_at(const State& state, const Allocator& place);
/// Whether that array is there, and nothing else refers to it.
bool owns_array_at(const State& state, const Allocator& place);

/// The value of an evaluated tensor for a plan at `place`. With `keeps`, it is moved there for
/// good.
DeviceArray value_for(const Tensor& tensor, Allocator& place, bool keeps);

/// Frees all copies. Returns whether there were any.
bool drop_copies();

}  // namespace turnout::lazy
