// What the fuzzer has found, and a little seeded fuzzing of our own samples.
#include "tests/fuzz/readers.h"

#include <random>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

namespace fs = std::filesystem;

class Readers : public testing::TestWithParam<std::size_t> {
 protected:
  static const Reader& reader() { return all_readers()[GetParam()]; }

  /// Those in a folder of tests/fuzz whose extension is the reader's name.
  static std::map<std::string, std::string> files(std::string_view folder) {
    std::map<std::string, std::string> found;
    for (const auto& entry : fs::directory_iterator(fs::path(TURNOUT_TESTS) / "fuzz" / folder)) {
      const fs::path& path = entry.path();
      if (path.extension() == fmt::format(".{}", reader().name))
        found[path.filename()] = Bytes::map_file(path).text();
    }
    return found;
  }
};

std::string changed(std::string content, std::mt19937& random) {
  const std::size_t place = random() % content.size();
  switch (random() % 5) {
    case 0: return content.substr(0, place);
    case 1: return content.erase(place, 1 + (random() % 8));
    case 2: return content.insert(place, content.substr(random() % content.size(), 8));
    case 3: return content.replace(place, 4, "\xff\xff\xff\x7f");
    default: content[place] = static_cast<char>(content[place] ^ (1 << (random() % 8)));
  }
  return content;
}

TEST_P(Readers, TakeOrRefuseWhatTheyOnceFailedOn) {
  for (const auto& [name, content] : files("refused"))
    EXPECT_FALSE(reader().accepts(content)) << name;
  for (const auto& [name, content] : files("taken")) EXPECT_TRUE(reader().accepts(content)) << name;
}

TEST_P(Readers, TakeOrRefuseEachSmallChange) {
  const std::string sample = files("taken").at(fmt::format("sample.{}", reader().name));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  int refused = 0;
  for (int round = 0; round < 300; ++round)
    refused += reader().accepts(changed(sample, random)) ? 0 : 1;
  EXPECT_GT(refused, 30);
}

INSTANTIATE_TEST_SUITE_P(, Readers, testing::Range<std::size_t>(0, all_readers().size()),
                         [](const auto& test) {
                           return std::string(all_readers()[test.param].name);
                         });

}  // namespace
}  // namespace turnout::test
