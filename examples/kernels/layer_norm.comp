// Layer norm in two passes. A task is one row, which the threads of a group share.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

const uint threads = 64;
layout(local_size_x = threads) in;

layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(push_constant) uniform Arguments { uint64_t input0, result, rows, columns, epsilon_bits; };

shared float partial[threads];

float sum_over_group(float own) {
  const uint thread = gl_LocalInvocationID.x;
  barrier();
  partial[thread] = own;
  for (uint reach = threads / 2; reach > 0; reach /= 2) {
    barrier();
    if (thread < reach) partial[thread] += partial[thread + reach];
  }
  barrier();
  return partial[0];
}

void main() {
  const uint64_t row = uint64_t(gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  if (row >= rows) return;
  Floats x = Floats(input0 + 4 * row * columns);
  Floats y = Floats(result + 4 * row * columns);
  const uint first = gl_LocalInvocationID.x;
  const uint count = uint(columns);

  float sum = 0;
  for (uint i = first; i < count; i += threads) sum += x.at[i];
  const float mean = sum_over_group(sum) / count;
  float squares = 0;
  for (uint i = first; i < count; i += threads) squares += (x.at[i] - mean) * (x.at[i] - mean);
  const float variance = sum_over_group(squares) / count;
  const float scale = inversesqrt(variance + uintBitsToFloat(uint(epsilon_bits)));
  for (uint i = first; i < count; i += threads) y.at[i] = (x.at[i] - mean) * scale;
}
