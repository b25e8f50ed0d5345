/* Continues a list of token numbers until the cache is full, with a plan of examples/llama.py. */
#include <stdio.h>
#include <stdlib.h>
#include <turnout/runtime.h>

enum { most_ports = 512, most_tokens = 256 };

static void check(turnout_status status) {
  if (status == TURNOUT_OK) return;
  fprintf(stderr, "error: %s\n", turnout_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 4 || argc - 3 > most_tokens) {
    fprintf(stderr, "usage: %s PLAN LENGTH TOKEN... (at most %d)\n", argv[0], most_tokens);
    return 2;
  }
  turnout_program* program;
  turnout_session* session;
  size_t answer;
  check(turnout_program_load(argv[1], NULL, &program));
  check(turnout_session_create(program, &session));
  check(turnout_program_find_output(program, "token", &answer));
  const size_t input_count = turnout_program_input_count(program);
  if (input_count > most_ports) return 1;

  int64_t tokens[most_tokens], count = argc - 3, position = 0;
  for (int i = 0; i < count; ++i) tokens[i] = atoll(argv[i + 3]);
  float temperature = 0;
  uint32_t seed = 0;
  const DLDevice host = {kDLCPU, 0};
  const DLTensor given[] = {{tokens, host, 1, {kDLInt, 64, 1}, &count}, {&position, host, 0, {kDLInt, 64, 1}},
                            {&temperature, host, 0, {kDLFloat, 32, 1}}, {&seed, host, 0, {kDLUInt, 32, 1}}};
  /* The other inputs are the cache, which the session has. */
  const DLTensor* inputs[most_ports] = {&given[0], &given[1], &given[2], &given[3]};
  DLManagedTensor* outputs[most_ports];
  while (position + count <= atoll(argv[2])) {
    check(turnout_session_run(session, inputs, input_count, outputs, input_count - 3));
    position += count;
    count = 1;
    tokens[0] = *(const int64_t*)outputs[answer]->dl_tensor.data;
    turnout_tensor_free(outputs[answer]);
    printf("%lld\n", (long long)tokens[0]);
  }
  turnout_session_free(session);
  turnout_program_free(program);
  return 0;
}
