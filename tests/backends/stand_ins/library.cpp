// cuBLASLt and cuDNN, as far as it takes to load them. cuDNN's version is in STAND_IN_CUDNN, and
// the CUDA that it is built for in STAND_IN_CUDNN_CUDA.
#include "tests/backends/stand_ins/stand_in.h"

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
extern "C" {

std::size_t cudnnGetVersion() { return stand_in::number_in("STAND_IN_CUDNN", 91900); }
std::size_t cudnnGetCudartVersion() { return stand_in::number_in("STAND_IN_CUDNN_CUDA", 13000); }
std::size_t cudnnGetMaxDeviceVersion() { return 1200; }

#define FAIL(name) \
  int name() { return 1; }
FAIL(cublasLtCreate)
FAIL(cublasLtDestroy)
FAIL(cublasLtMatmulDescCreate)
FAIL(cublasLtMatmulDescDestroy)
FAIL(cublasLtMatmulDescSetAttribute)
FAIL(cublasLtMatrixLayoutCreate)
FAIL(cublasLtMatrixLayoutDestroy)
FAIL(cublasLtMatrixLayoutSetAttribute)
FAIL(cublasLtMatmulPreferenceCreate)
FAIL(cublasLtMatmulPreferenceDestroy)
FAIL(cublasLtMatmulPreferenceSetAttribute)
FAIL(cublasLtMatmulAlgoGetHeuristic)
FAIL(cublasLtMatmul)
FAIL(cudnnGetErrorString)
FAIL(cudnnCreate)
FAIL(cudnnDestroy)
FAIL(cudnnSetStream)
FAIL(cudnnCreateTensorDescriptor)
FAIL(cudnnDestroyTensorDescriptor)
FAIL(cudnnSetTensor4dDescriptor)
FAIL(cudnnCreateFilterDescriptor)
FAIL(cudnnDestroyFilterDescriptor)
FAIL(cudnnSetFilter4dDescriptor)
FAIL(cudnnCreateConvolutionDescriptor)
FAIL(cudnnDestroyConvolutionDescriptor)
FAIL(cudnnSetConvolution2dDescriptor)
FAIL(cudnnSetConvolutionMathType)
FAIL(cudnnGetConvolutionForwardAlgorithm_v7)
FAIL(cudnnConvolutionForward)
}
// NOLINTEND(readability-identifier-naming)
