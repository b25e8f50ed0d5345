// Users' kernels for the tests, one for each way of passing operands.
#include <math.h>
#include <stdint.h>
#include <string.h>

void gelu(const int64_t* arguments, int64_t first, int64_t last) {
  const float* x = (const float*)arguments[0];
  float* y = (float*)arguments[1];
  for (int64_t i = first; i < last; ++i) y[i] = (float)(0.5 * x[i] * erfc(-x[i] / sqrt(2)));
}

// The result comes first, and the operands in reverse.
void subtract(const int64_t* arguments, int64_t first, int64_t last) {
  for (int64_t i = first; i < last; ++i)
    ((float*)arguments[0])[i] = ((const float*)arguments[2])[i] - ((const float*)arguments[1])[i];
}

// Keeps the centred row in scratch memory.
void layer_norm(const int64_t* arguments, int64_t first, int64_t last) {
  const int64_t columns = arguments[3];
  double epsilon;
  memcpy(&epsilon, &arguments[4], sizeof epsilon);
  for (int64_t row = first; row < last; ++row) {
    const float* x = (const float*)arguments[0] + row * columns;
    float* y = (float*)arguments[1] + row * columns;
    double* centred = (double*)arguments[2] + row * columns;
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < columns; ++i) sum += x[i];
    for (int64_t i = 0; i < columns; ++i) centred[i] = x[i] - sum / columns;
    for (int64_t i = 0; i < columns; ++i) squares += centred[i] * centred[i];
    for (int64_t i = 0; i < columns; ++i) y[i] = centred[i] / sqrt(squares / columns + epsilon);
  }
}

void matmul(const int64_t* arguments, int64_t first, int64_t last) {
  const int64_t rows = arguments[3];
  const int64_t columns = arguments[4];
  const int64_t depth = arguments[5];
  for (int64_t row = first; row < last; ++row) {
    const float* left = (const float*)arguments[0] + row * depth;
    const float* right = (const float*)arguments[1] + row / rows * depth * columns;
    for (int64_t column = 0; column < columns; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < depth; ++i) sum += (double)left[i] * right[i * columns + column];
      ((float*)arguments[2])[row * columns + column] = (float)sum;
    }
  }
}

void multiply(const int64_t* arguments, int64_t first, int64_t last) {
  const uint32_t* a = (const uint32_t*)arguments[0];
  const uint32_t* b = (const uint32_t*)arguments[1];
  for (int64_t i = first; i < last; ++i) ((uint32_t*)arguments[2])[i] = a[i] * b[i];
}
