#include <array>
#include <cmath>

#include "backends/cuda/cudnn_graph.h"
#include "backends/cuda/library_call.h"

namespace turnout::cuda {
namespace {

struct Candidate {
  int algorithm;
  Status status;
  float milliseconds;
  std::size_t workspace_bytes;
  int determinism;
  int math;
  std::array<int, 3> reserved;
};

struct Api {
  SharedLibrary library = loaded_library("cudnn");
  const char* (*error_string)(Status) = library["cudnnGetErrorString"];
  Status (*create)(Handle*) = library["cudnnCreate"];
  Status (*destroy)(Handle) = library["cudnnDestroy"];
  Status (*set_stream)(Handle, Handle) = library["cudnnSetStream"];
  Status (*create_tensor)(Handle*) = library["cudnnCreateTensorDescriptor"];
  Status (*destroy_tensor)(Handle) = library["cudnnDestroyTensorDescriptor"];
  Status (*set_tensor)(Handle, int, int, int, int, int,
                       int) = library["cudnnSetTensor4dDescriptor"];
  Status (*create_filter)(Handle*) = library["cudnnCreateFilterDescriptor"];
  Status (*destroy_filter)(Handle) = library["cudnnDestroyFilterDescriptor"];
  Status (*set_filter)(Handle, int, int, int, int, int,
                       int) = library["cudnnSetFilter4dDescriptor"];
  Status (*create_conv)(Handle*) = library["cudnnCreateConvolutionDescriptor"];
  Status (*destroy_conv)(Handle) = library["cudnnDestroyConvolutionDescriptor"];
  Status (*set_conv)(Handle, int, int, int, int, int, int, int,
                     int) = library["cudnnSetConvolution2dDescriptor"];
  Status (*set_math)(Handle, int) = library["cudnnSetConvolutionMathType"];
  Status (*choose)(Handle, Handle, Handle, Handle, Handle, int, int*,
                   Candidate*) = library["cudnnGetConvolutionForwardAlgorithm_v7"];
  Status (*forward)(Handle, const void*, Handle, const void*, Handle, const void*, Handle, int,
                    void*, std::size_t, const void*, Handle,
                    void*) = library["cudnnConvolutionForward"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

void check_status(Status status) {
  if (status != 0) fail(cudnn_error_code(status), "cuDNN fails: {}", api().error_string(status));
}

class Conv : public LibraryCall {
 public:
  using Arguments = ConvolutionArguments;

  Conv(Handle library, const Arguments& call, int64_t allowance) : library_(library) {
    constexpr int f32 = 0;
    constexpr int channels_last = 1;
    constexpr int cross_correlation = 1;
    constexpr int without_tf32 = 3;
    const auto narrow = [](const Size& size) { return narrowed(size.value(), "cuDNN"); };
    check_status(api().create_tensor(input_.receive()));
    check_status(api().set_tensor(input_, channels_last, f32, narrow(call.samples),
                                  narrow(call.input_channels), narrow(call.input[0]),
                                  narrow(call.input[1])));
    check_status(api().create_tensor(output_.receive()));
    check_status(api().set_tensor(output_, channels_last, f32, narrow(call.samples),
                                  narrow(call.output_channels), narrow(call.output[0]),
                                  narrow(call.output[1])));
    check_status(api().create_filter(filter_.receive()));
    check_status(api().set_filter(filter_, f32, channels_last, narrow(call.output_channels),
                                  narrow(call.input_channels), narrow(call.window[0]),
                                  narrow(call.window[1])));
    check_status(api().create_conv(conv_.receive()));
    check_status(api().set_conv(conv_, narrow(call.padding[0]), narrow(call.padding[1]),
                                narrow(call.strides[0]), narrow(call.strides[1]),
                                narrow(call.dilations[0]), narrow(call.dilations[1]),
                                cross_correlation, f32));
    check_status(api().set_math(conv_, without_tf32));

    std::array<Candidate, 16> candidates{};
    int count = 0;
    check_status(api().choose(library_, input_, filter_, conv_, output_, candidates.size(), &count,
                              candidates.data()));
    // The later algorithms, FFT and Winograd, lose more accuracy than the contract allows.
    constexpr int last_direct_algorithm = 3;
    int rank = call.algorithm;
    for (const Candidate& candidate : std::span(candidates).first(count)) {
      if (candidate.status == 0 && candidate.algorithm <= last_direct_algorithm &&
          std::cmp_less_equal(candidate.workspace_bytes, allowance)) {
        algorithm_ = candidate.algorithm;
        workspace_bytes = static_cast<int64_t>(candidate.workspace_bytes);
        if (rank-- == 0) break;
      }
    }
  }

  void enqueue(Handle stream, std::span<const int64_t> buffers, const Memory& workspace) override {
    const float one = 1;
    const float zero = 0;
    check_status(api().set_stream(library_, stream));
    check_status(api().forward(library_, &one, input_, as_pointer(buffers[0]), filter_,
                               as_pointer(buffers[1]), conv_, algorithm_,
                               as_pointer(workspace.address), workspace.size, &zero, output_,
                               as_pointer(buffers[2])));
  }

 private:
  Handle library_;
  Owned input_{api().destroy_tensor};
  Owned output_{api().destroy_tensor};
  Owned filter_{api().destroy_filter};
  Owned conv_{api().destroy_conv};
  int algorithm_ = 0;  // implicit GEMM, which serves every shape without a workspace
};

class Attention : public LibraryCall {
 public:
  using Arguments = AttentionArguments;

  Attention(Handle library, Arguments call, int64_t /*allowance*/)
      : library_(library), call_(std::move(call)), numbers_{call_.scale, -INFINITY} {
    // Compiling takes long, and each layer of a model and each recording asks for the same.
    struct Known {
      Handle context;
      Arguments call;
      std::weak_ptr<const CudnnGraph> graph;
    };
    static std::vector<Known> known;
    std::erase_if(known, [](const Known& entry) { return entry.graph.expired(); });
    Handle context = nullptr;
    check(driver().get_context(&context), "use the device");
    for (const Known& entry : known) {
      if (!graph_ && entry.context == context && entry.call == call_) graph_ = entry.graph.lock();
    }
    if (!graph_) known.push_back({context, call_, graph_ = build()});
    workspace_bytes = graph_->workspace_bytes();
  }

  void enqueue(Handle stream, std::span<const int64_t> buffers, const Memory& workspace) override {
    std::vector<void*> addresses;
    for (int i = 0; i < 4; ++i) addresses.push_back(as_pointer(buffers[i]));
    addresses.push_back(numbers_.data());
    if (call_.is_causal) addresses.push_back(&numbers_[1]);
    check_status(api().set_stream(library_, stream));
    graph_->enqueue(library_, addresses, as_pointer(workspace.address));
  }

 private:
  /// cuDNN knows this very sequence, and replaces it by a tiled kernel.
  std::shared_ptr<const CudnnGraph> build() const {
    using Element = CudnnGraph::Element;
    using enum CudnnGraph::Pointwise;
    const auto graph = std::make_shared<CudnnGraph>();
    const Element half = call_.dtype == DType::bf16 ? Element::bf16 : Element::f16;
    std::vector<CudnnGraph::Tensor> buffers;
    for (const auto* layout : {&call_.queries, &call_.keys, &call_.values, &call_.output})
      buffers.push_back(graph->buffer(half, evaluate(layout->sizes), evaluate(layout->strides)));
    const CudnnGraph::Tensor products = graph->matmul(buffers.at(0), buffers.at(1));
    CudnnGraph::Tensor logits = graph->apply(multiply, {products, graph->number()});
    if (call_.is_causal) {
      const CudnnGraph::Tensor rows = graph->apply(position, {logits}, Element::i32, 2);
      const CudnnGraph::Tensor columns = graph->apply(position, {logits}, Element::i32, 3);
      const CudnnGraph::Tensor visible = graph->apply(at_least, {rows, columns}, Element::boolean);
      logits = graph->apply(select, {logits, graph->number(), visible});
    }
    const CudnnGraph::Tensor top = graph->reduce_last_axis(CudnnGraph::Reduction::maximum, logits);
    const CudnnGraph::Tensor powers = graph->apply(exp, {graph->apply(subtract, {logits, top})});
    const CudnnGraph::Tensor total = graph->reduce_last_axis(CudnnGraph::Reduction::add, powers);
    graph->apply(add, {top, graph->apply(log, {total})});  // unused, but a part of the pattern
    graph->matmul(graph->apply(divide, {powers, total}, half), buffers.at(2), buffers.at(3));
    graph->compile(library_, Library::most_workspace_bytes);
    return graph;
  }

  Handle library_;
  Arguments call_;
  std::array<float, 2> numbers_;  // the scale, and a hidden logit
  std::shared_ptr<const CudnnGraph> graph_;
};

template <typename Call>
class Cudnn : public Library {
 public:
  Cudnn() { check_status(api().create(handle_.receive())); }

  std::unique_ptr<LibraryCall> prepare(const LibraryArguments& arguments,
                                       int64_t allowance) override {
    return std::make_unique<Call>(handle_, std::get<typename Call::Arguments>(arguments),
                                  allowance);
  }

 private:
  Owned handle_{api().destroy};
};

}  // namespace

std::unique_ptr<Library> open_cudnn() { return std::make_unique<Cudnn<Conv>>(); }
std::unique_ptr<Library> open_cudnn_attention() { return std::make_unique<Cudnn<Attention>>(); }

void bind_cudnn() { api(); }

}  // namespace turnout::cuda
