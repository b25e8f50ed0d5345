// Where pip installs, which is where a Python user's vendor libraries are.
#pragma once

#include <filesystem>
#include <vector>

namespace turnout {

/// Tells where Python finds its packages.
void set_package_folders(std::vector<std::filesystem::path> folders);

/// Those, and then the folder that holds Turnout where it is itself a package.
std::vector<std::filesystem::path> package_folders();

/// False as well where that cannot be told.
bool is_present(const std::filesystem::path& file);

}  // namespace turnout
