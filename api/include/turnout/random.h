// Counter-based random numbers with NumPy's names. An element is a function of its position and of
// the draw's key, so a draw fuses like any elementwise operation and has the same bits everywhere.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "turnout/tensor.h"

namespace turnout::random {

struct DrawOptions {
  std::optional<DType> dtype;         // the default float type or i64, unless a parameter has one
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

  /// The place in the sequence. A generator that is set to it draws what this one would.
  uint64_t state() const;
  void set_state(uint64_t state) const;

  /// 64 random bits, as a u64, for each element of `x`.
  Tensor bits_like(const Tensor& x) const;
  /// Uniform floats in [0, 1).
  Tensor random(const Integers& size = {}, const DrawOptions& options = {}) const;
  /// Uniform floats from `low` to `high`.
  Tensor uniform(const Tensor& low = 0, const Tensor& high = 1, const DrawSize& size = {},
                 const DrawOptions& options = {}) const;
  /// Normal floats with a mean of 0 and a standard deviation of 1.
  Tensor standard_normal(const Integers& size = {}, const DrawOptions& options = {}) const;
  /// Normal floats with the mean `loc` and the standard deviation `scale`.
  Tensor normal(const Tensor& loc = 0, const Tensor& scale = 1, const DrawSize& size = {},
                const DrawOptions& options = {}) const;
  /// Uniform integers in [low, high), or with `endpoint` in [low, high].
  Tensor integers(const Integer& low, const Integer& high, const Integers& size = {},
                  const DrawOptions& options = {}, bool endpoint = false) const;
  /// The integers below a count in a random order, or the slices of a tensor along `axis`.
  Tensor permutation(const Integer& count, const DrawOptions& options = {}) const;
  Tensor permutation(std::integral auto count, const DrawOptions& options = {}) const {
    return permutation(Integer(count), options);
  }
  Tensor permutation(const Tensor& x, int64_t axis = 0) const;

  /// Draws from 0 to `count` - 1, or slices of `x` along `axis`, with or without replacement. `p`
  /// has a weight for each, and is scaled to a sum of 1. Without `p` and replacement, the draws are
  /// the start of a permutation, whose rest is never computed.
  Tensor choice(const Tensor& x, const Integers& size = {}, bool replace = true,
                const std::optional<Tensor>& p = {}, int64_t axis = 0) const;
  Tensor choice(const IntegerOperand auto& count, const Integers& size = {}, bool replace = true,
                const std::optional<Tensor>& p = {}, const DrawOptions& options = {}) const {
    return chosen_indices(Integer(count), size, replace, p, options);
  }

  /// Gamma-distributed floats, with gradients by both parameters.
  Tensor gamma(const Tensor& shape, const Tensor& scale = 1, const DrawSize& size = {},
               const DrawOptions& options = {}) const;
  /// Beta-distributed floats, with gradients by both parameters.
  Tensor beta(const Tensor& a, const Tensor& b, const DrawSize& size = {},
              const DrawOptions& options = {}) const;
  /// Poisson-distributed integers with the mean `lam`.
  Tensor poisson(const Tensor& lam = 1, const DrawSize& size = {},
                 const DrawOptions& options = {}) const;

 private:
  Tensor chosen_indices(const Integer& count, const Integers& size, bool replace,
                        const std::optional<Tensor>& p, const DrawOptions& options) const;

  struct Sequence;
  std::shared_ptr<Sequence> sequence_;
};

/// A new generator. Without a seed, one comes from the operating system.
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

Tensor choice(const auto& from, const Integers& size = {}, bool replace = true,
              const std::optional<Tensor>& p = {}) {
  return default_generator().choice(from, size, replace, p);
}
inline Tensor gamma(const Tensor& shape, const Tensor& scale = 1, const DrawSize& size = {},
                    const DrawOptions& options = {}) {
  return default_generator().gamma(shape, scale, size, options);
}
inline Tensor beta(const Tensor& a, const Tensor& b, const DrawSize& size = {},
                   const DrawOptions& options = {}) {
  return default_generator().beta(a, b, size, options);
}
inline Tensor poisson(const Tensor& lam = 1, const DrawSize& size = {},
                      const DrawOptions& options = {}) {
  return default_generator().poisson(lam, size, options);
}

/// The state of the default generator.
inline uint64_t get_state() { return default_generator().state(); }
/// Puts the default generator back where `get_state` found it.
inline void set_state(uint64_t state) { default_generator().set_state(state); }

/// Philox2x32-10 of each u64 `counter` under the u32 `key`. The first word is the low half, in the
/// counter as in the result.
Tensor philox(const Tensor& counter, const Tensor& key);

}  // namespace turnout::random
