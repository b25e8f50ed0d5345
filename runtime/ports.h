#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/signature.h"
#include "turnout/runtime.h"

namespace turnout::runtime {

/// The inputs or the outputs of a program, as C sees them.
class Ports {
 public:
  /// `role` is the word for one of them. Throws if a type has no DLPack code.
  Ports(std::string_view role, std::span<const Port> ports,
        const std::function<bool(std::size_t)>& is_state);
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;

  std::size_t size() const { return entries_.size(); }
  const turnout_port& at(std::size_t position) const;
  std::size_t find(std::string_view name) const;
  void expect_count(std::size_t count) const;

 private:
  struct Entry {
    Extents shape;
    std::vector<const char*> size_names;
    turnout_port port;
  };

  std::string role_;
  // The ports point into these, and a deque never moves what it holds.
  std::deque<std::string> texts_;
  std::deque<Entry> entries_;
};

}  // namespace turnout::runtime
