// What a call into a vendor's library takes besides its buffers. In a plan the sizes are
// expressions, and in a command they are numbers. Each `describe` lists the fields by name.
#pragma once

#include <array>
#include <memory>
#include <variant>

#include "backends/backend.h"
#include "base/dtype.h"
#include "base/shape.h"

namespace turnout {

#define TURNOUT_FIELD(name) field(#name, self.name)
// clang-format off

/// Row-major C = A B. Buffers: A, B, C.
struct ProductArguments {
  static constexpr const char* name = "product";

  DType operands = DType::f32;
  DType result = DType::f32;  // the same, or f32 for a half type
  Size batches, rows, columns, depth;
  bool left_transposed = false, right_transposed = false;  // as they are stored
  bool shares_right = false;  // among all batches
  bool tf32 = false;
  int algorithm = 0;  // its rank among those that the library suggests

  bool operator==(const ProductArguments&) const = default;
  static void describe(auto& self, const auto& field) {
    TURNOUT_FIELD(operands); TURNOUT_FIELD(result); TURNOUT_FIELD(batches); TURNOUT_FIELD(rows);
    TURNOUT_FIELD(columns); TURNOUT_FIELD(depth); TURNOUT_FIELD(left_transposed);
    TURNOUT_FIELD(right_transposed); TURNOUT_FIELD(shares_right); TURNOUT_FIELD(tf32);
    TURNOUT_FIELD(algorithm);
  }
};

/// A channels-last 2D convolution in f32. Buffers: input, weights, output.
struct ConvolutionArguments {
  static constexpr const char* name = "convolution";

  Size samples, input_channels, output_channels;
  Shape input, output, window, padding, strides, dilations;  // each a height and a width
  int algorithm = 0;

  bool operator==(const ConvolutionArguments&) const = default;
  static void describe(auto& self, const auto& field) {
    TURNOUT_FIELD(samples); TURNOUT_FIELD(input_channels); TURNOUT_FIELD(output_channels);
    TURNOUT_FIELD(input); TURNOUT_FIELD(output); TURNOUT_FIELD(window); TURNOUT_FIELD(padding);
    TURNOUT_FIELD(strides); TURNOUT_FIELD(dilations); TURNOUT_FIELD(algorithm);
  }
};

/// Attention in a half type. Buffers: queries, keys, values, output.
struct AttentionArguments {
  static constexpr const char* name = "attention";

  /// The axes are [samples, heads, length, width], with the last two exchanged for the keys.
  struct Layout {
    Shape sizes, strides;

    bool operator==(const Layout&) const = default;
    static void describe(auto& self, const auto& field) {
      TURNOUT_FIELD(sizes); TURNOUT_FIELD(strides);
    }
  };

  DType dtype = DType::f16;
  bool is_causal = false;
  float scale = 1;
  Layout queries, keys, values, output;

  bool operator==(const AttentionArguments&) const = default;
  static void describe(auto& self, const auto& field) {
    TURNOUT_FIELD(dtype); TURNOUT_FIELD(is_causal); TURNOUT_FIELD(scale); TURNOUT_FIELD(queries);
    TURNOUT_FIELD(keys); TURNOUT_FIELD(values); TURNOUT_FIELD(output);
  }
};

/// An unscaled FFT of each row, or of each array of rows. Buffers: input, output. The inverse of a
/// real one overwrites its input.
struct FourierArguments {
  static constexpr const char* name = "fourier";

  DType dtype = DType::complex64;
  Size rows, length;  // how many transforms there are, and the signal's last size
  bool inverse = false;
  bool real = false;
  Shape outer;  // the sizes of the other axes that are transformed

  bool operator==(const FourierArguments&) const = default;
  static void describe(auto& self, const auto& field) {
    TURNOUT_FIELD(dtype); TURNOUT_FIELD(rows); TURNOUT_FIELD(length); TURNOUT_FIELD(inverse);
    TURNOUT_FIELD(real); TURNOUT_FIELD(outer);
  }
};

/// A routine of LAPACK or cuSOLVER. Buffers: the operands and then the results of the operation
/// that ir/matrices.h describes, along with these options.
struct MatrixArguments {
  static constexpr const char* name = "matrix";

  enum class Routine : std::uint8_t { cholesky, lu, qr, eigh, eig, svd, triangular_solve };
  static constexpr auto routine_names = std::to_array<std::string_view>(
      {"cholesky", "lu", "qr", "eigh", "eig", "svd", "triangular_solve"});

  Routine routine = Routine::cholesky;
  DType dtype = DType::f32;
  Size batches;
  Size rows, columns;  // of the matrix, or of the right side of a triangular system
  int vectors = 0;
  bool upper = false, unit = false, transposed = false, pivoted = false;

  bool operator==(const MatrixArguments&) const = default;
  static void describe(auto& self, const auto& field) {
    TURNOUT_FIELD(routine); TURNOUT_FIELD(dtype); TURNOUT_FIELD(batches); TURNOUT_FIELD(rows);
    TURNOUT_FIELD(columns); TURNOUT_FIELD(vectors); TURNOUT_FIELD(upper); TURNOUT_FIELD(unit);
    TURNOUT_FIELD(transposed); TURNOUT_FIELD(pivoted);
  }
};

/// A call into MPI or NCCL, which ir/collectives.h describes. Buffers: input, output.
struct CollectiveArguments {
  static constexpr const char* name = "collective";

  enum class Kind : std::uint8_t { all_reduce, all_gather, reduce_scatter, all_to_all, broadcast };
  static constexpr auto kind_names = std::to_array<std::string_view>(
      {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"});

  Kind kind = Kind::all_reduce;
  DType dtype = DType::f32;
  Size count;  // the elements that one rank gives to or gets from one other
  int ranks = 1, root = 0;
  int rank = -1;      // the only one that may run it, unless it is negative
  std::string label;  // with `{}` for each size of `shown`
  Shape shown;

  bool sums() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
  bool operator==(const CollectiveArguments&) const = default;
  static void describe(auto& self, const auto& field) {
    TURNOUT_FIELD(kind); TURNOUT_FIELD(dtype); TURNOUT_FIELD(count); TURNOUT_FIELD(ranks);
    TURNOUT_FIELD(root); TURNOUT_FIELD(rank); TURNOUT_FIELD(label); TURNOUT_FIELD(shown);
  }
};

// clang-format on
#undef TURNOUT_FIELD

struct LibraryArguments : std::variant<ProductArguments, ConvolutionArguments, AttentionArguments,
                                       FourierArguments, MatrixArguments, CollectiveArguments> {
  using Kinds = variant;
  using variant::variant;

  /// For `std::visit`.
  const Kinds& kinds() const { return *this; }
  Kinds& kinds() { return *this; }
};

/// Steps and commands are many, and are copied, so they hold their arguments this way.
inline std::shared_ptr<const LibraryArguments> share(LibraryArguments arguments) {
  return std::make_shared<const LibraryArguments>(std::move(arguments));
}

/// Null unless `call` is there, and is one.
inline const CollectiveArguments* as_collective(
    const std::shared_ptr<const LibraryArguments>& call) {
  return call ? std::get_if<CollectiveArguments>(&call->kinds()) : nullptr;
}

/// With a number for each size.
LibraryArguments evaluate(LibraryArguments arguments, const SymbolValues& symbols);

/// Why the library function of this name cannot be called so on `backend`; empty if it can.
std::string_view fault_of_call(std::string_view function, Backend backend,
                               const LibraryArguments& arguments, std::size_t buffers);

}  // namespace turnout
