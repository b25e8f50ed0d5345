// What an input may ask for. Each bound lies well above real use; the manual's page on reliability
// lists them.
#pragma once

#include <cstdint>

namespace turnout::limits {

constexpr int64_t rank = 32;
/// Of a model, once its functions are inlined.
constexpr int64_t operators = 1'000'000;
/// Of one graph at any stage. Passes spell an operator in several nodes.
constexpr int64_t nodes = 8'000'000;
/// Of branches, loops and calls of functions within each other.
constexpr int nesting = 48;
/// The same for the compiler's own graphs, to which importing and fusing add levels.
constexpr int lowered_nesting = 128;
/// Of a size expression: the terms of one product, and the factors of one term.
constexpr int64_t size_terms = 1 << 14;
constexpr int64_t size_factors = 256;
constexpr int64_t npy_header_bytes = 1 << 20;
/// The bytes that a byte of an npz may become. Deflate cannot reach more than 1,032.
constexpr int64_t npz_expansion = 1100;
/// The dense elements that one sparse initializer may stand for.
constexpr int64_t sparse_elements = int64_t{1} << 30;

}  // namespace turnout::limits
