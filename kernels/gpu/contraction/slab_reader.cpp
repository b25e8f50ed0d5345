#include "kernels/gpu/contraction/slab_reader.h"

#include <algorithm>

#include "ir/views.h"
#include "kernels/gpu/contraction/block_panels.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

constexpr int lanes = SlabLayout::lanes;

bool runs_along(const Contraction& c, int operand, const Size& variable) {
  return c.epilogue.is_contiguous(operand == 0 ? c.left_address : c.right_address,
                                  name_of(variable));
}

}  // namespace

bool SlabReader::is_along_depth(const Contraction& c, int operand) {
  return is_quantized(operand == 0 ? c.left_dtype : c.right_dtype) ||
         runs_along(c, operand, c.step) || !runs_along(c, operand, operand == 0 ? c.row : c.column);
}

bool SlabReader::is_in_vectors(const Contraction& c, int operand) {
  const auto [fastest, extent] = is_along_depth(c, operand) ? std::pair(c.step, c.depth)
                                 : operand == 0             ? std::pair(c.row, c.rows)
                                                            : std::pair(c.column, c.columns);
  const std::string name = name_of(fastest);
  const Size& address = operand == 0 ? c.left_address : c.right_address;
  return runs_along(c, operand, fastest) && extent.divisible_by(lanes) &&
         address.substitute(name, 0).divisible_by(lanes) &&
         (operand != 0 || std::ranges::none_of(c.left_guards, [&](const Size& guard) {
            return guard.depends_on(name);
          }));
}

SlabReader::SlabReader(GpuBuilder& builder, const Contraction& c, int operand,
                       const MatrixTile& tile, bool swizzled)
    : builder_(builder),
      c_(c),
      buffer_(operand == 0 ? c.left_buffer : c.right_buffer),
      stored_(operand == 0 ? c.left_dtype : c.right_dtype),
      threads_(tile.readers()),
      group_size_(tile.threads),
      place_(operand == 0 ? c.row : c.column),
      extent_(operand == 0 ? c.rows : c.columns),
      slabs_(tile.slabs(c)),
      slab_(index_variable("slab", slabs_)),
      step_(index_variable("in_slab", tile.depth)),
      address_(operand == 0 ? c.left_address : c.right_address),
      guards_(operand == 0 ? c.left_guards : Shape{}),
      layout_{operand == 0 ? tile.rows : tile.columns, tile.depth, is_along_depth(c, operand),
              swizzled},
      in_vectors_(is_in_vectors(c, operand)) {
  // In terms of the slab, most of an address is the same on every pass, or for every thread.
  const Size along = slab_ * tile.depth + step_;
  Shape index = unravel(along, Shape{c.taps, c.depth});
  if (c.depth.divisible_by(tile.depth)) {
    index = unravel(slab_, Shape{c.taps, floor_divide(c.depth, tile.depth)});
    index[1] = index[1] * tile.depth + step_;
  }
  const auto in_slabs = [&](const Symbol& symbol) {
    if (symbol.name == name_of(c.tap)) return index[0];
    return symbol.name == name_of(c.step) ? index[1] : Size(symbol);
  };
  address_ = address_.substitute(in_slabs);
  for (Size& guard : guards_) guard = guard.substitute(in_slabs);
  if (const Size total = c.taps * c.depth; !total.divisible_by(tile.depth))
    guards_.push_back(total - 1 - along);
}

void SlabReader::aim(const Register& batch, const Register& first) {
  batch_ = batch;
  first_ = first;
}

/// `count` elements from there on must exist.
Point SlabReader::point_at(const Register& slab, const Register& place, const Register& step,
                           int count) const {
  const Register inside = count == 0 || extent_.divisible_by(layout_.extent)
                              ? place
                              : minimum(place, builder_.size(extent_ - count));
  return c_.point(batch_, inside, inside).with(name_of(slab_), slab).with(name_of(step_), step);
}

std::vector<std::pair<Register, Point>> SlabReader::vectors_of(const Register& slab,
                                                               bool stays_inside) {
  const int one = stays_inside ? 1 : 0;
  const int lines_at_once = threads_ / layout_.width();
  const Register thread = threads_ == group_size_
                              ? builder_.thread()
                              : builder_.thread() & builder_.index(threads_ - 1);
  const Variables own =
      Point{}.at({{"line", lines_at_once}, {"vector", layout_.width()}}, thread).variables;
  const Register& line = own.at("line");
  const Register& vector = own.at("vector");
  const Register position =
      line * layout_.pitch() + (layout_.swizzled ? vector ^ (line & like(line, 7)) : vector);
  std::vector<std::pair<Register, Point>> vectors;
  for (int first = 0; first < layout_.lines(); first += lines_at_once) {
    const int block = first / layout_.depth * layout_.width() * lanes;
    const int first_of_pairs = (first / 32 * 32) + (first % 32 / 4);
    const Register place =
        joins_pairs_
            ? first_ + ((line & like(line, 6)) * 4 + (line >> 3) * 2 + (line & like(line, 1))) +
                  first_of_pairs
            : first_ + line + first;
    vectors.emplace_back(position + (first * layout_.pitch()),
                         layout_.along_depth ? point_at(slab, place, vector * lanes, one)
                                             : point_at(slab, first_ + vector * lanes + block,
                                                        line + (first % layout_.depth),
                                                        one * (in_vectors_ ? lanes : 1)));
  }
  return vectors;
}

Pointer SlabReader::pointer_to(const Register& address) const {
  return {builder_.offset(builder_.buffer(buffer_, DType::u16), address).address, DType::u32};
}

Register SlabReader::read_elements(const Point& point) {
  const auto half = [&](int lane) {
    const Register& place = point.variables.at(name_of(place_));
    const Register& step = point.variables.at(name_of(step_));
    const Point moved = layout_.along_depth
                            ? point.with(name_of(step_), step + lane)
                            : point_at(point.variables.at(name_of(slab_)), place + lane, step, 1);
    return convert(
        Evaluator(builder_, c_.epilogue, moved).load(buffer_, DType::u16, address_, guards_),
        DType::u32);
  };
  Registers words;
  for (int lane = 0; lane < lanes; lane += 2) {
    const Register low = half(lane);
    words.push_back(low | (half(lane + 1) << 16));
  }
  return assemble(words);
}

std::function<Register()> SlabReader::rounded(const Register& words) {
  return [this, words] {
    if (stored_ == c_.left_dtype) return words;
    Registers pairs;
    for (int i = 0; i < words.lanes(); ++i) {
      const auto half = [&](int shift) {
        const Register bits = convert(extract(words, i) >> shift, DType::u16);
        return from_storage(bitcast(bits, storage_type(stored_)), stored_);
      };
      const Register low = half(0);
      pairs.push_back(builder_.pack_halves(low, half(16), c_.left_dtype));
    }
    return assemble(pairs);
  };
}

/// A thread takes neighbouring vectors of one column, which share their scales.
std::vector<SlabReader::Fetched> SlabReader::fetch_blocks(const Register& slab) {
  const int own = layout_.extent * layout_.depth / threads_;
  const int count = own % 32 == 0 ? 32 : 16;
  const int vectors = count / lanes;
  const std::vector<Axis> axes = {{"piece", layout_.depth / count}, {"line", layout_.extent}};
  std::vector<Fetched> fetched;
  for (int pass = 0; pass < own / count; ++pass) {
    const Variables at = Point{}.at(axes, builder_.thread() + (pass * threads_)).variables;
    const Register& line = at.at("line");
    Register step = slab * layout_.depth + at.at("piece") * count;
    std::optional<Register> valid;
    if (!c_.depth.divisible_by(layout_.depth)) {
      valid = step < builder_.size(c_.depth);
      step = minimum(step, builder_.size(c_.depth - count));
    }
    const ColumnPiece piece(builder_, c_, minimum(first_ + line, builder_.size(extent_ - 1)), step,
                            count);
    for (int i = 0; i < vectors; ++i) {
      const Register vector = at.at("piece") * vectors + i;
      const auto decode = [this, piece, i] {
        Registers pairs;
        for (const int quad : {2 * i, (2 * i) + 1}) {
          const Registers values = piece.quad(quad).scaled();
          for (const int j : {0, 2})
            pairs.push_back(builder_.pack_halves(values[j], values[j + 1], c_.left_dtype));
        }
        return assemble(pairs);
      };
      fetched.push_back(
          {line * layout_.pitch() + (layout_.swizzled ? vector ^ (line & like(line, 7)) : vector),
           decode, valid});
    }
  }
  return fetched;
}

std::vector<SlabReader::Fetched> SlabReader::fetch(const Register& slab) {
  if (is_quantized(stored_)) return fetch_blocks(slab);
  std::vector<Fetched> fetched;
  for (const auto& [position, point] : vectors_of(slab, true)) {
    if (!in_vectors_) {
      fetched.push_back({position, rounded(read_elements(point))});
      continue;
    }
    const std::optional<Register> valid = Evaluator(builder_, c_.epilogue, point).holds(guards_);
    Register address = builder_.size(address_, point.variables);
    if (valid) address = select(*valid, address, like(address, 0));
    fetched.push_back({position, rounded(builder_.load(pointer_to(address), 4)), valid});
  }
  return fetched;
}

// Were all groups to copy the last line again and again, they would queue for it in the cache. So
// the lines beyond the edge are left as they are, unless their products may be checked as indices.
void SlabReader::start_copies(const Register& slab, const SharedArray& array,
                              const Register& start) {
  const bool skips = !extent_.divisible_by(layout_.extent) && c_.epilogue.positions.empty();
  // The windows of a narrow image overlap within a tile, and few weights serve tile after tile.
  const bool is_read_again =
      place_ == c_.row ? c_.taps != 1 && provably_at_most(c_.depth, 32)
                       : provably_at_most(c_.batches * extent_ * c_.taps * c_.depth, 8192);
  for (const auto& [position, point] : vectors_of(slab, !skips)) {
    const auto copy = [&] {
      const std::optional<Register> valid = Evaluator(builder_, c_.epilogue, point).holds(guards_);
      builder_.start_copy(array, start + position,
                          pointer_to(builder_.size(address_, point.variables)), valid,
                          is_read_again);
    };
    skips ? builder_.if_then(point.variables.at(name_of(place_)) < builder_.size(extent_), copy)
          : copy();
  }
}

void SlabReader::prefetch(const Register& first_slab, int count) {
  if (is_quantized(stored_)) {
    return prefetch_panels(builder_, c_, first_, layout_.extent / gpu_panel,
                           first_slab * layout_.depth, int64_t{count} * layout_.depth, threads_);
  }
  if (!in_vectors_ || !guards_.empty()) return;
  // One hint covers 128 bytes.
  constexpr int run = 64;
  const int places = layout_.along_depth ? layout_.extent : layout_.extent / run;
  const int steps = layout_.along_depth ? std::max(layout_.depth / run, 1) : layout_.depth;
  const std::vector<Axis> axes = {{"slab", count}, {"place", places}, {"step", steps}};
  const int hints = count * places * steps;
  for (int first = 0; first < hints; first += group_size_) {
    const Variables at =
        Point{}.at(axes, minimum(builder_.thread() + first, builder_.index(hints - 1))).variables;
    const Point point = point_at(minimum(first_slab + at.at("slab"), builder_.size(slabs_ - 1)),
                                 first_ + at.at("place") * (layout_.along_depth ? 1 : run),
                                 at.at("step") * (layout_.along_depth ? run : 1), 1);
    builder_.prefetch(pointer_to(builder_.size(address_, point.variables)));
  }
}

}  // namespace turnout::kernels
