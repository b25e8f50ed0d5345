// Protocol Buffers' wire format, read in place. Google's parser would copy the weights, and stops
// at 2 GB.
#pragma once

#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace turnout::onnx {

[[noreturn]] inline void malformed(std::string_view cause) {
  fail(ErrorCode::invalid_file, "not a valid ONNX model: {}", cause);
}

/// Walks the fields of a message, and checks the wire type of each that is read.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next() {
    if (rest_.empty()) return false;
    const uint64_t key = varint();
    if (key >> 3 == 0 || key >> 32 != 0) damaged();
    number_ = static_cast<uint32_t>(key >> 3);
    wire_ = static_cast<Wire>(key & 7);
    if (wire_ > Wire::delimited && wire_ != Wire::fixed32) damaged();
    return true;
  }

  uint32_t number() const { return number_; }

  void skip() {
    switch (wire_) {
      case Wire::varint: varint(); break;
      case Wire::fixed64: take(8); break;
      case Wire::delimited: take(varint()); break;
      case Wire::fixed32: take(4); break;
    }
  }

  int64_t integer() {
    expect(Wire::varint);
    return static_cast<int64_t>(varint());
  }

  float real() {
    expect(Wire::fixed32);
    float value = 0;
    std::memcpy(&value, take(sizeof value).begin(), sizeof value);
    return value;
  }

  std::string_view bytes() {
    expect(Wire::delimited);
    return take(varint());
  }

  void append_integers(std::vector<int64_t>& list) {
    if (wire_ != Wire::delimited) return list.push_back(integer());
    for (Fields packed(bytes()); !packed.rest_.empty();)
      list.push_back(static_cast<int64_t>(packed.varint()));
  }

  /// The bytes of one fixed-width number, or of a packed list of them.
  std::string_view fixed(std::size_t width) {
    if (wire_ == Wire::delimited) {
      const std::string_view list = bytes();
      if (list.size() % width != 0) malformed("a list of numbers ends within a number");
      return list;
    }
    expect(width == sizeof(float) ? Wire::fixed32 : Wire::fixed64);
    return take(width);
  }

 private:
  enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

  [[noreturn]] static void damaged() { malformed("the file is damaged or of another format"); }

  void expect(Wire wire) const {
    if (wire_ != wire) malformed("a field has the wrong encoding");
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) malformed("the file is truncated or of another format");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = static_cast<std::uint8_t>(take(1).front());
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    damaged();
  }

  std::string_view rest_;
  uint32_t number_ = 0;
  Wire wire_ = Wire::varint;
};

/// The last field of `message` that has this number and holds a string or a message.
inline std::optional<std::string_view> find_bytes(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields field(message); field.next();) {
    if (field.number() == number) {
      found = field.bytes();
    } else {
      field.skip();
    }
  }
  return found;
}

}  // namespace turnout::onnx
