#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace turnout::onnx {

using Wire = protozero::pbf_wire_type;

[[noreturn]] inline void malformed(std::string_view cause) {
  fail(ErrorCode::invalid_file, "not a valid ONNX model: {}", cause);
}

/// Walks the fields of a message. Unlike protozero, it checks the wire type of each that is read.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() { return reader_.next(); }
  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer() {
    expect(Wire::varint);
    return reader_.get_int64();
  }

  float real() {
    expect(Wire::fixed32);
    return reader_.get_float();
  }

  std::string_view bytes() {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  void append_integers(std::vector<int64_t>& list) {
    if (reader_.wire_type() != Wire::length_delimited) return list.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }

  /// The bytes of one fixed-width number, or of a packed list of them.
  std::string_view fixed(std::size_t width) {
    if (reader_.wire_type() == Wire::length_delimited) {
      const std::string_view list = bytes();
      if (list.size() % width != 0) malformed("a list of numbers ends within a number");
      return list;
    }
    expect(width == sizeof(float) ? Wire::fixed32 : Wire::fixed64);
    const char* start = reader_.data().data();
    skip();
    return {start, width};
  }

 private:
  void expect(Wire wire) const {
    if (reader_.wire_type() != wire) malformed("a field has the wrong encoding");
  }

  protozero::pbf_reader reader_;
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

/// Calls `parse`, and turns what protozero throws into an Error.
template <typename Parse>
auto parsing(Parse parse) {
  try {
    return parse();
  } catch (const protozero::end_of_buffer_exception&) {
    malformed("the file is truncated or of another format");
  } catch (const protozero::exception&) {
    malformed("the file is damaged or of another format");
  }
}

}  // namespace turnout::onnx
