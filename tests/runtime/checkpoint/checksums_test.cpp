#include "runtime/checkpoint/checksums.h"

#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

using FilePartsTest = ScratchTest;

constexpr std::string_view kDigits = "123456789";
constexpr uint32_t kCheckValue = 0xCBF43926;  // The published one of CRC-32.

FileParts parts_of(std::initializer_list<std::pair<size_t, size_t>> ranges) {
  FileParts all;
  for (const auto& [first, size] : ranges) {
    FileParts one;
    one.add(first, std::as_bytes(std::span(kDigits.substr(first, size))));
    all.add_encoded(one.encoded());
  }
  return all;
}

TEST_F(FilePartsTest, GiveTheChecksumOfTheWholeInAnyOrder) {
  EXPECT_EQ(parts_of({{7, 2}, {0, 3}, {3, 0}, {3, 4}}).crc_of_all(9), kCheckValue);
  const File file(put("digits", kDigits), File::Mode::kRead);
  for (const int count : {1, 4, 20}) {
    FileParts parts;
    for (int index = count - 1; index >= 0; --index) parts.add_share(file, index, count);
    EXPECT_EQ(parts.crc_of_all(9), kCheckValue);
  }
}

TEST_F(FilePartsTest, FindAGapOrAnOverlap) {
  for (const FileParts& parts : {parts_of({{0, 3}, {4, 5}}), parts_of({{0, 5}, {4, 5}}),
                                 parts_of({{0, 8}}), parts_of({{0, 9}, {4, 2}})}) {
    EXPECT_THAT([&] { parts.crc_of_all(9); }, throws_with<Error>("a gap or an overlap"));
  }
}

}  // namespace
}  // namespace pipefit
