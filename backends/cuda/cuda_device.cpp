#include "backends/cuda/cuda_device.h"

#include <dlfcn.h>

#include <array>
#include <filesystem>
#include <map>

#include "backends/abi.h"
#include "backends/cuda/launches.h"
#include "backends/cuda/libraries.h"
#include "backends/cuda/narrow_stores.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/recording.h"
#include "base/log.h"

namespace turnout::cuda {
namespace {

/// The driver's handle for the device of this number.
int device_at(int index) {
  int device = 0;
  check(driver().device_at(&device, index), "query the device");
  return device;
}

int interface_version() {
  int version = 0;
  check(driver().version(&version), "query the driver");
  return version;
}

struct CudaMemory : Memory {
  explicit CudaMemory(Handle context) : context(context) {}
  ~CudaMemory() override {
    if (is_inherited(Backend::cuda)) return;
    const SynchronizingCall call;
    driver().set_context(context);
    if (host) {
      driver().free_host(host);
    } else if (address != 0) {
      driver().free(address);
    }
  }
  Handle context;
};

/// The context that all libraries of the process share on one GPU.
class PrimaryContext {
 public:
  explicit PrimaryContext(int device) : device_(device) {
    check(driver().retain_context(&handle_, device), "open the device");
  }
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;
  ~PrimaryContext() {
    if (!is_inherited(Backend::cuda)) driver().release_context(device_);
  }

  Handle handle() const { return handle_; }

 private:
  int device_;
  Handle handle_ = nullptr;
};

class CudaDevice : public Device {
 public:
  CudaDevice(int index, DeviceInfo info) : handle_(device_at(index)) {
    constexpr int multiprocessors = 16;
    constexpr int major = 75;
    constexpr int minor = 76;
    info_ = std::move(info);
    card_ = {interface_version(), (10 * attribute(major)) + attribute(minor)};
    if (card_.capability < oldest_capability) {
      fail(ErrorCode::device_unavailable, "it is sm_{}, and Turnout needs sm_{} or later",
           card_.capability, oldest_capability);
    }
    target_ = cuda_target(card_.capability, attribute(multiprocessors));
    if (interface_version() < 12040) target_.features.erase(warpgroup_feature);  // for its PTX
    for (const char* library : cuda_libraries) {
      if (has_library_file(library, card_)) target_.features.emplace(library);
    }
    context_ = retained_.emplace(handle_).handle();
    queue_ = std::make_unique<CudaQueue>(*this, context_);
    create_stream(transfers_);
  }

  ~CudaDevice() override { enter_quietly(context_); }

  Queue& queue() override { return *queue_; }
  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<CudaQueue>(*this, context_);
  }

  std::optional<std::string> load_library(std::string_view feature) const override {
    const auto* entry = std::ranges::find(libraries, feature, &LibraryEntry::feature);
    if (entry == libraries.end()) return std::nullopt;
    refuse_if_inherited(Backend::cuda);
    const std::scoped_lock lock(faults_mutex_);
    const auto [known, is_new] = library_faults_.try_emplace(entry->feature);
    try {
      if (is_new) {
        const LibrarySetup setup;
        load_library_file(feature, card_);
        entry->bind();
      }
    } catch (const Error& error) {
      known->second = error.what();
      log(LogLevel::warning, "{} does without {}: {}", info_.name, feature, error.what());
    }
    return known->second;
  }

  void reach(const Device& peer) override {
    const auto& other = static_cast<const CudaDevice&>(peer);
    int is_allowed = 0;
    if (other.handle_ != handle_)
      check(driver().can_reach(&is_allowed, handle_, other.handle_), "query the device");
    if (is_allowed == 0) return;  // the driver then goes through host memory of its own
    const SynchronizingCall call;
    enter(context_);
    constexpr Status reached_already = 704;
    if (const Status status = driver().reach(other.context_, 0); status != reached_already)
      check(status, "reach another GPU's memory");
  }

  void upload(const Memory& destination, int64_t offset, const Bytes& source) override {
    copy(destination.address + offset, reinterpret_cast<int64_t>(source.data()), source.size());
  }

  void download(const Memory& source, const Bytes& destination) override {
    // The driver would empty its own staging memory with one thread.
    constexpr std::size_t few_bytes = 4 << 20;
    if (destination.size() <= few_bytes)
      return copy(reinterpret_cast<int64_t>(destination.data()), source.address,
                  destination.size());
    in_parts(destination, [&](int64_t done, const Bytes& part) {
      const std::shared_ptr<Memory> staging = queue_->stage(std::ssize(part));
      copy(staging->address, source.address + done, part.size());
      copy_bytes(part.data(), staging->host, std::ssize(part));
    });
  }

  std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& traits) override {
    if (!traits.architecture.empty() && capability_of(traits.architecture) != card_.capability) {
      fail(ErrorCode::device_unavailable, "a kernel runs only on {}, but device '{}' is {}",
           traits.architecture, info_.name, target_.architecture);
    }
    auto loaded = std::make_unique<CudaModule>(context_);
    const SynchronizingCall call;
    enter(context_);
    const std::string terminated = guard_narrow_stores(code.text());
    check(driver().load_module(loaded->module.receive(), terminated.c_str()), "load a kernel");
    check(driver().find_function(&loaded->function, loaded->module, abi::entry_point),
          "load a kernel");
    loaded->traits = traits;
    if (traits.shared_bytes != 0) {
      constexpr int most_shared_bytes = 8;
      check(
          driver().set_function_attribute(loaded->function, most_shared_bytes, traits.shared_bytes),
          "give a kernel its shared memory");
    }
    return loaded;
  }

 protected:
  std::unique_ptr<Recording> make_recording(std::vector<Command> commands) override {
    for (const Command& command : commands) {
      if (command.kind != CommandKind::library) continue;
      if (const std::optional<std::string> fault = load_library(entry_for(command).feature))
        throw Error(ErrorCode::device_unavailable, *fault);
    }
    return cuda::record(*this, context_, std::move(commands));
  }

  std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) override {
    const SynchronizingCall call;
    enter(context_);
    auto memory = std::make_unique<CudaMemory>(context_);
    const std::string action = fmt::format("allocate {} bytes", bytes);
    if (access == Access::host_too) {
      check(driver().allocate_host(&memory->host, bytes), action);
      memory->address = reinterpret_cast<int64_t>(memory->host);  // one address space serves both
    } else {
      check(driver().allocate(&memory->address, bytes), action);
    }
    return memory;
  }

 private:
  void copy(int64_t destination, int64_t source, std::size_t bytes) const {
    enter(context_);
    check(driver().copy(destination, source, bytes, transfers_), "copy memory");
    check(driver().synchronize(transfers_), "copy memory");
  }

  int attribute(int which) const {
    int value = 0;
    check(driver().device_attribute(&value, which, handle_), "query the device");
    return value;
  }

  int handle_;
  Card card_{};
  std::optional<PrimaryContext> retained_;
  Handle context_ = nullptr;
  Owned transfers_{driver().destroy_stream};  // so that a read does not wait for later work
  std::unique_ptr<CudaQueue> queue_;
  mutable Mutex faults_mutex_;
  /// By feature, of those that have been loaded.
  mutable std::map<std::string_view, std::optional<std::string>> library_faults_;
};

/// The interface tells only its own version. The release is in the name of the library's file.
std::string driver_version() {
  const int version = interface_version();
  Dl_info library{};
  std::error_code unknown;
  const std::filesystem::path file = dladdr(reinterpret_cast<void*>(driver().init), &library) != 0
                                         ? std::filesystem::canonical(library.dli_fname, unknown)
                                         : "";
  return fmt::format("CUDA {}.{}, {}", version / 1000, version % 1000 / 10,
                     file.filename().string());
}

}  // namespace

std::vector<DeviceInfo> list() {
  refuse_if_inherited(Backend::cuda);
  int count = 0;
  const Status status = driver().init(0);
  if (status == 0) note_driver_started();
  constexpr Status not_initialized = 3;
  if (status == not_initialized) {
    fail(ErrorCode::device_unavailable,
         "the CUDA driver does not start, as in a process that was forked after it was used");
  }
  constexpr Status out_of_memory = 2;
  constexpr Status busy = 46;
  if (status == out_of_memory || status == busy) check(status, "start");
  if (status != 0 || driver().device_count(&count) != 0 || count == 0) {
    fail(ErrorCode::device_unavailable, "the CUDA driver finds no GPU (status {})", status);
  }
  const std::string version = driver_version();
  std::vector<DeviceInfo> devices;
  for (int i = 0; i < count; ++i) {
    std::array<char, 256> name{};
    check(driver().device_name(name.data(), name.size(), device_at(i)), "query the device");
    std::string uuid(16, '\0');
    check(driver().device_uuid(uuid.data(), device_at(i)), "query the device");
    std::size_t bytes = 0;
    check(driver().device_memory(&bytes, device_at(i)), "query the device");
    devices.push_back({fmt::format("cuda:{}", i), name.data(), Backend::cuda, false, version, uuid,
                       "NVIDIA", static_cast<int64_t>(bytes), uuid_text(uuid)});
  }
  return devices;
}

std::shared_ptr<Device> open(unsigned index) {
  const std::vector<DeviceInfo> devices = list();
  if (index >= devices.size()) {
    fail(ErrorCode::device_unavailable, "the last CUDA device is {}", devices.back().name);
  }
  return std::make_shared<CudaDevice>(index, devices[index]);
}

}  // namespace turnout::cuda
