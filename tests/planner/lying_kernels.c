// Kernels for the tests of the audit. Each takes an input, the output and a count, in one task.
#include <math.h>
#include <signal.h>
#include <stdint.h>

static void each(const int64_t* arguments, int64_t first, int64_t last,
                 double (*function)(double)) {
  const float* x = (const float*)arguments[0];
  float* y = (float*)arguments[1];
  for (int64_t i = first * arguments[2]; i < last * arguments[2]; ++i) y[i] = (float)function(x[i]);
}

static double rough(double x) { return tanh(x) * (1 + 1e-5); }

// Right for ordinary numbers, and NaN for large ones.
static double overflowing(double x) { return expm1(2 * x) / (exp(2 * x) + 1); }

void honest_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  each(arguments, first, last, tanh);
}

void rough_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  each(arguments, first, last, rough);
}

void overflowing_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  each(arguments, first, last, overflowing);
}

// Within 2 ulps, but each call moves one result in the other direction.
void wavering_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  static _Thread_local int calls;
  honest_tanh(arguments, first, last);
  float* y = (float*)arguments[1];
  y[0] = nextafterf(y[0], ++calls % 2 == 0 ? 2 : -2);
}

void overrunning_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  honest_tanh(arguments, first, last);
  ((float*)arguments[1])[arguments[2]] = 0;
}

void clobbering_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  honest_tanh(arguments, first, last);
  ((float*)arguments[0])[arguments[2] - 1] = 7;
}

void crashing_tanh(const int64_t* arguments, int64_t first, int64_t last) {
  honest_tanh(arguments, first, last);
  raise(SIGSEGV);
}
