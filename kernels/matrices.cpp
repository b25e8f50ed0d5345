#include "kernels/matrices.h"

#include "ir/matrices.h"

namespace turnout::kernels {

const Node* find_matrix_routine(const Graph& body) {
  const Node* node = find_opaque(body);
  return node && is_matrix_operation(node->op) ? node : nullptr;
}

Routine matrix_library(const Request& request) {
  static_assert(static_cast<int>(Op::triangular_solve) - static_cast<int>(Op::cholesky) ==
                    static_cast<int>(MatrixArguments::Routine::triangular_solve),
                "the routines follow the order of Op");
  const Node& node = *find_matrix_routine(request.body);
  const auto& [dtype, shape] = request.body.type(node.inputs.back());
  const Size batches = element_count(std::span(shape).first(shape.size() - 2));
  const bool by_rows = node.op == Op::triangular_solve;
  const Size& rows = shape.end()[by_rows ? -2 : -1];
  const Size& columns = shape.end()[by_rows ? -1 : -2];
  const auto& own = node.as<op::Matrix>();
  const MatrixArguments arguments{.routine = static_cast<MatrixArguments::Routine>(
                                      static_cast<int>(node.op) - static_cast<int>(Op::cholesky)),
                                  .dtype = dtype,
                                  .batches = batches,
                                  .rows = rows,
                                  .columns = columns,
                                  .vectors = static_cast<int>(own.vectors.value_or(0)),
                                  .upper = own.upper,
                                  .unit = own.unit,
                                  .transposed = own.transposed,
                                  .pivoted = own.pivoted};

  const bool on_cpu = request.target.backend == Backend::cpu;
  Launch call{.kind = CommandKind::library,
              .source = on_cpu ? "lapack" : "cusolver",
              .tasks = is_positive(batches),
              .work = batches * rows * columns * (by_rows ? rows : min(rows, columns)),
              .call = share(arguments)};
  for (int i = 0; i < std::ssize(node.inputs) + std::ssize(node.types); ++i)
    call.arguments.push_back({i});
  Routine routine{.launches = {call}};
  if (!on_cpu) routine.features.insert("cusolver");
  return routine;
}

}  // namespace turnout::kernels
