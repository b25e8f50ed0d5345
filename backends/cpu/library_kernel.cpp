#include "backends/cpu/library_kernel.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>

#include "base/error.h"
#include "base/hash.h"
#include "base/mutex.h"

namespace turnout::cpu {
namespace {

constexpr std::string_view mark = "shared library\n";

[[noreturn]] void give_up(int file, const std::string& reason) {
  if (file >= 0) close(file);
  fail(ErrorCode::invalid_file, "cannot load a kernel's shared library: {}", reason);
}

void* open_library(std::string_view content) {
  const int file = memfd_create("turnout-kernel", MFD_CLOEXEC);
  if (file < 0) give_up(file, std::generic_category().message(errno));
  while (!content.empty()) {
    const ssize_t written = write(file, content.data(), content.size());
    if (written < 0) give_up(file, std::generic_category().message(errno));
    content.remove_prefix(written);
  }
  // The file stays open. The loader knows a library by its path, so the number must not come again.
  void* handle = dlopen(fmt::format("/proc/self/fd/{}", file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) give_up(file, dlerror());
  return handle;
}

}  // namespace

std::string library_kernel_code(std::string_view symbol, std::string_view library) {
  return fmt::format("{}{}\n", mark, symbol).append(library);
}

bool is_library_kernel(const Bytes& code) { return code.text().starts_with(mark); }

abi::CpuKernel load_library_kernel(const Bytes& code) {
  const std::string_view rest = code.text().substr(mark.size());
  const std::size_t end = rest.find('\n');
  if (end == std::string_view::npos) give_up(-1, "it names no symbol");
  const std::string symbol(rest.substr(0, end));
  const std::string_view library = rest.substr(end + 1);

  static Mutex mutex;
  static std::map<std::string, void*> handles;
  const std::scoped_lock lock(mutex);
  void*& handle = handles[digest({library})];
  if (!handle) handle = open_library(library);
  void* address = dlsym(handle, symbol.c_str());
  if (!address) give_up(-1, fmt::format("it lacks '{}'", symbol));
  return reinterpret_cast<abi::CpuKernel>(address);
}

}  // namespace turnout::cpu
