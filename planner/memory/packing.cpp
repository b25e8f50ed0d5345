#include "planner/memory/packing.h"

#include <cstring>

#include "backends/abi.h"
#include "base/cancellation.h"
#include "base/error.h"
#include "base/page_claim.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "ir/constants.h"
#include "ir/views.h"
#include "kernels/blocks.h"

namespace turnout {
namespace {

void copy_in_pieces(Array source, const Bytes& destination) {
  constexpr std::size_t piece_bytes = 2 << 20;
  std::vector<Bytes> pieces;
  for (std::size_t done = 0; done < destination.size(); done += piece_bytes)
    pieces.push_back(source.bytes().slice(done, std::min(piece_bytes, destination.size() - done)));
  source = {};
  std::byte* next = destination.data();
  for (Bytes& piece : pieces) {
    next = std::copy_n(piece.data(), piece.size(), next);
    std::exchange(piece, {}).evict();
  }
}

void pack_panels(const Array& source, Extents extents, Extents strides, int64_t offset,
                 int64_t panel, std::byte* destination) {
  const int64_t width = byte_width(source.dtype());
  const int64_t whole = extents.back() / panel;
  const int64_t rest = extents.back() % panel;
  extents.back() = panel;
  const int64_t rows = element_count(extents) / panel;
  extents.insert(extents.begin(), whole);
  strides.insert(strides.begin(), panel * strides.back());
  copy_strided(destination, source, extents, strides, offset);
  if (rest == 0) return;

  extents.front() = 1;
  extents.back() = rest;
  const Array last(source.dtype(), extents);
  copy_strided(last.bytes().data(), source, extents, strides, offset + (whole * strides.front()));
  destination += whole * rows * panel * width;
  std::memset(destination, 0, rows * panel * width);
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(destination + (row * panel * width), last.bytes().data() + (row * rest * width),
                rest * width);
  }
}

/// Each word of a block, and its lone bytes, lies beside the same of the panel's other columns.
/// `visit` gets its offset in the column, its offset among the panels, and its size.
template <typename Visit>
void for_each_word(DType dtype, int64_t column, int64_t column_bytes, int64_t panel,
                   const Visit& visit) {
  const kernels::BlockFormat& format = kernels::block_format(dtype);
  const int block_bytes = info(dtype).bytes;
  for (int64_t done = 0, width = 0; done < column_bytes; done += width) {
    width = done % block_bytes == format.lone ? format.lone_bytes() : 4;
    visit(done, (((column / panel * column_bytes) + done) * panel) + (column % panel * width),
          width);
  }
}

int64_t bytes_of(DType dtype, int64_t elements) {
  return elements / info(dtype).block_elements * info(dtype).bytes;
}

void pack_blocks(const Array& source, const Extents& extents, int64_t stride, int64_t offset,
                 int64_t panel, const Bytes& destination) {
  const int64_t column_bytes = bytes_of(source.dtype(), extents[0]);
  if (extents[1] % panel != 0)
    std::memset(destination.data() + destination.size() - (panel * column_bytes), 0,
                panel * column_bytes);
  for (int64_t column = 0; column < extents[1]; ++column) {
    const std::byte* from =
        source.bytes().data() + bytes_of(source.dtype(), offset + (column * stride));
    for_each_word(source.dtype(), column, column_bytes, panel,
                  [&](int64_t within, int64_t packed, int64_t width) {
                    std::memcpy(destination.data() + packed, from + within, width);
                  });
  }
}

Array unpack_blocks(const Bytes& packed, DType dtype, const Extents& extents, int64_t panel) {
  if (extents.size() != 2) fail(ErrorCode::invalid_file, "a weight has no such panels");
  const Array whole_panels(dtype, {round_up(extents[0], panel).value(), extents[1]}, packed);
  Array rows(dtype, extents);
  const int64_t column_bytes = bytes_of(dtype, extents[1]);
  for (int64_t column = 0; column < extents[0]; ++column) {
    for_each_word(dtype, column, column_bytes, panel,
                  [&](int64_t within, int64_t place, int64_t width) {
                    std::memcpy(rows.bytes().data() + (column * column_bytes) + within,
                                whole_panels.bytes().data() + place, width);
                  });
  }
  return rows;
}

/// Lays the rows that belong together side by side.
template <typename Element>
void interleave(const Bytes& packed, kernels::Panels panels) {
  const auto [width, together] = panels;
  std::vector<Element> rows(together * width);
  const std::size_t bytes = rows.size() * sizeof(Element);
  for (std::size_t done = 0; done + bytes <= packed.size(); done += bytes) {
    std::memcpy(rows.data(), packed.data() + done, bytes);
    auto* next = reinterpret_cast<Element*>(packed.data() + done);
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t row = 0; row < together; ++row) *next++ = rows[(row * width) + column];
    }
  }
}

void pack(Packing packing, const Bytes& destination) {
  auto& [source, extents, strides, offset, panels, is_dense] = packing;
  const int64_t panel = panels.width;
  if (panel == 0 && is_dense) return copy_in_pieces(std::move(source), destination);
  if (panel == 0) {
    copy_strided(destination.data(), source, extents, strides, offset);
  } else if (is_quantized(source.dtype())) {
    pack_blocks(source, extents, strides[1], offset, panel, destination);
  } else {
    pack_panels(source, extents, strides, offset, panel, destination.data());
    if (panels.together > 1)
      (byte_width(source.dtype()) == 1 ? interleave<uint8_t> : interleave<uint16_t>)(destination,
                                                                                     panels);
  }
  source.bytes().evict();
}

}  // namespace

Array unpack_constant(const Bytes& packed, DType dtype, const Extents& extents,
                      kernels::Panels panels) {
  const auto [panel, together] = panels;
  if (panel == 0) return {dtype, extents, packed};
  if (panel < 0 || extents.empty()) fail(ErrorCode::invalid_file, "a weight has no such panels");
  if (is_quantized(dtype)) return unpack_blocks(packed, dtype, extents, panel);
  const int64_t columns = extents.back();
  const int64_t rows = element_count(Extents(extents.begin(), extents.end() - 1));
  const Array source(dtype, {ceil_divide(columns, panel).value(), rows, panel}, packed);
  Array dense(dtype, extents);
  const int64_t width = byte_width(dtype);
  if (together < 1 || rows % together != 0)
    fail(ErrorCode::invalid_file, "a weight has no such panels");
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t start = ((column / panel * rows) + (row / together * together)) * panel;
      const int64_t position = start + (column % panel * together) + (row % together);
      std::memcpy(dense.bytes().data() + (((row * columns) + column) * width),
                  source.bytes().data() + (position * width), width);
    }
  }
  return dense;
}

Size packed_bytes(TensorType type, int64_t panel) {
  if (panel != 0) type.shape.back() = round_up(type.shape.back(), panel);
  return type.bytes();
}

Packing::Packing(const Graph& graph, Value value, kernels::Panels panels) : panels(panels) {
  const Shape& shape = graph.type(value).shape;
  const std::optional<StridedView> view = strided_view(graph, value);
  source = view ? graph.node(view->base).as<op::Constant>().value : constant_array(graph, value);
  extents = evaluate(shape);
  strides = evaluate(view ? view->strides : dense_strides(shape));
  if (!view) return;
  offset = view->offset.value();
  is_dense = view->is_dense(shape);
}

std::vector<Bytes> pack_constants(std::vector<Packing> packings) {
  std::vector<int64_t> offsets = {0};
  std::vector<int64_t> sizes;
  for (const Packing& each : packings) {
    sizes.push_back(
        packed_bytes({each.source.dtype(), to_shape(each.extents)}, each.panels.width).value());
    offsets.push_back((offsets.back() + round_up(sizes.back(), abi::buffer_alignment)).value());
  }
  const Bytes block = PageClaim::allocate(offsets.back());
  std::vector<Bytes> packed(sizes.size());
  Progress progress("packing weights", std::ssize(sizes));
  parallel_for(sizes.size(), [&](std::size_t i) {
    stop_if_cancelled();
    packed[i] = block.slice(offsets[i], sizes[i]);
    pack(std::move(packings[i]), packed[i]);
    progress.advance();
  });
  return packed;
}

}  // namespace turnout
