#include "backends/cuda/cuda_device.h"

#include <dlfcn.h>

#include <array>
#include <deque>
#include <filesystem>
#include <map>

#include "backends/abi.h"
#include "backends/cuda/cusolver.h"
#include "backends/cuda/library_call.h"
#include "backends/cuda/narrow_stores.h"
#include "base/log.h"

namespace turnout::cuda {
namespace {

struct LibraryEntry {
  std::string_view name;  // of the function in a command
  std::string_view feature;
  void (*bind)();
  std::unique_ptr<Library> (*open)();  // null where no graph can hold the call
};

constexpr std::array libraries = {
    LibraryEntry{"cublaslt", "cublaslt", bind_cublaslt, open_cublaslt},
    LibraryEntry{"cudnn", "cudnn", bind_cudnn, open_cudnn},
    LibraryEntry{"cudnn_attention", "cudnn", bind_cudnn, open_cudnn_attention},
    LibraryEntry{"cufft", "cufft", bind_cufft, open_cufft},
    LibraryEntry{"cusolver", "cusolver", bind_cusolver, nullptr}};

const LibraryEntry& entry_for(const Command& command) {
  const auto* entry = std::ranges::find(libraries, command.function, &LibraryEntry::name);
  if (entry == libraries.end())
    fail(ErrorCode::unsupported, "CUDA has no library function '{}'", command.function);
  return *entry;
}

constexpr unsigned non_blocking_stream = 1;

void enter(Handle context) { check(driver().set_context(context), "use the device"); }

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
    const auto lock = lock_driver();
    driver().set_context(context);
    if (host) {
      driver().free_host(host);
    } else if (address != 0) {
      driver().free(address);
    }
  }
  Handle context;
};

struct CudaModule : Module {
  explicit CudaModule(Handle context) : context(context) {}
  ~CudaModule() override { driver().set_context(context); }
  Handle context;
  Owned module{driver().unload_module};
  Handle function = nullptr;
  KernelTraits traits;
};

/// A CUDA graph, captured from a stream.
class CudaRecording : public Recording {
 public:
  CudaRecording(Device& device, Handle context, std::span<const Command> commands)
      : device_(device), context_(context) {
    const auto lock = lock_driver();
    enter(context_);
    check(driver().create_stream(stream_.receive(), non_blocking_stream), "create a stream");
    for (const Command& command : commands) prepare(command);
    while (!commands.empty() && commands[0].is_timed && events_.size() <= commands.size())
      check(driver().create_event(events_.emplace_back(driver().destroy_event).receive(), 0),
            "create an event");

    constexpr int this_thread_only = 1;
    Owned graph(driver().destroy_graph);
    check(driver().begin_capture(stream_, this_thread_only), "record a graph");
    try {
      capture(commands);
    } catch (...) {
      driver().end_capture(stream_, graph.receive());
      throw;
    }
    check(driver().end_capture(stream_, graph.receive()), "record a graph");
    check(driver().instantiate(executable_.receive(), graph, 0), "instantiate a graph");
  }

  ~CudaRecording() override { driver().set_context(context_); }

  void start() override {
    enter(context_);
    check(driver().launch_graph(executable_, stream_), "launch a graph");
  }

  void wait() override {
    enter(context_);
    check(driver().synchronize(stream_), "run a graph");
  }

  std::vector<double> stamps() override {
    enter(context_);
    std::vector<double> microseconds;
    for (const Owned& event : events_) {
      float milliseconds = 0;
      check(driver().elapsed_milliseconds(&milliseconds, events_[0], event), "read a timer");
      microseconds.push_back(1e3 * milliseconds);
    }
    return microseconds;
  }

 private:
  static std::vector<int64_t> words_of(const Command& command) {
    std::vector<int64_t> words;
    for (const Word& word : command.arguments) words.push_back(word.resolve());
    return words;
  }

  void prepare(const Command& command) {
    calls_.emplace_back();
    if (command.kind != CommandKind::library) return;
    const LibraryEntry& entry = entry_for(command);
    std::unique_ptr<Library>& library = libraries_[entry.name];
    if (!library) library = entry.open();
    if (!workspace_) workspace_ = device_.allocate(Library::workspace_bytes, Access::device_only);
    calls_.back() = library->prepare(*command.call);
  }

  void stamp(std::size_t event) const {
    constexpr unsigned as_a_node = 1;
    if (!events_.empty())
      check(driver().record_event(events_[event], stream_, as_a_node), "record a timer");
  }

  /// Commands that do not follow each other become parallel branches of the graph.
  void capture(std::span<const Command> commands) const {
    std::vector<std::vector<Handle>> last_nodes;
    std::set<int> unfollowed;
    stamp(0);
    for (const Command& command : commands) {
      std::vector<Handle> before;
      bool follows_kernels = events_.empty();
      for (const int i :
           command.follows.value_or(std::vector(unfollowed.begin(), unfollowed.end()))) {
        before.insert(before.end(), last_nodes[i].begin(), last_nodes[i].end());
        unfollowed.erase(i);
        follows_kernels &= commands[i].kind == CommandKind::kernel;
      }
      constexpr unsigned replace = 1;
      if (!before.empty())
        check(driver().set_dependencies(stream_, before.data(), before.size(), replace),
              "record a graph");
      enqueue(command, calls_[last_nodes.size()].get(), follows_kernels);
      stamp(last_nodes.size() + 1);
      int status = 0;
      const Handle* nodes = nullptr;
      std::size_t count = 0;
      check(driver().capture_info(stream_, &status, nullptr, nullptr, &nodes, &count),
            "record a graph");
      unfollowed.insert(static_cast<int>(last_nodes.size()));
      last_nodes.emplace_back(nodes, nodes + count);
    }
  }

  void enqueue(const Command& command, LibraryCall* call, bool follows_kernels) const {
    std::vector<int64_t> words = words_of(command);
    if (call) {
      call->enqueue(stream_, words, *workspace_);
    } else if (command.kind == CommandKind::copy) {
      check(driver().copy(words[1], words[0], words[2], stream_), "copy memory");
    } else {
      std::vector<void*> pointers;
      for (int64_t& word : words) pointers.push_back(&word);
      const abi::Grid grid = abi::fold_grid(command.tasks, device_.target().limits.max_groups);
      const auto& module = *static_cast<const CudaModule*>(command.module);
      const LaunchAttribute early{LaunchAttribute::starts_early, {1}};
      const LaunchSettings settings{{grid.width, grid.height, 1},
                                    {static_cast<unsigned>(command.group_size), 1, 1},
                                    static_cast<unsigned>(module.traits.shared_bytes),
                                    stream_,
                                    &early,
                                    follows_kernels && module.traits.waits_by_itself ? 1U : 0U};
      check(driver().launch(&settings, module.function, pointers.data(), nullptr),
            "launch a kernel");
    }
  }

  Device& device_;
  Handle context_;
  Owned stream_{driver().destroy_stream};
  std::unique_ptr<Memory> workspace_;
  std::map<std::string_view, std::unique_ptr<Library>> libraries_;
  std::vector<std::unique_ptr<LibraryCall>> calls_;  // null for the other commands
  std::deque<Owned> events_;
  Owned executable_{driver().destroy_executable};
};

/// Graphs, and between them the calls that no graph can hold.
class CudaSequence : public Recording {
 public:
  static bool stands_alone(const Command& command) { return command.function == "cusolver"; }

  CudaSequence(Device& device, Handle context, std::vector<Command> commands) {
    for (auto first = commands.begin(); first != commands.end();) {
      if (stands_alone(*first)) {
        parts_.push_back(record_cusolver(context, *first++));
        continue;
      }
      const std::span part(first, std::find_if(first, commands.end(), stands_alone));
      const auto finished = static_cast<int>(first - commands.begin());
      for (Command& command : part) {
        if (!command.follows) continue;
        std::erase_if(*command.follows, [&](int i) { return i < finished; });
        for (int& i : *command.follows) i -= finished;
      }
      parts_.push_back(std::make_unique<CudaRecording>(device, context, part));
      first += std::ssize(part);
    }
  }

  void start() override {
    for (const auto& part : std::span(parts_).first(parts_.size() - 1)) part->run();
    parts_.back()->start();
  }

  void wait() override { parts_.back()->wait(); }

  std::vector<double> stamps() override {
    std::vector<double> all = {0};
    for (const auto& part : parts_) {
      const std::vector<double> own = part->stamps();
      const double start = all.back();
      for (std::size_t i = 1; i < own.size(); ++i) all.push_back(start + own[i]);
    }
    return all;
  }

 private:
  std::vector<std::unique_ptr<Recording>> parts_;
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
    for (const char* library : cuda_libraries) {
      if (has_library_file(library, card_)) target_.features.emplace(library);
    }
    check(driver().retain_context(&context_, handle_), "open the device");
  }

  ~CudaDevice() override { driver().release_context(handle_); }

  std::optional<std::string> load_library(std::string_view feature) const override {
    const auto* entry = std::ranges::find(libraries, feature, &LibraryEntry::feature);
    if (entry == libraries.end()) return std::nullopt;
    const auto lock = lock_driver();
    const auto [known, is_new] = library_faults_.try_emplace(entry->feature);
    try {
      if (is_new) {
        load_library_file(feature, card_);
        entry->bind();
      }
    } catch (const Error& error) {
      known->second = error.what();
      log(LogLevel::warning, "{} does without {}: {}", info_.name, feature, error.what());
    }
    return known->second;
  }

  void upload(const Memory& destination, int64_t offset, const Bytes& source) override {
    copy(destination.address + offset, reinterpret_cast<int64_t>(source.data()), source.size());
  }

  void download(const Memory& source, const Bytes& destination) override {
    copy(reinterpret_cast<int64_t>(destination.data()), source.address, destination.size());
  }

  std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& traits) override {
    if (!traits.architecture.empty() && capability_of(traits.architecture) != card_.capability) {
      fail(ErrorCode::device_unavailable, "a kernel runs only on {}, but device '{}' is {}",
           traits.architecture, info_.name, target_.architecture);
    }
    auto loaded = std::make_unique<CudaModule>(context_);
    const DriverLock lock(true);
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

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    for (const Command& command : commands) {
      if (command.kind != CommandKind::library) continue;
      if (const std::optional<std::string> fault = load_library(entry_for(command).feature))
        throw Error(ErrorCode::device_unavailable, *fault);
    }
    if (std::ranges::any_of(commands, CudaSequence::stands_alone))
      return std::make_unique<CudaSequence>(*this, context_, std::move(commands));
    return std::make_unique<CudaRecording>(*this, context_, commands);
  }

 protected:
  std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) override {
    const auto lock = lock_driver();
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
    const auto lock = lock_driver();
    enter(context_);
    check(driver().copy(destination, source, bytes, nullptr), "copy memory");
    check(driver().synchronize(nullptr), "copy memory");
  }

  int attribute(int which) const {
    int value = 0;
    check(driver().device_attribute(&value, which, handle_), "query the device");
    return value;
  }

  int handle_;
  Card card_{};
  Handle context_ = nullptr;
  /// By feature, of those that have been loaded. The driver's lock guards it.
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
  int count = 0;
  const Status status = driver().init(0);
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
