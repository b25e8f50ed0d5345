// Models and weights in files. The definitions are in api/models/.
#pragma once

#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "base/metadata.h"
#include "base/options.h"
#include "base/signature.h"
#include "base/telemetry.h"
#include "turnout/tensor.h"
#include "turnout/transforms.h"

namespace turnout {

struct DeviceArray;
class KeptState;
class Program;
class Variants;

using NamedTensors = std::map<std::string, Tensor>;

using LoadOptions = Options;

/// One sequence of runs, such as a conversation. It owns its state, which nothing else can reach.
class Session {
 public:
  Session(std::shared_ptr<const Program> program, const NamedTensors& state,
          std::shared_ptr<const Canceller> canceller = std::make_shared<Canceller>());
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// As `Model::run`, without the inputs and outputs that are the state.
  NamedTensors run(const NamedTensors& arguments, std::string_view device = {},
                   const std::vector<std::string>& outputs = {});

  /// Copies, by the names of their inputs.
  NamedTensors state() const;

 private:
  std::shared_ptr<const Program> program_;
  std::shared_ptr<const Canceller> canceller_;
  std::unique_ptr<KeptState> state_;
  std::vector<Port> ports_;  // the other inputs
};

/// Follows a submitted run. A thread of the model calls these, and they must not throw.
class Request {
 public:
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  /// The run's turn has come. False skips it, and it ends as cancelled.
  virtual bool begin() { return true; }
  /// It must not drop the last copy of the model.
  virtual void end(NamedTensors outputs, std::exception_ptr error) = 0;
};

/// A compiled model. Copies share it, and several threads may run it at once.
class Model {
 public:
  explicit Model(std::shared_ptr<Variants> variants) : variants_(std::move(variants)) {}

  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  /// Where it computes at typical sizes, as in `cuda:0` or `cpu+cuda:0`.
  std::string device() const;
  /// The `metadata_props` of an ONNX model. Other models have none, and a plan keeps none.
  const Metadata& metadata() const;

  /// Computes the inputs if need be, then the outputs, which are in host memory. A number takes the
  /// type of its input. Floats or integers of another width are converted, with a notice. An input
  /// on the GPU that computes is read where it is.
  ///
  /// With a `device`, the outputs are tensors on it. A run that is all on that GPU returns once it
  /// is queued, and its errors are then thrown where an output is read.
  ///
  /// With `outputs`, it gives only those. It still computes the others.
  NamedTensors run(const NamedTensors& arguments, std::string_view device = {},
                   const std::vector<std::string>& outputs = {}) const;
  /// As `run`, for arrays in the order and the types of `inputs()`. It spares a model with hundreds
  /// of inputs the cost of their names and their tensors. It fills those `outputs` that are given.
  std::vector<DeviceArray> run_in_order(const std::vector<DeviceArray>& arrays,
                                        const std::vector<std::optional<DeviceArray>>& outputs,
                                        std::string_view device) const;
  /// As `run` without a device, but it returns once the inputs are computed. Requests overlap, and
  /// may finish in any order.
  std::future<NamedTensors> submit(const NamedTensors& arguments) const;
  void submit(const NamedTensors& arguments, std::shared_ptr<Request> request) const;

  /// The float initializers of an ONNX model, or the named float constants of a text graph. They
  /// are on the device that `load` was given, if that is one. A plan has none, and throws.
  NamedTensors weights() const;
  /// The model as a lazy function, which works under `jit`, `grad` and `vmap`. `weights` stand in
  /// for any of its own.
  NamedTensors operator()(const NamedTensors& inputs, const NamedTensors& weights = {}) const;

  /// Its state begins as a copy of `state`, and as zeros where that has no entry.
  Session session(const NamedTensors& state = {}) const;

  /// Ends the runs and requests that have begun, its sessions' too, at their next pass through a
  /// loop. They throw `ErrorCode::cancelled`. Later ones are not affected.
  void cancel() const;

  /// Runs until the route for inputs like these is chosen and recorded.
  void warm_up(const NamedTensors& arguments) const;

  Telemetry telemetry() const;
  void reset_telemetry() const;
  /// While this is on, kernels run one after another between the device's timers, which is slower.
  void time_kernels(bool on) const;

 private:
  std::shared_ptr<Variants> variants_;
};

/// Compiles an `.onnx` file or a text graph (`.tir`), or reads a `.plan`.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});
/// The same from the content of such a file, which is copied. It must hold its own weights.
Model load(std::span<const std::byte> content, const LoadOptions& options = {});

/// Writes the plan of a model. Each of `targets` is `cpu`, `cpu:ARCHITECTURE`, `vulkan`,
/// `vulkan:matrices` or `cuda:sm_NN`, and need not be present. With none, the plan is for the
/// devices of `options`.
void compile(const std::filesystem::path& model, const std::filesystem::path& plan,
             const std::vector<std::string>& targets = {}, const LoadOptions& options = {});

using NamedFunction = std::function<NamedTensors(const NamedTensors&)>;

/// Writes the plan of a function, with the other tensors that it reads as weights. The shapes of
/// `inputs` may hold symbols. The function gets them as open sizes: see integer.h.
void compile(const NamedFunction& function, const std::vector<Port>& inputs,
             const std::filesystem::path& plan, const std::vector<std::string>& targets = {},
             const LoadOptions& options = {});

/// The same for a function of a list, such as a jitted one. Its results are `output0`, `output1`,
/// ...
void compile(const Function& function, const std::vector<Port>& inputs,
             const std::filesystem::path& plan, const std::vector<std::string>& targets = {},
             const LoadOptions& options = {});

/// Reads named tensors. A name that ends in `.safetensors`, `.gguf` or, for a sharded checkpoint,
/// `.index.json` selects that format, and every other name selects npz. With `mmap` the tensors lie
/// in the mapped file, which must then not be written to or truncated while they live.
NamedTensors load_weights(const std::filesystem::path& path, bool mmap = false);
/// The metadata of a file of weights.
Metadata load_metadata(const std::filesystem::path& path);
/// Writes safetensors, npz, or one tensor as `.npy`.
void save_weights(const std::filesystem::path& path, const NamedTensors& weights);

}  // namespace turnout
