#pragma once

#include <dlfcn.h>

#include <initializer_list>

#include "base/error.h"

namespace turnout {

/// A driver or vendor library, opened at run time so that Turnout starts where it is missing. It
/// stays loaded: these libraries run threads of their own.
class SharedLibrary {
 public:
  /// Opens the first of `names` that is installed.
  SharedLibrary(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
      if (handle_) return;
    }
    fail(ErrorCode::device_unavailable, "{} is not installed", *names.begin());
  }

  /// Converts to a pointer to any function.
  struct Function {
    void* address;
    template <typename Signature>
    operator Signature*() const {
      return reinterpret_cast<Signature*>(address);
    }
  };

  Function operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) fail(ErrorCode::device_unavailable, "the installed library lacks {}", name);
    return {address};
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace turnout
