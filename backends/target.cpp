#include "backends/target.h"

#include <algorithm>
#include <charconv>

#include "backends/cpu/processor.h"

namespace turnout {

Target gpu_target(Backend backend, std::string architecture, int units, double launch_seconds) {
  Target target{backend, std::move(architecture)};
  target.features = {"wide_index", "medium_groups"};
  target.limits.units = units;
  target.rates = {.operations_per_second = 4.5e11 * units,
                  .bytes_per_second = 1.5e10 * units,
                  .launch_seconds = launch_seconds,
                  .link_bytes_per_second = 1e10,
                  .link_seconds = 2e-5};
  return target;
}

void Target::drop_libraries() {
  for (const char* library : descriptor().libraries) features.erase(library);
}

std::string_view Target::feature_for(DType dtype) const {
  if (!descriptor().has_optional_types) return {};
  dtype = is_quantized(dtype) ? DType::f16 : part_type(dtype);  // as the scales of blocks are
  if (dtype == DType::f16 || dtype == DType::f64) return info(dtype).name;
  if (byte_width(dtype) == 1) return "i8";
  return byte_width(dtype) == 2 ? "i16" : "";
}

Target cpu_target(std::string_view architecture, int threads) {
  Target target{Backend::cpu, std::string(architecture)};
  const std::string_view level = cpu::level_of(architecture);
  if (level == "x86-64-v4") {
    target.features = {"avx2", "avx512"};
    target.limits = {.vector_bytes = 64, .vector_registers = 32};
  } else if (level == "x86-64-v3") {
    target.features = {"avx2"};
    target.limits = {.vector_bytes = 32, .vector_registers = 16};
  } else if (level == "armv8-a") {
    target.features = {"neon"};
    target.limits = {.vector_bytes = 16, .vector_registers = 32};
  } else {
    fail(ErrorCode::invalid_argument,
         "'{}' is not a CPU architecture; expected x86-64-v3, x86-64-v4 or armv8-a", architecture);
  }
  for (std::string_view rest = architecture.substr(level.size()); !rest.empty();) {
    const std::string_view name = cpu::level_of(rest.substr(1));
    std::vector<std::string_view> known;
    for (const cpu::Extension& extension : cpu::extensions) {
      if (target.has(extension.base)) known.push_back(extension.name);
    }
    if (std::ranges::count(known, name) == 0) {
      fail(ErrorCode::invalid_argument, "'{}' is not an extension of {}; expected {}", name, level,
           fmt::join(known, ", "));
    }
    target.features.emplace(name);
    rest.remove_prefix(name.size() + 1);
  }
  target.limits.units = threads;
  // Two fused multiply-adds of f32 vectors a cycle, at 3 GHz.
  target.rates = {.operations_per_second = 3e9 * target.limits.vector_bytes * threads,
                  .bytes_per_second = 1.5e10 * std::min(threads, 8),
                  .launch_seconds = 1e-6};
  return target;
}

std::string matrix_feature(DType dtype, const MatrixShape& shape) {
  if (shape == MatrixShape{}) return fmt::format("{}_matrices", dtype);
  return fmt::format("{}_matrices_{}x{}x{}_in_{}_threads", dtype, shape.rows, shape.columns,
                     shape.depth, shape.threads);
}

int capability_of(std::string_view architecture) {
  int number = 0;
  if (architecture.starts_with("sm_"))
    std::from_chars(architecture.begin() + 3, architecture.end(), number);
  return number;
}

}  // namespace turnout
