// Models and weights in files. The definitions are in formats/models/.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/signature.h"
#include "turnout/tensor.h"

namespace turnout {

class Program;

using NamedTensors = std::map<std::string, Tensor>;

struct LoadOptions {
  /// `cpu`, `vulkan[:N]`, `cuda[:N]`, a comma list to choose from, or `auto`.
  std::string device = "auto";
  /// For the CPU; 0 is one for each core.
  int threads = 0;
  /// Bounds for the named sizes of an ONNX model. Equal bounds fix a size.
  std::map<std::string, Interval> dims;
  /// Admits only kernels whose results repeat bit for bit.
  bool deterministic = false;
  /// `accurate`, or `fast`, which also admits kernels as rough as TF32.
  std::string precision = "accurate";
  /// In place of `precision`: the most error that a kernel's contract may state, in ulps.
  std::optional<double> max_ulps;
  /// Folders of further contract files, which may bring kernels of their own.
  std::vector<std::filesystem::path> contracts;
};

/// A compiled model. Copies share it, and several threads may run it at once.
class Model {
 public:
  explicit Model(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// Where it computes.
  std::string device() const;

  /// Computes the inputs if need be, then the outputs, which are in host memory. Types must match
  /// exactly, except that a number takes the type of its input.
  NamedTensors run(const NamedTensors& arguments) const;

 private:
  std::shared_ptr<const Program> program_;
};

/// Compiles an `.onnx` file or a text graph (`.tir`), or reads a `.plan`.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});

/// A name that ends in `.safetensors` selects that format, and every other name selects npz.
NamedTensors load_weights(const std::filesystem::path& path);
void save_weights(const std::filesystem::path& path, const NamedTensors& weights);

}  // namespace turnout
