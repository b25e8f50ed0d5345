/* Reads a digit with a plan of examples/digits/model.onnx. The argument is the plan. */
#include <stdio.h>
#include <turnout/runtime.h>

static const char drawing[] = "..#####."
                              ".....##."
                              ".....#.."
                              "..#####."
                              "....##.."
                              "....#..."
                              "...##..."
                              "...#....";

int main(int argc, char** argv) {
  float pixels[64];
  for (int i = 0; i < 64; ++i) pixels[i] = drawing[i] == '#';
  const DLTensor image = {.data = pixels, .device = {kDLCPU, 0}, .dtype = {kDLFloat, 32, 1},
                          .ndim = 4, .shape = (int64_t[]){1, 1, 8, 8}};
  const DLTensor* inputs[] = {&image};

  turnout_program* program = NULL;
  DLManagedTensor* output = NULL;
  turnout_status status = turnout_program_load(argc > 1 ? argv[1] : "digits.plan", NULL, &program);
  if (status == TURNOUT_OK) status = turnout_program_run(program, inputs, 1, &output, 1);
  turnout_program_free(program);
  if (status != TURNOUT_OK) {
    fprintf(stderr, "%s\n", turnout_last_error());
    return 1;
  }

  const float* probabilities = output->dl_tensor.data;
  int best = 0;
  for (int digit = 1; digit < output->dl_tensor.shape[1]; ++digit)
    if (probabilities[digit] > probabilities[best]) best = digit;
  printf("%d, with probability %.2f\n", best, probabilities[best]);
  turnout_tensor_free(output);
  return 0;
}
