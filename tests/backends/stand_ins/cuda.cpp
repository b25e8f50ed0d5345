// A libcuda for the GPUs in STAND_IN_CUDA. Each is a capability, and may be `busy` (it does not
// open), `full` (it gives no memory) or `cramped` (it has no room for kernels). It runs nothing.
#include <unistd.h>

#include <cstdint>
#include <cstring>

#include "tests/backends/stand_ins/stand_in.h"

namespace {

using namespace stand_in;

constexpr int out_of_memory = 2, busy = 46, no_device = 100, no_binary = 209, not_supported = 801;

const std::vector<std::string>& gpus() {
  static const auto* const all = new auto(gpus_in("STAND_IN_CUDA"));
  return *all;
}

/// The real driver does not survive a fork.
int answer(int status) {
  static const pid_t first = getpid();
  if (getpid() != first) std::abort();
  return status;
}

thread_local const std::string* current = nullptr;  // a context is a GPU's traits

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
extern "C" {

int cuInit(unsigned /*flags*/) { return answer(gpus().empty() ? no_device : 0); }

int cuGetErrorString(int status, const char** text) {
  *text = status == busy ? "the device is busy" : "the stand-in runs nothing";
  if (status == out_of_memory) *text = "out of memory";
  if (status == no_binary) *text = "the PTX is for a later GPU";
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = number_in("STAND_IN_CUDA_VERSION", 13000);
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus().size());
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, gpu_name, size - 1);
  return 0;
}

int cuDeviceGetUuid(char* uuid, int device) {
  write_uuid(uuid, device);
  return 0;
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  *bytes = std::size_t{8} << (30 + device);
  return 0;
}

int cuDeviceGetAttribute(int* value, int which, int device) {
  constexpr int multiprocessors = 16;
  constexpr int major = 75;
  const int capability = std::stoi(gpus().at(device));
  *value = which == major ? capability / 10 : capability % 10;
  if (which == multiprocessors) *value = 100;
  return 0;
}

int cuDevicePrimaryCtxRetain(const std::string** context, int device) {
  if (has_trait(gpus().at(device), "busy")) return busy;
  note("open cuda:" + std::to_string(device));
  *context = &gpus().at(device);
  return 0;
}

int cuCtxSetCurrent(const std::string* context) {
  current = context;
  return answer(0);
}

int cuMemAllocHost_v2(void** address, std::size_t bytes) {
  *address = std::calloc(bytes, 1);
  return *address ? 0 : out_of_memory;
}

int cuMemAlloc_v2(void** address, std::size_t bytes) {
  return has_trait(*current, "full") ? out_of_memory : cuMemAllocHost_v2(address, bytes);
}

int cuMemFree_v2(void* address) {
  std::free(address);
  return answer(0);
}

int cuMemFreeHost(void* address) { return cuMemFree_v2(address); }

int cuMemcpyAsync(void* to, const void* from, std::size_t bytes, void* /*stream*/) {
  std::memmove(to, from, bytes);
  return 0;
}

int cuModuleLoadData(const void** module, const char* ptx) {
  if (has_trait(*current, "cramped")) return out_of_memory;
  const std::string mark = ".target sm_";
  const char* target = std::strstr(ptx, mark.c_str());
  const int capability = target ? std::stoi(target + mark.size()) : INT32_MAX;
  if (capability > std::stoi(*current)) return no_binary;
  note("load sm_" + std::to_string(capability) +
       " on cuda:" + std::to_string(current - gpus().data()));
  *module = current;
  return 0;
}

int cuFuncSetAttribute(void* /*function*/, int which, int value) {
  note("attribute " + std::to_string(which) + " is " + std::to_string(value));
  return 0;
}

#define ANSWER(name, status) \
  int name() { return answer(status); }
ANSWER(cuDevicePrimaryCtxRelease_v2, 0)
ANSWER(cuModuleGetFunction, 0)
ANSWER(cuModuleUnload, 0)
ANSWER(cuStreamSynchronize, 0)
ANSWER(cuCtxGetCurrent, not_supported)
ANSWER(cuCtxGetDevice, not_supported)
ANSWER(cuDeviceCanAccessPeer, not_supported)
ANSWER(cuCtxEnablePeerAccess, not_supported)
ANSWER(cuLaunchKernelEx, not_supported)
ANSWER(cuStreamCreate, 0)
ANSWER(cuStreamDestroy_v2, 0)
ANSWER(cuStreamBeginCapture_v2, not_supported)
ANSWER(cuStreamEndCapture, not_supported)
ANSWER(cuStreamGetCaptureInfo_v2, not_supported)
ANSWER(cuStreamUpdateCaptureDependencies, not_supported)
ANSWER(cuGraphInstantiateWithFlags, not_supported)
ANSWER(cuGraphDestroy, not_supported)
ANSWER(cuGraphExecDestroy, not_supported)
ANSWER(cuGraphLaunch, not_supported)
ANSWER(cuEventCreate, 0)
ANSWER(cuEventDestroy_v2, 0)
ANSWER(cuEventRecordWithFlags, not_supported)
ANSWER(cuMemcpyHtoDAsync_v2, not_supported)
ANSWER(cuStreamQuery, not_supported)
ANSWER(cuStreamWaitEvent, not_supported)
ANSWER(cuCtxSynchronize, not_supported)
ANSWER(cuGraphExecKernelNodeSetParams, not_supported)
ANSWER(cuEventQuery, not_supported)
ANSWER(cuEventSynchronize, not_supported)
ANSWER(cuEventElapsedTime, not_supported)
}
// NOLINTEND(readability-identifier-naming)
