// GELU through the normal distribution function. A task is one block, and a thread takes one
// element.
extern "C" __global__ void turnout_kernel(const float* x, float* y, long long elements) {
  const long long task = (static_cast<long long>(blockIdx.y) * gridDim.x) + blockIdx.x;
  const long long i = (task * blockDim.x) + threadIdx.x;
  if (i < elements) y[i] = x[i] * normcdff(x[i]);
}
