#pragma once

#include "backends/cuda/driver.h"
#include "backends/device.h"

namespace turnout::cuda {

/// A stream. Its timeline is kept with events, which are recorded only where they are wanted,
/// since one costs half as much as a launch.
class CudaQueue final : public Queue {
 public:
  CudaQueue(Device& device, Handle context);
  ~CudaQueue() override;

  Handle handle() const { return stream_; }

  Event submit(Recording& recording, const Borrow& borrow) override;
  Event upload(const Word& destination, const Bytes& source) override;

  int64_t stream() const override { return reinterpret_cast<int64_t>(handle()); }
  Event follow(int64_t stream) override;
  void precede(int64_t stream) override;
  void follow_all() noexcept override { must_follow_all_ = true; }

 private:
  using Marker = std::shared_ptr<Owned>;

  int64_t progress(int64_t wanted, bool waits) override;
  void mark(int64_t position) override;
  void drain() noexcept override;

  /// What all work begins with.
  void get_ready();
  void order(Handle first, Handle then);

  Handle context_;
  Owned stream_{driver().destroy_stream};
  Owned between_streams_{driver().destroy_event};
  std::atomic<bool> must_follow_all_ = false;

  Mutex marks_mutex_;
  std::map<int64_t, Marker> marks_;  // by position
  std::vector<Marker> spare_markers_;
};

}  // namespace turnout::cuda
