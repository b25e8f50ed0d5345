#pragma once

#include <ostream>

#include "ir/builder.h"

namespace turnout::test {

/// A GraphBuilder with the three sizes that a case is written in.
class CaseBuilder : public GraphBuilder {
 public:
  CaseBuilder(Graph& graph, Size n, Size m, Size k);

  /// A random input.
  Value in(Shape shape, DType dtype = DType::f32);
  /// A random constant.
  Value weights(const Extents& extents, DType dtype = DType::f32);
  /// Random indices in -`extent`..`extent` - 1.
  Value indices(Shape shape, int64_t extent);

  Size n, m, k;
};

struct Case {
  std::string name;
  std::function<Values(CaseBuilder&)> build;

  Graph graph(const Size& n, const Size& m, const Size& k) const;
  Graph symbolic_graph() const;
};

/// Every operation of the IR that a kernel computes, alone and in each kind of fused group.
const std::vector<Case>& all_cases();
/// Those of them with branches, loops, and updates in place.
std::vector<Case> control_cases();

/// Those with attention, or with weights that are stored narrowly.
std::vector<Case> decoder_cases();

/// Sorts and Fourier transforms, and loops that become one kernel.
std::vector<Case> numerical_cases();

void PrintTo(const Case& tested, std::ostream* stream);

}  // namespace turnout::test
