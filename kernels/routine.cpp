#include "kernels/routine.h"

#include <algorithm>
#include <array>

#include "kernels/collectives.h"
#include "kernels/cpu/schedules.h"
#include "kernels/gpu/schedules.h"
#include "kernels/matrices.h"

namespace turnout::kernels {
namespace {

struct Entry {
  std::string_view name;
  Routine (*generate)(const Request&);
  bool on_gpu;
  const Node* (*find_core)(const Graph&);  // null for those that take loops
};

template <Op Wanted>
const Node* find_lone(const Graph& body) {
  const Node* node = find_opaque(body);
  return node && node->op == Wanted ? node : nullptr;
}

constexpr auto entries = std::to_array<Entry>({
    {"cpu_loops", cpu_loops, false, nullptr},
    {"cpu_contraction", cpu_contraction, false, find_contraction},
    {"cpu_dot_contraction", cpu_dot_contraction, false, find_contraction},
    {"cpu_tile_contraction", cpu_tile_contraction, false, find_contraction},
    {"cpu_narrow_groups", cpu_narrow_groups, false, find_contraction},
    {"cpu_blocks", cpu_blocks, false, find_contraction},
    {"cpu_blocks_i8", cpu_blocks_i8, false, find_contraction},
    {"cpu_attention", cpu_attention, false, find_attention},
    {"cpu_sort", cpu_sort, false, find_lone<Op::sort>},
    {"cpu_fft", cpu_fft, false, find_lone<Op::fft>},
    {"lapack", matrix_library, false, find_matrix_routine},
    {"cusolver", matrix_library, true, find_matrix_routine},
    {"mpi", collective_library, false, find_collective},
    {"nccl", collective_library, true, find_collective},
    {"gpu_sort", gpu_sort, true, find_lone<Op::sort>},
    {"gpu_fft", gpu_fft, true, find_lone<Op::fft>},
    {"cufft", cufft, true, find_lone<Op::fft>},
    {"gpu_loops", gpu_loops, true, nullptr},
    {"cuda_single_pass_scan", cuda_single_pass_scan, true, find_long_scan},
    {"gpu_atomic_scatter", gpu_atomic_scatter, true, nullptr},
    {"gpu_byte_contraction", gpu_byte_contraction, true, find_contraction},
    {"gpu_windows", gpu_windows, true, nullptr},
    {"gpu_contraction", gpu_contraction, true, find_contraction},
    {"gpu_columns", gpu_columns, true, find_contraction},
    {"gpu_matrix_contraction", gpu_matrix_contraction, true, find_contraction},
    {"gpu_matrix_pixel_sums", gpu_matrix_pixel_sums, true, find_contraction},
    {"gpu_matrix_columns", gpu_matrix_columns, true, find_contraction},
    {"gpu_panels", gpu_panels, true, find_contraction},
    {"gpu_byte_panels", gpu_byte_panels, true, find_contraction},
    {"gpu_rounded_panels", gpu_rounded_panels, true, find_contraction},
    {"gpu_rounded_columns", gpu_rounded_columns, true, find_contraction},
    {"gpu_attention", gpu_attention, true, find_attention},
    {"gpu_matrix_attention", gpu_matrix_attention, true, find_attention},
    {"gpu_attention_gradients", gpu_attention_gradients, true, find_attention},
    {"cublaslt_matmul", cublaslt_matmul, true, find_contraction},
    {"cublaslt_matmul_tf32", cublaslt_matmul_tf32, true, find_contraction},
    {"cudnn_conv", cudnn_conv, true, find_contraction},
    {"cudnn_attention", cudnn_attention, true, find_attention},
});

}  // namespace

Routine generate(std::string_view entry, const Request& request) {
  const auto* found = std::ranges::find(entries, entry, &Entry::name);
  if (found == entries.end()) fail(ErrorCode::invalid_file, "no generator is called '{}'", entry);
  const Graph& body = request.body;
  const bool suits = found->find_core
                         ? found->find_core(body) != nullptr
                         : !find_contraction(body) && !find_attention(body) && !find_opaque(body);
  if (found->on_gpu == (request.target.backend == Backend::cpu) || !suits) {
    fail(ErrorCode::invalid_file, "the generator '{}' is for another backend or operation", entry);
  }
  Routine routine = found->generate(request);
  if (routine.schedules.empty()) routine.schedules.emplace_back(entry);
  return routine;
}

void add_by_size(Routine& routine, const Size& count, int64_t most,
                 const std::function<void()>& few, const std::function<void()>& many) {
  if (provably_at_most(count, most)) return few();
  if (provably_at_most(most + 1, count)) return many();
  const auto add = [&](const std::function<void()>& generate, const Size& is_taken) {
    const std::size_t launches = routine.launches.size();
    const std::size_t requirements = routine.requirements.size();
    const Size scratch = std::exchange(routine.scratch_bytes, 0);
    generate();
    for (Launch& launch : std::span(routine.launches).subspan(launches)) launch.tasks *= is_taken;
    for (Requirement& requirement : std::span(routine.requirements).subspan(requirements))
      requirement.zero *= is_taken;
    routine.scratch_bytes = scratch + routine.scratch_bytes * is_taken;
  };
  add(few, is_positive(most + 1 - count));
  const std::size_t first_of_many = routine.launches.size();
  add(many, is_positive(count - most));
  routine.launches.at(first_of_many).is_alternative = true;
}

void Routine::note_schedule(std::string text) {
  if (std::ranges::count(schedules, text) == 0) schedules.push_back(std::move(text));
}

}  // namespace turnout::kernels
