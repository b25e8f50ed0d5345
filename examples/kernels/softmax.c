// Softmax in double precision, rounded once. A task is one row.
#include <math.h>
#include <stdint.h>

void exact_softmax(const int64_t* arguments, int64_t first, int64_t last) {
  const int64_t columns = arguments[2];
  for (int64_t row = first; row < last; ++row) {
    const float* x = (const float*)arguments[0] + row * columns;
    float* y = (float*)arguments[1] + row * columns;
    double largest = -INFINITY;
    for (int64_t i = 0; i < columns; ++i) largest = fmax(largest, x[i]);
    double sum = 0;
    for (int64_t i = 0; i < columns; ++i) sum += exp(x[i] - largest);
    for (int64_t i = 0; i < columns; ++i) y[i] = (float)(exp(x[i] - largest) / sum);
  }
}
