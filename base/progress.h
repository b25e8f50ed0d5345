#pragma once

#include <cstdint>
#include <string>

namespace turnout {

/// A line on standard error for a task that may take long. It is erased when the task ends, and
/// tasks within it show nothing.
class Progress {
 public:
  /// Nothing is shown until a program that owns the terminal calls this.
  static void enable(bool on);

  explicit Progress(std::string task, int64_t steps = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Several threads may call it at once.
  void advance();

 private:
  void draw() const;

  std::string task_;
  int64_t steps_;
  int64_t done_ = 0;
};

}  // namespace turnout
