#pragma once

#include <list>
#include <mutex>

#include "api/models/hot_shapes.h"
#include "api/models/loading.h"
#include "base/mutex.h"
#include "formats/onnx/import.h"

namespace turnout {

class ModelFunction;

/// The programs of one model. Most models have one, and those for its hot shapes. An ONNX model
/// whose structure depends on its inputs gets another whenever those that it has refuse a request.
class Variants {
 public:
  Variants(const std::filesystem::path& path, LoadOptions options);
  /// Its first bytes tell what kind of model `content` is.
  Variants(const Bytes& content, LoadOptions options);
  /// Of a function, which has no file.
  explicit Variants(LoadedModel loaded);

  /// The one that ran last. Null until the first run of a model that needs inputs to compile.
  std::shared_ptr<const Program> current() const;
  /// Runs `job` on another thread. This object's end waits for it.
  void submit(std::function<void()> job);
  /// Of the current program, or else as the model declares it.
  Interface interface() const;
  const Metadata& metadata() const { return metadata_; }

  /// Made when it is first asked for, since it keeps the model's files in memory.
  std::shared_ptr<ModelFunction> function();

  const std::shared_ptr<Canceller>& canceller() const { return canceller_; }

  /// The next place in the one sequence of random numbers that its programs share.
  Draws next_draws() const { return {(*runs_)++}; }

  using Use = std::function<void(const Program&)>;
  /// Calls `use` with one program after another, until it does not refuse its inputs.
  void use(const std::function<NamedArrays()>& inputs, const Use& use);

  /// Null unless `program` may get others for its hot shapes.
  HotShapes* hot_shapes_of(const Program& program) const {
    return &program == first_.get() ? hot_shapes_.get() : nullptr;
  }

 private:
  struct Variant {
    std::string assumptions;
    std::shared_ptr<const Program> program;
  };

  void start_with(LoadedModel loaded);
  void start_from_files();
  void watch_shapes(const Imported& imported);
  std::optional<Variant> latest() const;
  std::shared_ptr<const Program> adopt(LoadedModel loaded) const;
  std::shared_ptr<const Program> program_for(Imported imported);

  std::filesystem::path path_;
  std::shared_ptr<onnx::Files> files_;  // of all but a plan
  Interface declared_;                  // by an ONNX model that waits for its first run
  Metadata metadata_;
  LoadOptions options_;
  std::shared_ptr<Canceller> canceller_ = std::make_shared<Canceller>();
  std::shared_ptr<RunCounter> runs_ = std::make_shared<RunCounter>();
  mutable SlowMutex mutex_;
  std::list<Variant> variants_;  // the most recently used first
  std::shared_ptr<ModelFunction> function_;
  std::shared_ptr<HotShapes> hot_shapes_;
  // Last, so that their jobs end before the rest goes.
  std::shared_ptr<const Program> first_;
  Workers workers_{3};  // for a model that had no program when it was loaded
};

}  // namespace turnout
