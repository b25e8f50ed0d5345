#pragma once

#include <csignal>

namespace turnout::test {

/// While one lives, a processor without AMX runs those of its instructions that kernels use. Each
/// traps, and is carried out as Intel's manual defines it. Any misuse of them ends the process.
class TileEmulator {
 public:
  TileEmulator();
  TileEmulator(const TileEmulator&) = delete;
  TileEmulator& operator=(const TileEmulator&) = delete;
  ~TileEmulator();

 private:
  struct sigaction before_{};
};

}  // namespace turnout::test
