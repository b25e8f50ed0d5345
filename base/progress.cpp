#include "base/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/mutex.h"
#include "base/stopwatch.h"

namespace turnout {
namespace {

struct Line {
  Mutex mutex;
  bool is_enabled = false;
  const Progress* owner = nullptr;
  Stopwatch since_drawn;
};

Line& line() {
  static Line instance;
  return instance;
}

constexpr const char* erase_line = "\033[K";

}  // namespace

void Progress::enable(bool on) {
  const std::scoped_lock lock(line().mutex);
  line().is_enabled = on;
}

Progress::Progress(std::string task, int64_t steps) : task_(std::move(task)), steps_(steps) {
  const std::scoped_lock lock(line().mutex);
  if (!line().is_enabled || line().owner) return;
  line().owner = this;
  draw();
}

Progress::~Progress() {
  const std::scoped_lock lock(line().mutex);
  if (line().owner != this) return;
  line().owner = nullptr;
  std::fputs(erase_line, stderr);
}

void Progress::advance() {
  const std::scoped_lock lock(line().mutex);
  ++done_;
  if (line().owner == this && line().since_drawn.milliseconds() > 50) draw();
}

void Progress::draw() const {
  constexpr int64_t width = 20;
  std::string text = task_;
  if (steps_ > 0) {
    text += fmt::format(" [{:<{}}] {} of {}",
                        std::string(std::min(done_, steps_) * width / steps_, '#'), width, done_,
                        steps_);
  }
  // The cursor returns to the margin, so that a warning overwrites the line.
  std::fputs(fmt::format("{}{}\r", erase_line, text).c_str(), stderr);
  line().since_drawn = {};
}

}  // namespace turnout
