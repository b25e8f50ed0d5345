#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace turnout {

/// An open file. If it cannot be opened, `errno` says why.
class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] inline void fail_on_file(std::string_view verb, const std::filesystem::path& path,
                                      int cause = errno) {
  fail(ErrorCode::io, "cannot {} '{}': {}", verb, path.string(),
       std::generic_category().message(cause));
}

}  // namespace turnout
