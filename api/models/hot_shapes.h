#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/mutex.h"
#include "executor/program.h"

namespace turnout {

/// Programs for the few sets of sizes at which a model with open sizes spends its time. They are
/// compiled in the background, and each holds the weights again, which limits how many there are.
class HotShapes : public std::enable_shared_from_this<HotShapes> {
 public:
  using Compile = std::function<std::shared_ptr<const Program>(const SymbolValues&)>;

  HotShapes(int64_t weight_bytes, Compile compile);

  /// Null until there is a program for `sizes`.
  std::shared_ptr<const Program> find(const SymbolValues& sizes) const;
  /// Counts a run of the general program.
  void note_run(const SymbolValues& sizes, double seconds);
  std::vector<std::shared_ptr<const Program>> programs() const;

 private:
  struct Usage {
    int runs = 0;
    double seconds = 0;
  };

  Compile compile_;
  mutable Mutex mutex_;
  int64_t room_;  // for further programs
  std::map<SymbolValues, Usage> usage_;
  std::map<SymbolValues, std::shared_ptr<const Program>> programs_;  // null while compiling
};

}  // namespace turnout
