// The list of backends, and what each tells the rest of Turnout about itself. Code outside a
// backend's folders asks for these capabilities, and never for a backend by name.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// Each defines `NAME::descriptor` in backends/NAME/, and `make_NAME_builder` in kernels/gpu/NAME/.
#define TURNOUT_GPU_BACKENDS(X) X(vulkan) X(cuda)

namespace turnout {

class Device;
struct DeviceInfo;
struct Target;

#define TURNOUT_NAME(name) name,
enum class Backend : std::uint8_t { cpu, TURNOUT_GPU_BACKENDS(TURNOUT_NAME) };
#undef TURNOUT_NAME

enum class CodeFormat : std::uint8_t { object, spirv, ptx };

/// How a kernel reaches the matrix units, where its target has them.
enum class MatrixAccess : std::uint8_t {
  opaque,     // through a type whose layout is the driver's
  fragments,  // in known registers, while further operands arrive in the background
};

struct BackendDescriptor {
  enum class Reach : std::uint8_t {
    host,
    vendor,    // one maker's GPUs, for which it is preferred
    portable,  // any GPU, also one that a vendor's backend serves
  };

  std::string_view name;
  Reach reach;
  CodeFormat code;

  /// Throws, with the reason, where there is no device.
  std::vector<DeviceInfo> (*list)();
  /// `detail` is what follows a colon in the device's name.
  std::shared_ptr<Device> (*open)(std::optional<std::string_view> detail, int threads);
  /// What `--target` means by this name, if it is one of this GPU backend's. It has every library.
  std::optional<Target> (*find_target)(std::string_view name) = nullptr;
  /// For messages: the form of those names, and some of them.
  std::string_view target_form;
  std::span<const char* const> target_examples;

  /// The features that stand for the vendor's libraries.
  std::span<const char* const> libraries;
  /// A variable by which a user hides GPUs, and how the names of their drivers start. Portable
  /// backends then hide them too.
  const char* visibility_variable = nullptr;
  std::string_view driver_prefix;

  /// DLPack's number for the memory of its devices, if other libraries can use that. Its queues
  /// are then streams that they know too.
  int dlpack_device = 0;

  /// Whether one command copies from one of its devices to another.
  bool copies_between_peers = false;

  /// Whether element types of under four bytes, and f64, are features that a device may lack.
  bool has_optional_types = false;
  /// Whether more than 128 threads or `shared_bytes` in a group are features too.
  bool has_optional_groups = false;
  int shared_bytes = 0;       // that a group has on any device
  int most_user_threads = 0;  // in a group of a user's kernel
  int most_lanes = 4;         // of a GPU thread's vector
  MatrixAccess matrices = MatrixAccess::opaque;
};

#define TURNOUT_DECLARE(name)                \
  namespace name {                           \
  extern const BackendDescriptor descriptor; \
  }
TURNOUT_DECLARE(cpu)
TURNOUT_GPU_BACKENDS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

const BackendDescriptor& descriptor_of(Backend backend);
inline std::string_view name_of(Backend backend) { return descriptor_of(backend).name; }

std::vector<Backend> all_backends();
/// Vendors' backends come first, in the order in which they are preferred.
std::vector<Backend> gpu_backends();

/// That of a device or a target, as in `cuda:1`.
std::optional<Backend> find_backend(std::string_view name);
Backend parse_backend(std::string_view name);

}  // namespace turnout
