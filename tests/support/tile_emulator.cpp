#include "tests/support/tile_emulator.h"

#include <ucontext.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace turnout::test {
namespace {

#ifdef __x86_64__
using Tile = std::array<std::array<uint32_t, 16>, 16>;

constinit thread_local std::array<Tile, 8> tiles{};
constinit thread_local bool is_configured = false;

void expect(bool holds) {
  if (!holds) std::abort();
}

/// A three-byte VEX prefix, an opcode, and what its ModRM byte asks for.
struct Instruction {
  enum Prefix : std::uint8_t { none, x66, xf3, xf2 };

  explicit Instruction(greg_t* registers) {
    constexpr std::array order = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                  REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                  REG_R12, REG_R13, REG_R14, REG_R15};
    const auto next = [&] { return *std::bit_cast<const uint8_t*>(registers[REG_RIP]++); };
    expect(next() == 0xc4);
    const int high_bits = next();
    const int rest = next();
    opcode = next();
    const int mode = next();
    expect((high_bits & 31) == 2);
    prefix = static_cast<Prefix>(rest & 3);
    first = mode >> 3 & 7;
    second = mode & 7;
    third = ~rest >> 3 & 15;
    if (mode >> 6 == 3) return;
    int base = second;
    if (base == 4) {
      const int scaled = next();
      const int index = (scaled >> 3 & 7) | (~high_bits >> 3 & 8);
      if (index != 4) pitch = registers[order.at(index)] << (scaled >> 6);
      base = scaled & 7;
    }
    expect(mode >> 6 != 0 || base != 5);
    memory = std::bit_cast<uint8_t*>(registers[order.at(base | (~high_bits >> 2 & 8))]);
    if (mode >> 6 == 1) memory += static_cast<int8_t>(next());
    if (mode >> 6 == 2) {
      uint32_t distance = 0;
      for (int shift = 0; shift < 32; shift += 8) distance |= uint32_t{next()} << shift;
      memory += static_cast<int32_t>(distance);
    }
  }

  bool is(Prefix wanted, int code) const { return prefix == wanted && opcode == code; }

  Prefix prefix;
  int opcode, first, second, third;
  uint8_t* memory = nullptr;
  int64_t pitch = 0;
};

/// Only eight whole tiles are known here.
void configure(const uint8_t* given) {
  std::array<uint8_t, 64> whole = {1};
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    whole.at(16 + (2 * i)) = 64;
    whole.at(48 + i) = 16;
  }
  expect(std::memcmp(given, whole.data(), whole.size()) == 0);
  tiles = {};
  is_configured = true;
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

uint32_t sum_of(const Tile& left, const Tile& right, int row, int column, uint32_t so_far,
                bool of_bytes) {
  const auto half = [](uint32_t word, int i) {
    return flushed(std::bit_cast<float>(word >> (16 * i) << 16));
  };
  std::array<float, 2> halves{};
  for (int k = 0; k < 16; ++k) {
    const uint32_t a = left[row][k];
    const uint32_t b = right[k][column];
    for (int i = 0; of_bytes && i < 32; i += 8)
      so_far += static_cast<uint8_t>(a >> i) * static_cast<int8_t>(b >> i);
    for (int i = 0; !of_bytes && i < 2; ++i)
      halves[i] = flushed(std::fma(half(a, i), half(b, i), halves[i]));
  }
  if (of_bytes) return so_far;
  return std::bit_cast<uint32_t>(
      flushed(std::bit_cast<float>(so_far) + flushed(halves[0] + halves[1])));
}

void emulate(int /*signal*/, siginfo_t* /*details*/, void* context) {
  using enum Instruction::Prefix;
  const Instruction it(static_cast<ucontext_t*>(context)->uc_mcontext.gregs);
  if (it.is(none, 0x49) && it.memory) return configure(it.memory);
  expect(is_configured);
  Tile& own = tiles.at(it.first);
  if (it.is(none, 0x49)) {
    is_configured = false;
  } else if (it.is(xf2, 0x49)) {
    own = {};
  } else if (it.is(xf2, 0x4b) || it.is(x66, 0x4b)) {
    for (int row = 0; row < 16; ++row) std::memcpy(&own[row], it.memory + (row * it.pitch), 64);
  } else if (it.is(xf3, 0x4b)) {
    for (int row = 0; row < 16; ++row) std::memcpy(it.memory + (row * it.pitch), &own[row], 64);
  } else {
    expect(it.is(xf3, 0x5c) || it.is(x66, 0x5e));
    expect(it.first != it.second && it.first != it.third && it.second != it.third);
    for (int i = 0; i < 256; ++i) {
      uint32_t& sum = own[i / 16][i % 16];
      sum = sum_of(tiles.at(it.second), tiles.at(it.third), i / 16, i % 16, sum, it.opcode == 0x5e);
    }
  }
}
#else
void emulate(int /*signal*/, siginfo_t* /*details*/, void* /*context*/) { std::abort(); }
#endif

}  // namespace

TileEmulator::TileEmulator() {
  struct sigaction action{};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &before_);
}

TileEmulator::~TileEmulator() { sigaction(SIGILL, &before_, nullptr); }

}  // namespace turnout::test
