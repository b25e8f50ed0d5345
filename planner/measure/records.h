#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "backends/device.h"

namespace turnout {

/// What has been measured on one device under one driver: small texts in the cache folder, a file
/// each. They are written atomically, and a damaged one is a miss.
class Records {
 public:
  /// With an empty `cache_folder` nothing is found or kept.
  Records(const Device& device, const std::filesystem::path& cache_folder);

  /// Tells this device and driver from all others.
  const std::filesystem::path& folder() const { return folder_; }

  std::optional<std::string> find(const std::string& name) const;
  /// These three throw if the folder cannot be written.
  void store(const std::string& name, std::string_view text) const;
  /// Stores what `change` makes of the record, while other processes wait.
  void update(const std::string& name,
              const std::function<std::string(const std::optional<std::string>&)>& change) const;
  void erase(const std::string& name) const;

 private:
  std::filesystem::path folder_;
  bool is_kept_;
};

}  // namespace turnout
