#include "lazy/origin.h"

#include <fmt/ranges.h>

#include <atomic>
#include <sstream>

#include "base/complaint.h"

namespace turnout::lazy {
namespace {

std::atomic<const std::string* (*)()> line_finder = nullptr;
thread_local Path* marked_path = nullptr;

void gather_lines(const std::vector<Origin>& steps, std::set<const std::string*>& lines) {
  for (const auto& [line, inner] : steps) {
    if (line) lines.insert(line);
    if (inner) gather_lines(*inner, lines);
  }
}

}  // namespace

void set_line_finder(const std::string* (*find)()) { line_finder = find; }

Origin origin_here() {
  const auto find = line_finder.load();
  return {find ? find() : nullptr};
}

Origin origin_of_pair(const Origin& first, const Origin& second) {
  if (!first.inner && !second.inner) return {};
  return {.inner = std::make_shared<const std::vector<Origin>>(std::vector{first, second})};
}

Marking::Marking() : outer_(std::exchange(marked_path, &path_)) {}
Marking::~Marking() { marked_path = outer_; }

Within::Within(int position) : path_(marked_path) {
  if (path_) path_->push_back(position);
}

Within::~Within() {
  if (path_) path_->pop_back();
}

std::string Within::mark() const {
  return path_ ? fmt::format("{}{}>", mark_opening, fmt::join(*path_, " ")) : "";
}

Path remove_marks(std::string& text) {
  Path path;
  for (std::string_view mark; !(mark = mark_in(text)).empty();) {
    if (path.empty()) {
      std::istringstream positions(std::string(mark.substr(mark_opening.size())));
      for (int position = 0; positions >> position;) path.push_back(position);
    }
    text.erase(mark.data() - text.data(), mark.size());
  }
  return path;
}

std::string describe_origin(const std::vector<Origin>& steps, const Path& path) {
  const std::vector<Origin>* within = &steps;
  const std::string* line = nullptr;
  for (const int position : path) {
    if (!within || position < 0 || position >= std::ssize(*within)) break;
    line = (*within)[position].line;
    within = (*within)[position].inner.get();
  }
  // A model names its own nodes, so they bear no mark. It may still be the only thing that can
  // fail.
  if (!line && within) {
    std::set<const std::string*> lines;
    gather_lines(*within, lines);
    if (lines.size() == 1) line = *lines.begin();
  }
  return line ? fmt::format(" (recorded at {})", *line) : "";
}

}  // namespace turnout::lazy
