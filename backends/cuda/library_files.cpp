#include "backends/cuda/library_files.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>

#include "backends/cuda/cuda_device.h"
#include "backends/package_folders.h"
#include "backends/target.h"
#include "base/log.h"
#include "base/mutex.h"

namespace turnout::cuda {
namespace {

namespace fs = std::filesystem;

/// A major release of CUDA. Its libraries need a driver of the same, and drop the oldest cards.
struct Release {
  int major;
  int oldest_capability;

  bool supports(const Card& card) const {
    return card.driver_version >= 1000 * major && card.capability >= oldest_capability;
  }
};

constexpr std::array releases = {Release{13, 75}, Release{12, oldest_capability}};

struct Entry {
  std::string_view library;
  std::array<const char*, releases.size()> files;
  /// How the names begin of the files that it opens in turn, each after those that it needs.
  /// Left to the loader, they could come from LD_LIBRARY_PATH in another version.
  std::array<std::string_view, 8> companions{};
  std::string_view partner;  // that Turnout calls beside it
};

constexpr auto entries = std::to_array<Entry>({
    {"cublaslt", {"libcublasLt.so.13", "libcublasLt.so.12"}},
    {"cublas", {"libcublas.so.13", "libcublas.so.12"}, {"libcublasLt.so."}},
    {"cudnn",
     {"libcudnn.so.9", "libcudnn.so.9"},
     {"libcudnn_graph.so.", "libcudnn_ops.so.", "libcudnn_cnn.so.", "libcudnn_engines_",
      "libcudnn_heuristic.so.", "libcudnn_ext.so.", "libcublasLt.so.", "libnvrtc.so."}},
    {"cufft", {"libcufft.so.12", "libcufft.so.11"}, {"libnvJitLink.so."}},
    {"cusolver",
     {"libcusolver.so.12", "libcusolver.so.11"},
     {"libnvJitLink.so.", "libcusparse.so."},
     "cublas"},
    {"nccl", {"libnccl.so.2", "libnccl.so.2"}},
    {"nvrtc", {"libnvrtc.so.13", "libnvrtc.so.12"}, {"libnvrtc-builtins.so."}},
});

const Entry& entry_of(std::string_view library) {
  const auto* found = std::ranges::find(entries, library, &Entry::library);
  if (found == entries.end()) fail(ErrorCode::internal, "CUDA has no library '{}'", library);
  return *found;
}

/// In the order of their names. A folder that cannot be read has none.
std::vector<fs::path> children_of(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator child(folder, error); !error && child != fs::directory_iterator();
       child.increment(error)) {
    children.push_back(child->path());
  }
  std::ranges::sort(children);
  return children;
}

/// Whether the loader would find `name`, which it cannot be asked without loading it.
bool is_on_the_system(const char* name) {
  Dl_serinfo sizes{};
  Dl_info own{};
  dladdr(&entries, &own);
  void* handle = dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  const std::unique_ptr<void, int (*)(void*)> self(handle ? handle : dlopen(nullptr, RTLD_LAZY),
                                                   dlclose);
  if (dlinfo(self.get(), RTLD_DI_SERINFOSIZE, &sizes) == 0) {
    std::vector<Dl_serinfo> room((sizes.dls_size / sizeof sizes) + 1, sizes);
    if (dlinfo(self.get(), RTLD_DI_SERINFO, room.data()) == 0) {
      const Dl_serpath* folders = room[0].dls_serpath;
      for (unsigned i = 0; i < sizes.dls_cnt; ++i) {
        if (is_present(fs::path(folders[i].dls_name) / name)) return true;
      }
    }
  }
  std::ostringstream cache;
  cache << std::ifstream("/etc/ld.so.cache").rdbuf();
  return cache.view().find(fmt::format("/{}{}", name, '\0')) != std::string::npos;
}

bool is_loaded(const char* name) {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  return handle && dlclose(handle) == 0;
}

/// cuDNN has one name for all releases of CUDA, so it is asked.
void check_cudnn(const SharedLibrary& library, const Card& card) {
  const auto ask = [&](const char* function) {
    std::size_t (*const answer)() = library[function];
    return static_cast<int>(answer());
  };
  const int version = ask("cudnnGetVersion");
  const int major = ask("cudnnGetCudartVersion") / 1000;
  const int oldest = major >= 13 || version >= 91100 ? 75 : oldest_capability;
  const int newest = ask("cudnnGetMaxDeviceVersion") / 10;
  const std::string name = fmt::format("cuDNN {}.{}", version / 10000, version / 100 % 100);
  if (card.driver_version < 1000 * major)
    fail(ErrorCode::device_unavailable, "{} needs a driver for CUDA {}", name, major);
  if (card.capability < oldest || card.capability / 10 > newest / 10) {
    fail(ErrorCode::device_unavailable, "{} supports sm_{} to sm_{}, and the GPU is sm_{}", name,
         oldest, newest, card.capability);
  }
}

class Libraries {
 public:
  /// The release of the file to take: one that the process holds, else pip's, else the system's.
  static std::optional<std::size_t> find(const Entry& entry, const Card& card) {
    enum Source : std::uint8_t { process, pip, system };
    const auto is_within = [&](const char* name, Source last) {
      return is_loaded(name) || (last >= pip && pip_copy(name)) ||
             (last == system && is_on_the_system(name));
    };
    for (const Source last : {process, pip, system}) {
      for (std::size_t i = 0; i < releases.size(); ++i) {
        if (releases.at(i).supports(card) && is_within(entry.files.at(i), last) &&
            (entry.partner.empty() || is_within(entry_of(entry.partner).files.at(i), system))) {
          return i;
        }
      }
    }
    return std::nullopt;
  }

  void load(const Entry& entry, const Card& card) {
    if (!loaded_.contains(entry.library)) {
      const std::optional<std::size_t> release = find(entry, card);
      if (!release) {
        fail(ErrorCode::device_unavailable, "{} is not installed for CUDA {} and sm_{}",
             entry.library, card.driver_version / 1000, card.capability);
      }
      open(entry, *release);
    }
    const auto& [library, release] = loaded_.at(entry.library);
    if (entry.library == "cudnn") return check_cudnn(library, card);
    if (!releases.at(release).supports(card)) {
      fail(ErrorCode::device_unavailable, "the process holds {}, which does not support sm_{}",
           entry.files.at(release), card.capability);
    }
  }

  SharedLibrary loaded(std::string_view library) const {
    const auto found = loaded_.find(library);
    if (found == loaded_.end()) fail(ErrorCode::internal, "{} has not been loaded", library);
    return found->second.library;
  }

 private:
  struct Loaded {
    SharedLibrary library;
    std::size_t release;
  };

  /// Where pip has put NVIDIA's libraries. Some builds of PyTorch hold their own.
  static std::vector<fs::path> pip_folders() {
    std::vector<fs::path> folders;
    for (const fs::path& root : package_folders()) {
      for (const fs::path& package : children_of(root / "nvidia"))
        folders.push_back(package / "lib");
      folders.push_back(root / "torch" / "lib");
    }
    return folders;
  }

  static std::optional<fs::path> pip_copy(const char* name) {
    for (const fs::path& folder : pip_folders()) {
      if (is_present(folder / name)) return folder / name;
    }
    return std::nullopt;
  }

  void open(const Entry& entry, std::size_t release) {
    if (!entry.partner.empty()) open(entry_of(entry.partner), release);
    const char* name = entry.files.at(release);
    const std::optional<fs::path> copy = is_loaded(name) ? std::nullopt : pip_copy(name);
    if (copy) open_companions(entry);
    log(LogLevel::info, "loading {}", copy ? copy->c_str() : name);
    loaded_.emplace(entry.library, Loaded{SharedLibrary(copy ? copy->c_str() : name), release});
  }

  /// One that is needed and does not load shows in the library's own error.
  static void open_companions(const Entry& entry) {
    for (const std::string_view start : entry.companions) {
      if (start.empty()) break;
      for (const fs::path& folder : pip_folders()) {
        for (const fs::path& file : children_of(folder)) {
          if (file.filename().string().starts_with(start) && !is_loaded(file.filename().c_str()))
            dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
        }
      }
    }
  }

  std::map<std::string_view, Loaded> loaded_;
};

Mutex mutex;

/// Never destroyed, since a thread may still use it at exit.
Libraries& libraries() {
  static auto* const all = new Libraries;
  return *all;
}

}  // namespace

bool has_library_file(std::string_view library, const Card& card) {
  const std::scoped_lock lock(mutex);
  return Libraries::find(entry_of(library), card).has_value();
}

void load_library_file(std::string_view library, const Card& card) {
  const std::scoped_lock lock(mutex);
  libraries().load(entry_of(library), card);
}

SharedLibrary loaded_library(std::string_view library) {
  const std::scoped_lock lock(mutex);
  return libraries().loaded(library);
}

}  // namespace turnout::cuda
