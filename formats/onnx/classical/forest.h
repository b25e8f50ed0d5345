// Decision trees as tables, which all samples walk through all trees in step.
#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

class Forest {
 public:
  /// The number of a branch, or the complement of the number of a leaf.
  using Child = int64_t;
  /// In the order of ONNX's numbers for them.
  enum class Test : std::uint8_t { at_most, below, at_least, above, equal, unequal, member };
  enum class Aggregate : std::uint8_t { mean, sum, minimum, maximum };

  struct Branch {
    Test test = Test::at_most;
    int64_t feature = 0;
    std::vector<double> values;  // one, except for the test of membership
    bool missing_is_true = false;
    Child yes = 0, no = 0;
  };
  struct Vote {
    int64_t leaf, target;
    double weight;
  };

  /// Throws unless every child exists, and every path ends.
  Forest(const std::vector<Branch>& branches, const std::vector<Child>& roots, int64_t leaves);

  /// [samples, targets], for `x` of [samples, features]. A target with no vote gets 0.
  Tensor scores(const Tensor& x, const std::vector<Vote>& votes, int64_t targets,
                Aggregate aggregate) const;

 private:
  /// Every test is spelled as `value > bound` or `value >= bound`, which a NaN fails.
  struct Comparison {
    int64_t feature = 0;
    bool negates = false, includes = false;
    double bound = 0;
    Child yes = 0, no = 0;
  };

  static Comparison compared(Test test, const Branch& branch, double bound, Child yes, Child no);
  Comparison searched(const Branch& branch, std::span<const double> sorted);
  Child added(const Comparison& comparison);
  void lay_out(const std::vector<Child>& roots);
  /// [samples, trees]: the slot of the leaf that each walk ends in.
  Tensor walked(const Tensor& x) const;

  std::vector<Comparison> comparisons_;
  // The roots, and then for each comparison the children for no and for yes.
  std::vector<Child> slots_;
  int64_t trees_, leaves_, depth_ = 0;
};

}  // namespace turnout::onnx
