#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"

namespace turnout {

/// What has been measured on one device under one driver: small texts below a folder, a file
/// each. They are written atomically, and a damaged one is a miss.
class Records {
 public:
  /// With an empty `root` nothing is found or kept.
  Records(const Device& device, const std::filesystem::path& root);
  /// Of each device that has some below `root`.
  static std::vector<Records> all_in(const std::filesystem::path& root);
  /// Those of the same device below another root.
  Records below(const std::filesystem::path& root) const;

  /// Tells this device and driver from all others.
  const std::filesystem::path& folder() const { return folder_; }

  std::vector<std::string> names() const;
  /// Whole or damaged.
  bool has(const std::string& name) const;
  std::optional<std::string> find(const std::string& name) const;
  /// These three throw if the folder cannot be written.
  void store(const std::string& name, std::string_view text) const;
  /// Stores what `change` makes of the record, while other processes wait.
  void update(const std::string& name,
              const std::function<std::string(const std::optional<std::string>&)>& change) const;
  void erase(const std::string& name) const;

 private:
  Records(const std::string& device, const std::filesystem::path& root);

  std::filesystem::path folder_;
  bool is_kept_;
};

}  // namespace turnout
