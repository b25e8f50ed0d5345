// Prints the digits that a model reads in some samples, with both libraries in one process.
#include <turnout/runtime.h>
#include <turnout/turnout.h>

namespace tn = turnout;

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const tn::Model model = tn::load(argv[1], {.device = "cpu"});
  const tn::Tensor probabilities = model.run(tn::load_weights(argv[2])).at("probabilities");
  const tn::Array digits = tn::argmax(probabilities, 1).array();
  for (int64_t i = 0; i < digits.size(); ++i) fmt::print("{} ", digits.integer(i));

  turnout_program* program = nullptr;
  return turnout_program_load(argv[2], nullptr, &program) == TURNOUT_INVALID_FILE ? 0 : 1;
} catch (const tn::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
