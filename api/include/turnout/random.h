// Counter-based random numbers with NumPy's names. An element is a function of its position and of
// the draw's key, so a draw fuses like any elementwise operation and has the same bits everywhere.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "turnout/tensor.h"

namespace turnout::random {

struct DrawOptions {
  std::optional<DType> dtype;         // f32 or i64, unless a parameter has a type of its own
  std::optional<std::string> device;  // pins the result without computing it
};

/// Without a size, a draw has the broadcast shape of its parameters.
using DrawSize = std::optional<Integers>;

/// Gives each draw the next key of a sequence. Copies share the sequence, and threads may too.
class Generator {
 public:
  /// Without a seed, one comes from the operating system.
  explicit Generator(std::optional<uint64_t> seed = {});
  /// Starts the sequence afresh.
  void seed(std::optional<uint64_t> seed = {}) const;

  /// 64 random bits, as a u64, for each element of `x`.
  Tensor bits_like(const Tensor& x) const;
  /// In [0, 1).
  Tensor random(const Integers& size = {}, const DrawOptions& options = {}) const;
  Tensor uniform(const Tensor& low = 0, const Tensor& high = 1, const DrawSize& size = {},
                 const DrawOptions& options = {}) const;
  Tensor standard_normal(const Integers& size = {}, const DrawOptions& options = {}) const;
  Tensor normal(const Tensor& loc = 0, const Tensor& scale = 1, const DrawSize& size = {},
                const DrawOptions& options = {}) const;
  /// In [low, high), or with `endpoint` in [low, high].
  Tensor integers(const Integer& low, const Integer& high, const Integers& size = {},
                  const DrawOptions& options = {}, bool endpoint = false) const;
  /// 0 to `count` - 1, shuffled.
  Tensor permutation(const Integer& count, const DrawOptions& options = {}) const;
  Tensor permutation(std::integral auto count, const DrawOptions& options = {}) const {
    return permutation(Integer(count), options);
  }
  Tensor permutation(const Tensor& x, int64_t axis = 0) const;

 private:
  struct Sequence;
  std::shared_ptr<Sequence> sequence_;
};

inline Generator default_rng(std::optional<uint64_t> seed = {}) { return Generator(seed); }

/// The generator of the functions below, and of `nn::dropout`.
const Generator& default_generator();

inline void seed(std::optional<uint64_t> seed = {}) { default_generator().seed(seed); }
inline Tensor random(const Integers& size = {}, const DrawOptions& options = {}) {
  return default_generator().random(size, options);
}
inline Tensor uniform(const Tensor& low = 0, const Tensor& high = 1, const DrawSize& size = {},
                      const DrawOptions& options = {}) {
  return default_generator().uniform(low, high, size, options);
}
inline Tensor standard_normal(const Integers& size = {}, const DrawOptions& options = {}) {
  return default_generator().standard_normal(size, options);
}
inline Tensor normal(const Tensor& loc = 0, const Tensor& scale = 1, const DrawSize& size = {},
                     const DrawOptions& options = {}) {
  return default_generator().normal(loc, scale, size, options);
}
inline Tensor integers(const Integer& low, const Integer& high, const Integers& size = {},
                       const DrawOptions& options = {}, bool endpoint = false) {
  return default_generator().integers(low, high, size, options, endpoint);
}
Tensor permutation(const IntegerOperand auto& count, const DrawOptions& options = {}) {
  return default_generator().permutation(Integer(count), options);
}
inline Tensor permutation(const Tensor& x, int64_t axis = 0) {
  return default_generator().permutation(x, axis);
}

/// Philox2x32-10 of each u64 `counter` under the u32 `key`. The first word is the low half, in the
/// counter as in the result.
Tensor philox(const Tensor& counter, const Tensor& key);

}  // namespace turnout::random
