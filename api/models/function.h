#pragma once

#include <mutex>

#include "base/mutex.h"
#include "formats/onnx/import.h"
#include "lazy/state.h"
#include "turnout/model.h"

namespace turnout {

/// An ONNX model or a text graph as an operation on lazy tensors. Its recipe reads the file again
/// for the types of its operands, so the graph is what it would be had they been declared.
class ModelFunction : public std::enable_shared_from_this<ModelFunction> {
 public:
  ModelFunction(std::shared_ptr<onnx::Files> files, const LoadOptions& options);

  NamedTensors weights() const;
  NamedTensors call(NamedTensors inputs, NamedTensors replaced);

 private:
  lazy::RecipePointer recipe_for(const std::vector<std::string>& names);
  Values build(GraphBuilder& builder, const std::vector<std::string>& names,
               const Values& operands);

  std::shared_ptr<onnx::Files> files_;
  std::optional<DType> compute_;
  Allocator* pin_ = nullptr;
  FunctionOutline outline_;
  NamedTensors weights_;

  Mutex mutex_;
  std::map<std::vector<std::string>, lazy::RecipePointer> recipes_;  // by their operands' names
  std::vector<std::string> outputs_;                                 // known once one is built
};

}  // namespace turnout
