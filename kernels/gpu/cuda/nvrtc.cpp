#include "kernels/gpu/cuda/nvrtc.h"

#include <algorithm>
#include <array>
#include <memory>
#include <sstream>

#include "backends/abi.h"
#include "backends/cuda/driver.h"
#include "backends/cuda/library_files.h"

namespace turnout::kernels {
namespace {

struct Api {
  SharedLibrary library = cuda::loaded_library("nvrtc");
  int (*count_architectures)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*architectures)(int*) = library["nvrtcGetSupportedArchs"];
  int (*create)(void**, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(void**) = library["nvrtcDestroyProgram"];
  int (*compile)(void*, int, const char* const*) = library["nvrtcCompileProgram"];
  int (*log_size)(void*, std::size_t*) = library["nvrtcGetProgramLogSize"];
  int (*log)(void*, char*) = library["nvrtcGetProgramLog"];
  int (*ptx_size)(void*, std::size_t*) = library["nvrtcGetPTXSize"];
  int (*ptx)(void*, char*) = library["nvrtcGetPTX"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

void check(int status) {
  if (status != 0) fail(ErrorCode::internal, "NVRTC fails with status {}", status);
}

/// A driver takes no PTX from a later release than its own. Without one, any release will do.
void load_for(int capability) {
  int version = 13000;
  try {
    cuda::driver().version(&version);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::device_unavailable) throw;
  }
  const cuda::LibrarySetup lock;
  cuda::load_library_file("nvrtc", {version, capability});
}

/// A GPU also runs the PTX of earlier ones, so it may be newer than NVRTC.
int nearest_known(int capability) {
  int count = 0;
  check(api().count_architectures(&count));
  std::vector<int> known(count);
  check(api().architectures(known.data()));
  std::erase_if(known, [&](int other) { return other > capability; });
  return known.empty() ? capability : std::ranges::max(known);
}

std::string fetch(void* program, int (*measure)(void*, std::size_t*), int (*copy)(void*, char*)) {
  std::size_t size = 0;
  check(measure(program, &size));
  std::string text(size + 1, '\0');
  check(copy(program, text.data()));
  text.resize(text.find('\0'));
  return text;
}

/// An Error has one line, and later errors mostly follow from the first.
std::string first_error(const std::string& log) {
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("error") != std::string::npos) return line;
  }
  return log.substr(0, log.find('\n'));
}

/// The driver would read a missing argument from beyond the list.
void check_signature(const std::string& ptx, int arguments) {
  const std::size_t start = ptx.find(fmt::format(".entry {}(", abi::entry_point));
  if (start == std::string::npos) {
    fail(ErrorCode::invalid_file, "it has no extern \"C\" __global__ function {}",
         abi::entry_point);
  }
  std::istringstream words(ptx.substr(start, ptx.find(')', start) - start));
  int found = 0;
  for (std::string word; words >> word;) {
    if (word != ".param") continue;
    ++found;
    if (words >> word && !word.ends_with("64"))
      fail(ErrorCode::invalid_file, "parameter {} is not a pointer or a 64-bit number", found);
  }
  if (found != arguments) {
    fail(ErrorCode::invalid_file, "it takes {} arguments, and its contract gives {}", found,
         arguments);
  }
}

}  // namespace

std::string compile_cuda(const std::string& source, const std::string& file, int arguments,
                         const Target& target) {
  return with_context(fmt::format("cannot compile {}", file), [&] {
    const int capability = capability_of(target.architecture);
    load_for(capability);
    void* program = nullptr;
    check(api().create(&program, source.c_str(), file.c_str(), 0, nullptr, nullptr));
    const std::unique_ptr<void*, int (*)(void**)> owner(&program, api().destroy);
    const std::string architecture =
        fmt::format("--gpu-architecture=compute_{}", nearest_known(capability));
    // The cache would not notice that a header beside the source has changed.
    const std::array options = {architecture.c_str(), "--std=c++17", "--no-source-include"};
    if (api().compile(program, options.size(), options.data()) != 0)
      fail(ErrorCode::invalid_file, "{}", first_error(fetch(program, api().log_size, api().log)));
    std::string ptx = fetch(program, api().ptx_size, api().ptx);
    check_signature(ptx, arguments);
    return ptx;
  });
}

}  // namespace turnout::kernels
