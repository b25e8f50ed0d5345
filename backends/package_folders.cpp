#include "backends/package_folders.h"

#include <dlfcn.h>

#include <mutex>

#include "base/mutex.h"

namespace turnout {
namespace {

namespace fs = std::filesystem;

Mutex mutex;

/// Never destroyed, since a thread may still use it at exit.
std::vector<fs::path>& told() {
  static auto* const folders = new std::vector<fs::path>;
  return *folders;
}

}  // namespace

void set_package_folders(std::vector<fs::path> folders) {
  const std::scoped_lock lock(mutex);
  told() = std::move(folders);
}

std::vector<fs::path> package_folders() {
  const std::scoped_lock lock(mutex);
  std::vector<fs::path> folders = told();
  if (Dl_info own{}; dladdr(&mutex, &own) != 0) {
    std::error_code unknown;
    const fs::path package = fs::canonical(own.dli_fname, unknown).parent_path().parent_path();
    if (package.filename() == "turnout" && is_present(package / "__init__.py"))
      folders.push_back(package.parent_path());
  }
  return folders;
}

bool is_present(const fs::path& file) {
  std::error_code unreadable;
  return fs::exists(file, unreadable);
}

}  // namespace turnout
