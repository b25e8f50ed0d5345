#include "kernels/gpu/runs.h"

#include "kernels/blocks.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

constexpr int vector_lanes = GpuBuilder::vector_lanes;

/// `length` elements that exist or not together. One that does not exist is moved to where one
/// does.
struct Piece {
  Piece(GpuBuilder& builder, const Run& run, const Point& first, int offset, int length)
      : point(first) {
    const std::string name = name_of(run.variable);
    Register start = first.variables.at(name) + offset;
    if (run.may_overrun) {
      exists = start < builder.size(run.extent);
      start = minimum(start, builder.size(run.extent - length));
    }
    point = point.with(name, start);
  }

  Register or_zero(const Register& value) const {
    return exists ? select(*exists, value, like(value, 0)) : value;
  }

  Point point;
  std::optional<Register> exists;
};

bool lies_together(const Run& run, int length) {
  const Term* load = run.element.plain_load();
  const std::string name = name_of(run.variable);
  if (!run.extent.divisible_by(length)) return false;
  if (load && !load->size.depends_on(name)) return false;
  return run.element.formula.is_regular(name, length);
}

Register load_words(GpuBuilder& builder, const Term& load, const Piece& piece) {
  const Pointer start = builder.offset(builder.buffer(load.slot, DType::u16),
                                       builder.size(load.size, piece.point.variables));
  return piece.or_zero(builder.load({start.address, DType::u32}, vector_lanes));
}

Registers unpack(const Register& words, DType dtype) {
  Registers values;
  for (int i = 0; i < 2 * vector_lanes; ++i) {
    const Register word = extract(words, i / 2);
    if (dtype == DType::bf16) {
      values.push_back(
          bitcast(i % 2 == 0 ? word << 16 : word & like(word, 0xffff0000), DType::f32));
    } else {
      values.push_back(
          from_storage(bitcast(convert(i % 2 == 0 ? word : word >> 16, DType::u16), dtype), dtype));
    }
  }
  return values;
}

}  // namespace

Registers Run::load(GpuBuilder& builder, const Point& first) const {
  const Term* plain = element.plain_load();
  Registers values;
  if (plain && is_quantized(plain->dtype) && lies_together(*this, count)) {
    const Piece piece(builder, *this, first, 0, count);
    for (const Register& value : load_elements(
             plain->slot, plain->dtype, builder.size(plain->size, piece.point.variables), count))
      values.push_back(piece.or_zero(value));
    return values;
  }
  const bool in_words = plain && is_half(plain->dtype) && count >= 8 && lies_together(*this, 8);
  const int length = in_words ? 8 : (lies_together(*this, vector_lanes) ? vector_lanes : 1);
  for (int offset = 0; offset < count; offset += length) {
    Piece piece(builder, *this, first, offset, length);
    if (in_words) {
      std::ranges::copy(unpack(load_words(builder, *plain, piece), plain->dtype),
                        std::back_inserter(values));
      continue;
    }
    piece.point.lane = name_of(variable);
    piece.point.lanes = length;
    const Register vector = piece.or_zero(value_at(builder, element, piece.point));
    for (int lane = 0; lane < length; ++lane) values.push_back(extract(vector, lane));
  }
  return values;
}

void Run::prefetch(GpuBuilder& builder, const Point& first) const {
  const Term* plain = element.plain_load();
  if (!plain || !lies_together(*this, count)) return;
  const DTypeInfo& type = info(plain->dtype);
  const Register position =
      builder.size(plain->size, Piece(builder, *this, first, 0, count).point.variables);
  const Register block =
      convert(divide_natural(position, like(position, type.block_elements)), DType::i64);
  builder.prefetch(builder.offset(builder.buffer(plain->slot, DType::u8), block * type.bytes));
}

bool Run::is_stored_as(DType dtype) const {
  const Term* plain = element.plain_load();
  return plain && plain->dtype == dtype && !may_overrun && lies_together(*this, count);
}

Pointer Run::address(GpuBuilder& builder, const Point& first) const {
  const Term& plain = *element.plain_load();
  return builder.offset(builder.buffer(plain.slot, storage_type(plain.dtype)),
                        builder.size(plain.size, first.variables));
}

Register Run::load_halves(GpuBuilder& builder, const Point& first, DType dtype) const {
  if (const Term* plain = element.plain_load();
      plain && plain->dtype == dtype && lies_together(*this, count))
    return load_words(builder, *plain, Piece(builder, *this, first, 0, count));
  const Registers values = load(builder, first);
  Registers words;
  for (int i = 0; i < count; i += 2)
    words.push_back(builder.pack_halves(values[i], values[i + 1], dtype));
  return assemble(words);
}

}  // namespace turnout::kernels
