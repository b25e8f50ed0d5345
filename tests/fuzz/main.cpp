// libFuzzer's entry points. `--reader=NAME` chooses the parser.
#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include "tests/fuzz/readers.h"

namespace {

const turnout::test::Reader* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's own
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const turnout::test::Reader& reader : turnout::test::all_readers()) {
      if (argument == fmt::format("--reader={}", reader.name)) chosen = &reader;
    }
  }
  if (chosen) return 0;
  fmt::print(stderr, "name a parser, as in --reader=onnx\n");
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  chosen->accepts({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
