#include <sys/stat.h>

#include "ir/random.h"
#include "runtime/data/open.h"
#include "tests/runtime/data/fields.h"
#include "tests/runtime/data/formats.h"
#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::HasSubstr;

class Text : public ScratchTest {};

std::unique_ptr<Dataset> open(const std::string& path, int64_t length, int64_t vocabulary = 256) {
  return open_dataset({path}, language_model(length, vocabulary));
}

auto opening(const std::string& path, int64_t length = 4, int64_t vocabulary = 256) {
  return [=] { open(path, length, vocabulary); };
}

// That field of all examples, end to end.
std::string joined(const Dataset& data, size_t field) {
  std::string text;
  for (int64_t example = 0; example < data.size(); ++example) {
    for (const int64_t token : read_field(data, {example}, field)) {
      EXPECT_TRUE(token >= 0 && token < 256) << token;
      text += static_cast<char>(token);
    }
  }
  return text;
}

std::string noise(size_t size) {
  std::string bytes;
  while (bytes.size() < size) bytes += static_cast<char>(fold_key(1, bytes.size()));
  return bytes;
}

TEST_F(Text, LabelsAreTheNextBytesAndTheLastExampleIsWhole) {
  const auto data = open(put("a.txt", "0123456789ab"), 4);
  EXPECT_EQ(joined(*data, kInputIds), "01234567");
  EXPECT_EQ(joined(*data, kLabels), "12345678");
  EXPECT_THAT([&] { read_field(*data, {2}, kLabels); }, throws_with<Error>("no example 2"));
  EXPECT_EQ(open(put("b.txt", "0123456789abc"), 4)->size(), 3);
}

TEST_F(Text, AnyEncodingPassesUnchanged) {
  const std::vector<std::string> texts = {
      "\xef\xbb\xbfété\r\n夏\r\n",             // UTF-8 with a mark and CRLF
      "caf\xe9 \x1b[1mcr\xe8me\x1a",           // Latin-1
      "\xff\xfeh\0i\0\r\0\n\0"s,               // UTF-16, little-endian
      "\xfe\xff\x4e\x00\x4e\x8c\x30\x02"s,     // UTF-16, big-endian, with no ASCII
      "\x34\x04\x30\x04 \0\x3d\x04\x35\x04"s,  // UTF-16 with no mark
      "\xff\xfe\0\0h\0\0\0i\0\0\0"s,           // UTF-32
      std::string(99, 'a') + '\0',
  };
  for (const std::string& text : texts) {
    EXPECT_EQ(joined(*open(put("mon été.txt", text), 1), kLabels), text.substr(1));
  }
}

TEST_F(Text, AFolderIsItsTextFilesInSortedOrder) {
  put("corpus/c.txt", "789");
  put("corpus/b/2.txt", "456");
  put("corpus/b/1.txt", "3");
  put("corpus/a.txt", "012");
  fs::create_symlink(put("elsewhere.txt", "abc"), folder / "corpus/d");

  put("corpus/.git/config", "hidden");
  put("corpus/b/.DS_Store", "hidden");
  put("corpus/b/empty", "");
  put("corpus/image.png", "\x89PNG\r\n");
  put("corpus/weights", noise(5000));
  fs::create_symlink("..", folder / "corpus/b/loop");
  fs::create_symlink("..", folder / "corpus/outside");
  fs::create_symlink("self", folder / "corpus/self");
  fs::create_symlink("nowhere", folder / "corpus/broken");
  ASSERT_EQ(mkfifo((folder / "corpus/pipe").c_str(), 0600), 0);

  const auto data = open(folder / "corpus", 6);
  EXPECT_EQ(joined(*data, kInputIds), "0123456789ab");
  EXPECT_EQ(joined(*data, kLabels), "123456789abc");
  EXPECT_THAT(data->summary(), testing::AllOf(HasSubstr("5 files"), HasSubstr("10 skipped")));
}

TEST_F(Text, AHiddenFolderIsReadWhenNamed) {
  put(".corpus/a.txt", "01234");
  EXPECT_EQ(open(folder / ".corpus", 4)->size(), 1);
}

TEST_F(Text, ManyFilesNeedFewDescriptors) {
  std::string all;
  for (int number = 1000; number < 1300; ++number) {
    put(std::to_string(number), std::to_string(number));
    all += std::to_string(number);
  }
  const Limit limit(RLIMIT_NOFILE, 64);
  EXPECT_EQ(joined(*open(folder, 11), kLabels), all.substr(1));
}

TEST_F(Text, ALargeFileIsNotLoaded) {
  const std::string path = put("large.txt", std::string(10000, 'a'));
  fs::resize_file(path, 5 * kGiB);  // Sparse.
  std::ofstream(path, std::ios::app) << "the end!!";
  const auto peak_bytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * kKiB;
  };
  const Bytes before = peak_bytes();
  const auto data = open(path, 8);
  for (int64_t i = 0; i < 20000; ++i) read_field(*data, {i * (data->size() / 20000)}, kLabels);
  EXPECT_EQ(read_field(*data, {data->size() - 1}, kInputIds)[0], 't');
  EXPECT_LT(peak_bytes() - before, 40 * kMiB);
}

TEST_F(Text, RefusesWhatHasNoText) {
  EXPECT_THAT(opening(folder), throws_with("folder", "is empty"));
  EXPECT_THAT(opening(folder / "gone.txt"), throws_with("gone.txt", "does not exist"));
  EXPECT_THAT(opening(""), throws_with("does not exist"));
  EXPECT_THAT(opening(put("empty.txt", "")), throws_with("empty.txt", "is empty"));
  EXPECT_THAT(opening(put("a.gz", gzipped("Some text"))), throws_with("gzip", "Unpack"));
  EXPECT_THAT(opening(put("a.pdf", "%PDF-1.7 and so on")), throws_with("PDF"));
  EXPECT_THAT(opening(put("a.bin", noise(9999))), throws_with("a.bin", "binary"));
  EXPECT_THAT(opening(put("zeros", std::string(99, '\0'))), throws_with("binary"));
  ASSERT_EQ(mkfifo((folder / "fifo").c_str(), 0600), 0);
  EXPECT_THAT(opening(folder / "fifo"), throws_with("pipe or device"));
  EXPECT_THAT(opening(folder), throws_with("has no text"));
}

TEST_F(Text, RefusesWhatItMayNotRead) {
  const std::string path = put("files/secret.txt", "0123456789");
  fs::permissions(path, fs::perms::none);
  fs::create_directories(folder / "folders/locked");
  fs::permissions(folder / "folders/locked", fs::perms::none);
  {
    const OrdinaryUser user;
    if (geteuid() == 0) GTEST_SKIP() << "permissions do not bind root";
    EXPECT_THAT(opening(path), throws_with("secret.txt", "Permission denied"));
    EXPECT_THAT(opening(folder / "files"), throws_with("secret.txt", "Permission denied"));
    EXPECT_THAT(opening(folder / "folders"), throws_with("locked", "Permission denied"));
  }
  fs::permissions(folder / "folders/locked", fs::perms::owner_all);
}

TEST_F(Text, TooShortATextGetsAdviceThatWorks) {
  const std::string path = put("a.txt", "01234567");
  EXPECT_THAT(opening(path, 8), throws_with("needs 9 bytes", "--dim sequence=7"));
  EXPECT_EQ(open(path, 7)->size(), 1);
}

TEST_F(Text, FindsAByteOutsideTheVocabularyWhenOpening) {
  put("a.txt", "plain");
  put("b.txt", std::string(2 * kMiB, 'a') + "\x80");
  EXPECT_THAT(opening(folder, 4, 128), throws_with("b.txt", "byte 128 at offset 2097152"));
  EXPECT_NO_THROW(open(folder, 4, 129));
}

TEST_F(Text, RefusesAModelThatDoesNotTakeText) {
  const std::string path = put("a.txt", "0123456789");
  std::vector<Schema> models(4, language_model(4));
  models[0].fields[kInputIds] = {"image", DType::kFloat32, {3, 8, 8}};
  models[1].fields[kLabels].shape = {};
  models[2].fields[kLabels].dtype = DType::kFloat32;
  models[3].fields.push_back({"mask", DType::kBool, {4}});
  for (const Schema& schema : models) {
    EXPECT_THAT([&] { open_dataset({path}, schema); }, throws_with("does not take text"));
  }
}

TEST_F(Text, AFileThatShrinksFailsTheRun) {
  const std::string path = put("a.txt", "0123456789");
  const auto data = open(path, 4);
  fs::resize_file(path, 6);
  const auto reading = [&] { read_field(*data, {0}, kLabels); };
  EXPECT_THAT(reading, throws_with<Error>("a.txt", "shrank from 10 to 6"));
}

}  // namespace
}  // namespace pipefit
