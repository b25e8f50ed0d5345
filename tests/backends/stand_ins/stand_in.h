// Stand-in drivers, which a test puts before the real ones through LD_LIBRARY_PATH. They take their
// GPUs from the environment, and write what is asked of them to the file in STAND_IN_LOG.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace stand_in {

/// The words of a variable. Each describes a GPU by its traits, as in "61,busy".
inline std::vector<std::string> gpus_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream words(value ? value : "");
  std::vector<std::string> gpus;
  for (std::string word; words >> word;) gpus.push_back(word);
  return gpus;
}

inline bool has_trait(const std::string& gpu, const std::string& trait) {
  return ("," + gpu + ",").find("," + trait + ",") != std::string::npos;
}

inline int number_in(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value ? std::stoi(value) : otherwise;
}

constexpr const char* gpu_name = "Stand-in GPU";

/// The same through both drivers.
template <typename Byte>
void write_uuid(Byte* uuid, int gpu) {
  std::fill_n(uuid, 16, static_cast<Byte>(gpu + 1));
}

inline void note(const std::string& line) {
  if (const char* path = std::getenv("STAND_IN_LOG"))
    std::ofstream(path, std::ios::app) << line + '\n';
}

}  // namespace stand_in
