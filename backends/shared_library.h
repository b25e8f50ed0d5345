#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace turnout {

/// A driver or vendor library, opened at run time so that Turnout starts where it is missing. It
/// stays loaded: these libraries run threads of their own.
class SharedLibrary {
 public:
  /// By its path, or by a name that the system's loader looks for.
  explicit SharedLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_) return;
    const std::string_view reason = dlerror();
    if (reason.starts_with(fmt::format("{}: cannot open shared object file", name)))
      fail(ErrorCode::device_unavailable, "{} is not installed", name);
    fail(ErrorCode::device_unavailable, "{} does not load: {}", name, reason);
  }

  /// Converts to a pointer to any function.
  struct Function {
    void* address;
    template <typename Signature>
    operator Signature*() const {
      return reinterpret_cast<Signature*>(address);
    }
  };

  /// Null if it is not there.
  Function find(const char* name) const { return {dlsym(handle_, name)}; }

  Function operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) fail(ErrorCode::device_unavailable, "the installed library lacks {}", name);
    return {address};
  }

 private:
  void* handle_;
};

}  // namespace turnout
