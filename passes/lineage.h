#pragma once

#include <map>
#include <string>
#include <vector>

#include "passes/passes.h"

namespace turnout {

/// What became of a name that no working node carries any more.
struct Fate {
  enum class Kind : std::uint8_t {
    merged,    // the heir has the same value
    absorbed,  // the heir does its work too
    folded,    // computed while compiling, or a constant that went into another
    unused,
  };

  std::string name;
  std::string_view pass;
  Kind kind;
  std::string heir;  // may be empty, unless it was merged or absorbed
};

/// Follows the user's names through the passes. A node has one name, which all that replaces it
/// inherits, so this only has to account for those that vanish. Compiling does not pay for it.
class Lineage {
 public:
  /// Notes the names that `pass` lost in making `after` of `before`.
  void follow(const Pass& pass, const Graph& before, const Graph& after);
  /// A name has one fate, its first.
  void add(Fate fate);

  const std::vector<Fate>& fates() const { return fates_; }
  /// Null if `name` has not vanished.
  const Fate* fate_of(const std::string& name) const;
  /// The names of all that `node` computes: those in it, each after those that it took over.
  std::vector<std::string> origins_of(const Node& node) const;

 private:
  std::vector<Fate> fates_;
  std::map<std::string, std::size_t> positions_;
  std::multimap<std::string, std::string> taken_over_;  // by heir
};

}  // namespace turnout
