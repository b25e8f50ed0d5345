#include "backends/cuda/cudnn_graph.h"

#include "backends/cuda/library_files.h"

namespace turnout::cuda {
namespace {

struct Api {
  SharedLibrary library = loaded_library("cudnn");
  const char* (*error_string)(Status) = library["cudnnGetErrorString"];
  Status (*create)(int, Handle*) = library["cudnnBackendCreateDescriptor"];
  Status (*destroy)(Handle) = library["cudnnBackendDestroyDescriptor"];
  Status (*set)(Handle, int, int, int64_t, const void*) = library["cudnnBackendSetAttribute"];
  Status (*get)(Handle, int, int, int64_t, int64_t*, void*) = library["cudnnBackendGetAttribute"];
  Status (*finalize)(Handle) = library["cudnnBackendFinalize"];
  Status (*execute)(Handle, Handle, Handle) = library["cudnnBackendExecute"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

void check_status(Status status) {
  if (status != 0) fail(cudnn_error_code(status), "cuDNN fails: {}", api().error_string(status));
}

namespace kind {
constexpr int pointwise = 0, configuration = 3, ranking = 4, plan = 5, pointwise_operation = 13,
              graph = 15, arguments = 16, tensor = 17, matmul = 18, matmul_operation = 19,
              reduction = 21, reduction_operation = 22;
}

namespace type {
constexpr int library = 0, element = 1, boolean = 2, integer = 3, address = 6, ranking_mode = 8,
              pointwise = 14, descriptor = 15, reduction = 18;
}

/// The number of an attribute, and that of its type.
struct Attribute {
  int name, type;
};

constexpr Attribute pointwise_mode{0, type::pointwise}, pointwise_precision{1, type::element},
    pointwise_axis{9, type::integer}, ranking_mode{200, type::ranking_mode},
    ranking_graph{201, type::descriptor}, ranking_results{202, type::descriptor},
    plan_library{400, type::library}, plan_configuration{401, type::descriptor},
    plan_workspace{402, type::integer}, graph_library{800, type::library},
    graph_operations{801, type::descriptor}, tensor_alignment{900, type::integer},
    tensor_element{901, type::element}, tensor_extents{902, type::integer},
    tensor_strides{903, type::integer}, tensor_identity{906, type::integer},
    tensor_is_virtual{907, type::boolean}, tensor_is_by_value{908, type::boolean},
    argument_identities{1000, type::integer}, argument_addresses{1001, type::address},
    argument_workspace{1003, type::address}, matmul_precision{1500, type::element},
    reduction_operator{1600, type::reduction}, reduction_precision{1601, type::element};

// The parts of an operation: its settings, its result, then its operands.
constexpr std::array pointwise_parts = {750, 753, 751, 752, 758};
constexpr std::array matmul_parts = {1523, 1522, 1520, 1521};
constexpr std::array reduction_parts = {1612, 1611, 1610};

template <typename Value>
void set(Handle descriptor, Attribute attribute, const Value& value) {
  if constexpr (std::ranges::range<Value>) {
    check_status(api().set(descriptor, attribute.name, attribute.type, std::ssize(value),
                           static_cast<const void*>(value.data())));
  } else {
    set(descriptor, attribute, std::array{value});
  }
}

Handle finalized(Handle descriptor) {
  check_status(api().finalize(descriptor));
  return descriptor;
}

Handle joined(Handle operation, std::span<const int> names, const std::vector<Handle>& parts) {
  for (std::size_t i = 0; i < parts.size(); ++i)
    set(operation, {names[i], type::descriptor}, parts[i]);
  return finalized(operation);
}

}  // namespace

Handle CudnnGraph::create(int kind) {
  check_status(api().create(kind, descriptors_.emplace_back(api().destroy).receive()));
  return descriptors_.back();
}

CudnnGraph::Tensor CudnnGraph::tensor(Element element, const Extents& extents,
                                      const Extents& strides, bool is_argument, bool is_number) {
  Handle made = create(kind::tensor);
  const int64_t identity = std::ssize(descriptors_);
  if (is_argument) arguments_.push_back(identity);
  set(made, tensor_element, element);
  set(made, tensor_extents, extents);
  set(made, tensor_strides, strides);
  set(made, tensor_identity, identity);
  set(made, tensor_alignment, int64_t{16});
  set(made, tensor_is_virtual, !is_argument);
  set(made, tensor_is_by_value, is_number);
  return {finalized(made), extents};
}

CudnnGraph::Tensor CudnnGraph::buffer(Element element, const Extents& extents,
                                      const Extents& strides) {
  return tensor(element, extents, strides, true, false);
}

CudnnGraph::Tensor CudnnGraph::number() {
  return tensor(Element::f32, Extents(4, 1), Extents(4, 1), true, true);
}

CudnnGraph::Tensor CudnnGraph::intermediate(Element element, const Extents& extents) {
  return tensor(element, extents, evaluate(dense_strides(to_shape(extents))), false, false);
}

CudnnGraph::Tensor CudnnGraph::apply(Pointwise operation, const std::vector<Tensor>& operands,
                                     Element result, int64_t axis) {
  Handle settings = create(kind::pointwise);
  set(settings, pointwise_mode, operation);
  set(settings, pointwise_precision, result == Element::boolean ? result : Element::f32);
  if (axis >= 0) set(settings, pointwise_axis, axis);
  Tensor y = intermediate(result, operands[0].extents);
  std::vector<Handle> parts = {finalized(settings), y.descriptor};
  for (const Tensor& operand : operands) parts.push_back(operand.descriptor);
  operations_.push_back(joined(create(kind::pointwise_operation), pointwise_parts, parts));
  return y;
}

CudnnGraph::Tensor CudnnGraph::reduce_last_axis(Reduction operation, const Tensor& x) {
  Handle settings = create(kind::reduction);
  set(settings, reduction_operator, operation);
  set(settings, reduction_precision, Element::f32);
  Extents extents = x.extents;
  extents.back() = 1;
  Tensor y = intermediate(Element::f32, extents);
  operations_.push_back(joined(create(kind::reduction_operation), reduction_parts,
                               {finalized(settings), y.descriptor, x.descriptor}));
  return y;
}

CudnnGraph::Tensor CudnnGraph::matmul(const Tensor& a, const Tensor& b,
                                      const std::optional<Tensor>& into) {
  Handle settings = create(kind::matmul);
  set(settings, matmul_precision, Element::f32);
  Extents extents = a.extents;
  extents.back() = b.extents.back();
  Tensor c = into ? *into : intermediate(Element::f32, extents);
  operations_.push_back(joined(create(kind::matmul_operation), matmul_parts,
                               {finalized(settings), c.descriptor, a.descriptor, b.descriptor}));
  return c;
}

void CudnnGraph::compile(Handle library, int64_t most_workspace_bytes) {
  constexpr int by_decision_tree = 3;
  Handle graph = create(kind::graph);
  set(graph, graph_library, library);
  set(graph, graph_operations, operations_);
  Handle ranking = create(kind::ranking);
  set(ranking, ranking_graph, finalized(graph));
  set(ranking, ranking_mode, by_decision_tree);
  std::array<Handle, 16> candidates{};
  for (Handle& candidate : candidates) candidate = create(kind::configuration);
  int64_t count = 0;
  check_status(api().get(finalized(ranking), ranking_results.name, ranking_results.type,
                         candidates.size(), &count, static_cast<void*>(candidates.data())));
  for (Handle candidate : std::span(candidates).first(std::min(count, std::ssize(candidates)))) {
    plan_ = create(kind::plan);
    set(plan_, plan_library, library);
    set(plan_, plan_configuration, candidate);
    if (api().finalize(plan_) != 0) continue;
    check_status(
        api().get(plan_, plan_workspace.name, plan_workspace.type, 1, nullptr, &workspace_bytes_));
    if (workspace_bytes_ <= most_workspace_bytes) return;
  }
  fail(ErrorCode::device_failure,
       "cuDNN has no kernel for this operation; compile with --driver-only");
}

void CudnnGraph::enqueue(Handle library, std::span<void* const> addresses, void* workspace) const {
  Owned arguments(api().destroy);
  check_status(api().create(kind::arguments, arguments.receive()));
  set(arguments, argument_identities, arguments_);
  set(arguments, argument_addresses, addresses);
  set(arguments, argument_workspace, workspace);
  check_status(api().execute(library, plan_, finalized(arguments)));
}

}  // namespace turnout::cuda
