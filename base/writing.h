// Where an output really goes, and how it replaces an older file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace turnout {

/// Whether a new file must be on the disk before it replaces the old one, which guards against a
/// loss of power too.
enum class Durability : std::uint8_t { cached, synced };

/// Writes the parts, one after the other. On failure an older file at `path` stays whole.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts,
                Durability durability = Durability::cached);
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace turnout
