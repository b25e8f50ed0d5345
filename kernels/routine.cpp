#include "kernels/routine.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/schedules.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

struct Entry {
  std::string_view name;
  Routine (*generate)(const Request&);
  bool on_gpu;
  bool contracts;
};

constexpr auto entries = std::to_array<Entry>({
    {"cpu_loops", cpu_loops, false, false},
    {"cpu_contraction", cpu_contraction, false, true},
    {"gpu_loops", gpu_loops, true, false},
    {"gpu_contraction", gpu_contraction, true, true},
    {"cublaslt_matmul", cublaslt_matmul, true, true},
    {"cublaslt_matmul_tf32", cublaslt_matmul_tf32, true, true},
    {"cudnn_conv", cudnn_conv, true, true},
});

}  // namespace

Routine generate(std::string_view entry, const Request& request) {
  const auto* found = std::ranges::find(entries, entry, &Entry::name);
  if (found == entries.end()) fail(ErrorCode::invalid_file, "no generator is called '{}'", entry);
  if (found->on_gpu == (request.target.backend == Backend::cpu) ||
      found->contracts != (find_contraction(request.body) != nullptr)) {
    fail(ErrorCode::invalid_file, "the generator '{}' is for another backend or operation", entry);
  }
  return found->generate(request);
}

int tile_shapes(std::string_view entry) {
  if (entry == "cpu_contraction") return cpu_tile_shapes;
  return entry == "gpu_contraction" ? gpu_tile_shapes : 1;
}

const Node* find_contraction(const Graph& body) {
  const auto found = std::ranges::find_if(body.nodes(), is_contraction, &Node::op);
  return found == body.nodes().end() ? nullptr : &*found;
}

Size scalar_operations(const Graph& body) {
  Size operations;
  for (const Node& node : body.nodes()) {
    const TensorType& domain = node.op == Op::reduce ? body.type(node.inputs[0]) : node.type();
    int cost = node.op == Op::contiguize ? 1 : info(node.op).cost;
    if (is_complex(domain.dtype)) cost *= 4;
    if (cost != 0) operations += element_count(domain.shape) * cost;
  }
  return operations;
}

}  // namespace turnout::kernels
