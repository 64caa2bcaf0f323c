#include <array>
#include <cstdio>

// clang-format off: it needs <cstdio>.
#include <jpeglib.h>
// clang-format on

#include "runtime/data/image/image.h"
#include "runtime/data/open.h"
#include "tests/runtime/data/fields.h"
#include "tests/runtime/data/formats.h"
#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

using testing::ElementsAre;
using Pixels = std::vector<int>;

class ImageFolders : public ScratchTest {};

std::string chunk(const std::string& name, const std::string& data) {
  const std::string body = name + data;
  return big_endian_32(data.size()) + body +
         big_endian_32(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

// `form` is the depth, colour type and interlacing. Each row begins with its filter.
std::string png(uint32_t height, uint32_t width, const std::array<int, 3>& form, const Pixels& rows,
                const std::string& before = "", const std::string& after = "") {
  const std::string raw = bytes_of(rows);
  uLongf size = compressBound(raw.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(raw.data()), raw.size());
  return "\x89PNG\r\n\x1a\n" +
         chunk("IHDR", big_endian_32(width) + big_endian_32(height) +
                           bytes_of({form[0], form[1], 0, 0, form[2]})) +
         before + chunk("IDAT", packed.substr(0, size)) + after + chunk("IEND", "");
}

std::string dot(int level) { return png(1, 1, {8, 0, 0}, {0, level}); }

std::string exif(int orientation) {
  return bytes_of({'M', 'M', 0, 42, 0, 0, 0,           8, 0, 1, 1, 18, 0,
                   3,   0,   0, 0,  1, 0, orientation, 0, 0, 0, 0, 0,  0});
}

// 16x32 pixels of one colour.
std::string jpeg(J_COLOR_SPACE space, const Pixels& colour, bool progressive, int orientation = 1) {
  jpeg_compress_struct out{};
  jpeg_error_mgr errors{};
  out.err = jpeg_std_error(&errors);
  jpeg_create_compress(&out);
  std::vector<unsigned char> file(1 << 16);
  unsigned char* start = file.data();
  unsigned long size = file.size();
  jpeg_mem_dest(&out, &start, &size);
  out.image_height = 16;
  out.image_width = 32;
  out.input_components = static_cast<int>(colour.size());
  out.in_color_space = space;
  jpeg_set_defaults(&out);
  jpeg_set_quality(&out, 100, TRUE);
  if (progressive) jpeg_simple_progression(&out);
  jpeg_start_compress(&out, TRUE);
  const std::string marker = std::string("Exif\0\0", 6) + exif(orientation);
  jpeg_write_marker(&out, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(marker.data()),
                    marker.size());
  std::vector<JSAMPLE> row;
  for (int x = 0; x < 32; ++x) row.insert(row.end(), colour.begin(), colour.end());
  for (JSAMPROW samples = row.data(); out.next_scanline < 16;)
    jpeg_write_scanlines(&out, &samples, 1);
  jpeg_finish_compress(&out);
  jpeg_destroy_compress(&out);
  return {start, start + size};
}

Pixels pixels_of(const std::string& path) {
  const Image image = read_image(path);
  return {image.bytes.begin(), image.bytes.end()};
}

// The first level and the label of each example.
std::vector<Pixels> contents(const Dataset& data) {
  std::vector<Pixels> all;
  all.reserve(data.size());
  for (int64_t example = 0; example < data.size(); ++example) {
    all.push_back({levels(read_field<float>(data, {example}, 0))[0],
                   static_cast<int>(read_field(data, {example}, 1)[0])});
  }
  return all;
}

TEST_F(ImageFolders, ReadsEveryFormOfPng) {
  const std::string palette =
      chunk("PLTE", bytes_of({1, 2, 3, 4, 5, 6})) + chunk("tRNS", bytes_of({0}));
  const std::vector<std::pair<std::string, Pixels>> cases{
      {png(1, 2, {1, 0, 0}, {0, 0x40}), {0, 255}},
      {png(1, 2, {16, 0, 0}, {0, 0x20, 0x20, 255, 255}), {32, 255}},
      {png(1, 2, {4, 3, 0}, {0, 0x10}, palette), {4, 5, 6, 1, 2, 3}},
      {png(1, 1, {8, 4, 0}, {0, 9, 0}), {9}},
      {png(1, 1, {16, 6, 0}, {0, 1, 1, 2, 2, 3, 3, 0, 0}), {1, 2, 3}},
      {png(2, 2, {8, 0, 1}, {0, 1, 0, 2, 0, 3, 4}), {1, 2, 3, 4}}};
  for (const auto& [file, expected] : cases) EXPECT_EQ(pixels_of(put("a.jpg", file)), expected);
}

TEST_F(ImageFolders, TurnsImagesAsExifSays) {
  const std::vector<Pixels> upright{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                    {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                    {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int turn = 1; turn <= 8; ++turn) {
    const std::string file =
        png(2, 3, {8, 0, 0}, {0, 1, 2, 3, 0, 4, 5, 6}, "", chunk("eXIf", exif(turn)));
    EXPECT_EQ(pixels_of(put("a.png", file)), upright[turn - 1]) << turn;
  }
  EXPECT_EQ(read_image(put("a.jpg", jpeg(JCS_GRAYSCALE, {9}, false, 6))).height, 32);
}

TEST_F(ImageFolders, ReadsEveryFormOfJpeg) {
  for (const bool progressive : {false, true}) {
    for (const std::string& file : {jpeg(JCS_RGB, {100, 50, 20}, progressive),
                                    jpeg(JCS_CMYK, {250, 125, 50, 102}, progressive)}) {
      const Pixels pixels = pixels_of(put("a.jpg", file));
      ASSERT_EQ(pixels.size(), 16 * 32 * 3);
      for (int at = 0; at < 3; ++at) EXPECT_NEAR(pixels[at + 300], (Pixels{100, 50, 20}[at]), 1);
    }
  }
}

TEST_F(ImageFolders, ADamagedImageIsNamed) {
  const auto reading = [&](const std::string& file) {
    return [path = put("bad.jpg", file)] { read_image(path); };
  };
  for (const std::string& file :
       {jpeg(JCS_RGB, {100, 50, 20}, false), jpeg(JCS_RGB, {100, 50, 20}, true)}) {
    EXPECT_THAT(reading(file.substr(0, file.size() - 6)), throws_with("bad.jpg", "truncated"));
    EXPECT_THAT(reading(file.substr(0, 100)), throws_with("bad.jpg", "truncated"));
  }
  EXPECT_THAT(reading(dot(1).substr(0, 45)), throws_with("bad.jpg", "truncated"));
  EXPECT_THAT(reading(png(99999, 99999, {8, 0, 0}, {0})), throws_with("bad.jpg", "limit"));
  EXPECT_THAT(reading(""), throws_with("bad.jpg", "empty"));
  EXPECT_THAT(reading("<html>"), throws_with("bad.jpg", "neither"));
}

TEST_F(ImageFolders, OrdersAsTorchvisionAndSkipsStrays) {
  put("Z/z.PNG", dot(1));
  put("train/z.JPEG", dot(2));
  put("train/a/1.png", dot(3));
  put("train/a-b/1.png", dot(4));
  put("train/a/b/1.png", dot(5));
  for (const char* stray : {".DS_Store", "Z/._z.jpg", "Z/Thumbs.db", "__MACOSX/Z/z.png", "a.png",
                            ".ipynb_checkpoints/a.png", "Z/notes.txt"}) {
    put(stray, "junk");
  }
  std::filesystem::create_symlink("..", folder / "Z/loop");
  EXPECT_EQ(contents(*open_dataset({folder}, classifier({3, 2, 2}))),
            (std::vector<Pixels>{{1, 0}, {2, 1}, {3, 1}, {4, 1}, {5, 1}}));
  EXPECT_THAT([&] { open_dataset({folder}, classifier({3, 2, 2}, 1)); },
              throws_with("2 classes (Z, train)", "model has 1"));
  EXPECT_THAT([&] { open_dataset({folder / "train/a/b"}, classifier({3, 2, 2})); },
              throws_with("folder of its own"));
}

TEST_F(ImageFolders, EvaluationGetsTheClassNumbersOfTraining) {
  put("set/train/cat/1.png", dot(1));
  put("set/train/dog/1.png", dot(2));
  put("set/val/dog/1.png", dot(3));
  put("set/test/1.png", dot(4));
  put("other/dog/1.png", dot(3));
  const Schema schema = classifier({1, 2, 2});
  const auto training = open_dataset({folder / "set"}, schema);
  EXPECT_EQ(contents(*training), (std::vector<Pixels>{{1, 0}, {2, 1}}));

  const DataUse use = DataUse::kEvaluation;
  for (const DataRequest& request : std::vector<DataRequest>{
           {folder / "set", use},
           {folder / "set/val/", use},
           {folder / "other", use, {}, 0, {training->class_names()}},
           {folder / "other", use, {.classes = folder / "set"}},
           {folder / "other", use, {.classes = put("names", "\xef\xbb\xbfowl\r\ndog\r\n")}}}) {
    EXPECT_THAT(contents(*open_dataset(request, schema)), ElementsAre(Pixels{3, 1}));
  }
  put("set/val/emu/1.png", dot(5));
  EXPECT_THAT([&] { open_dataset({folder / "set", use}, schema); },
              throws_with("'emu'", "cat, dog"));
}

TEST_F(ImageFolders, ANumberingThatCannotBeKnownIsRefused) {
  put("some/dog/1.png", dot(3));
  const auto open = [&](const DataOptions& options, const KnownClasses& known = {}) {
    return contents(*open_dataset({folder / "some", DataUse::kEvaluation, options, 0, known},
                                  classifier({1, 2, 2}, 2)));
  };
  EXPECT_THAT([&] { open({}); }, throws_with("1 class (dog)", "--classes"));
  EXPECT_THAT(open({}, {.untrained = true}), ElementsAre(Pixels{3, 0}));
  EXPECT_THAT([&] { open({.classes = put("twice", "dog\ndog\n")}); }, throws_with("'dog' twice"));
  EXPECT_THAT([&] { open({.classes = put("titled", "name\ndog\ncat\n")}); },
              throws_with("3 names"));
  EXPECT_THAT([&] { open({.classes = put("wide", std::string("d\0o\0g\0", 6))}); },
              throws_with("UTF-16"));
}

}  // namespace
}  // namespace pipefit
