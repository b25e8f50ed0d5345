// Fits a cubic to a sine wave with ordinary array code. The argument is the device.
#include <turnout/turnout.h>

namespace tn = turnout;

int main(int argc, char** argv) try {
  const tn::Tensor x = tn::linspace(-1, 1, 1000).to(argc > 1 ? argv[1] : "cpu");
  const tn::Tensor powers = tn::stack({tn::ones_like(x), x, x * x, x * x * x}, 1);
  const auto error = [&](const tn::Tensors& weights) -> tn::Tensors {
    return {tn::mean(tn::square(tn::matmul(powers, weights[0]) - tn::sin(2 * x)))};
  };

  tn::Tensors weights = {tn::zeros({4}).to(x.device())};
  tn::optim::Adam optimizer({.lr = 0.1});
  for (int step = 0; step < 500; ++step)
    weights = optimizer.step(weights, tn::grad(error)(weights));

  const tn::Statistics counts = tn::statistics();
  fmt::print("error {:.1e} after {} runs of {} plans on {}\n", error(weights)[0].item(),
             counts.runs, counts.compilations, weights[0].device());
  return 0;
} catch (const tn::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
