// Where in the user's program an operation was recorded, for an error that only a run can find.
// One plan serves equal traces from any line, so it knows only the position of a step in its trace.
// The lines travel with each trace.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace turnout::lazy {

struct Origin {
  const std::string* line = nullptr;  // as in `train.py:12`; never freed
  /// Of a function: one for each of its steps. Null if none of them can fail.
  std::shared_ptr<const std::vector<Origin>> inner;
};

/// For an interpreter that embeds Turnout: `find` gives the line that this thread is at, or null.
void set_line_finder(const std::string* (*find)());
Origin origin_here();

/// Of an operation that holds two functions.
Origin origin_of_pair(const Origin& first, const Origin& second);

/// Positions that lead from a trace down to a step, through the functions that hold it.
using Path = std::vector<int>;

/// While it lives, the steps that this thread adds to a graph are marked with their paths.
class Marking {
 public:
  Marking();
  Marking(const Marking&) = delete;
  Marking& operator=(const Marking&) = delete;
  ~Marking();

 private:
  Path path_;
  Path* outer_;
};

/// While it lives, what is built lies at this position of the present trace or pair.
class Within {
 public:
  explicit Within(int position);
  Within(const Within&) = delete;
  Within& operator=(const Within&) = delete;
  ~Within();

  /// For the end of a node's name, which passes and transforms keep. Empty without a Marking.
  std::string mark() const;

 private:
  Path* path_;
};

/// Takes all marks out of `text`, and gives the path of the first.
Path remove_marks(std::string& text);

/// The words to add to an error of the step at `path`; empty if its line is not known.
std::string describe_origin(const std::vector<Origin>& steps, const Path& path);

}  // namespace turnout::lazy
