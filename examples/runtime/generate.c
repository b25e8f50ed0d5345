/* Continues a list of token numbers up to a length, with a plan that turnout.llm has kept. */
#include <stdio.h>
#include <stdlib.h>
#include <turnout/runtime.h>

enum { most_ports = 1024, most_tokens = 512, page_tokens = 32, most_pages = 4096 };

static void check(turnout_status status) {
  if (status == TURNOUT_OK) return;
  fprintf(stderr, "error: %s\n", turnout_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 4 || argc - 3 > most_tokens || atoll(argv[2]) > most_pages * page_tokens) {
    fprintf(stderr, "usage: %s PLAN LENGTH TOKEN... (at most %d)\n", argv[0], most_tokens);
    return 2;
  }
  turnout_program* program;
  turnout_session* session;
  size_t answer, logits;
  check(turnout_program_load(argv[1], NULL, &program));
  check(turnout_session_create(program, &session));
  check(turnout_program_find_output(program, "likeliest", &answer));
  check(turnout_program_find_output(program, "logits", &logits));
  const size_t input_count = turnout_program_input_count(program);
  if (input_count > most_ports) return 1;

  /* One sequence has the cache to itself, and takes its pages in their order. */
  int64_t tokens[most_tokens], pages[most_pages], position = 0, last = 0;
  int64_t step[] = {1, argc - 3}, table[] = {1, (atoll(argv[2]) + page_tokens - 1) / page_tokens};
  for (int i = 0; i < step[1]; ++i) tokens[i] = atoll(argv[i + 3]);
  for (int i = 0; i < table[1]; ++i) pages[i] = i;
  const DLDevice host = {kDLCPU, 0};
  const DLDataType i64 = {kDLInt, 64, 1};
  const DLTensor given[] = {{tokens, host, 2, i64, step}, {&position, host, 1, i64, step},
                            {pages, host, 2, i64, table}, {&last, host, 1, i64, step}};
  /* The other inputs are the cache, which the session has. */
  const DLTensor* inputs[most_ports] = {&given[0], &given[1], &given[2], &given[3]};
  DLManagedTensor* outputs[most_ports];
  while (position + step[1] <= atoll(argv[2])) {
    last = step[1] - 1;
    check(turnout_session_run(session, inputs, input_count, outputs, input_count - 2));
    position += step[1];
    step[1] = 1;
    tokens[0] = *(const int64_t*)outputs[answer]->dl_tensor.data;
    turnout_tensor_free(outputs[answer]);
    turnout_tensor_free(outputs[logits]);
    printf("%lld\n", (long long)tokens[0]);
  }
  turnout_session_free(session);
  turnout_program_free(program);
  return 0;
}
