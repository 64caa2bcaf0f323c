#include "runtime/weights/reader.h"

#include <sys/stat.h>

#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "tests/runtime/data/scratch.h"
#include "tests/runtime/weights/safetensors.h"

namespace pipefit {
namespace {

using testing::ElementsAre;
using namespace std::string_literals;

template <class T>
std::vector<T> read_as(const SafetensorsReader& file, const std::string& name, DType dtype,
                       int64_t first = 0, int64_t count = -1) {
  const FileTensor& tensor = file.tensors().at(name);
  std::vector<T> values(count < 0 ? element_count(tensor.shape) : count);
  file.read(tensor, first, dtype, std::as_writable_bytes(std::span(values)));
  return values;
}

class Reader : public ScratchTest {
 protected:
  SafetensorsReader open(const std::string& contents) const {
    return SafetensorsReader(put("w.safetensors", contents));
  }
  auto opening(const std::string& contents) const {
    return [this, contents] { open(contents); };
  }
};

TEST_F(Reader, ConvertsEveryType) {
  const SafetensorsReader file =
      open(safetensors_of({{"i8", "I8", "[2]", bytes_from<int8_t>({-3, 5})},
                           {"u8", "U8", "[1]", "\xfd"},
                           {"bool", "BOOL", "[3]", "\0\1\7"s},
                           {"f64", "F64", "[2]", bytes_from<double>({-3, 5})},
                           {"f32", "F32", "[2]", bytes_from<float>({-3, 5})},
                           {"f16", "F16", "[2]", bytes_from<uint16_t>({0xc200, 0x4500})},
                           {"bf16", "BF16", "[2]", bytes_from<uint16_t>({0xc040, 0x40a0})},
                           {"i64", "I64", "[2]", bytes_from<int64_t>({-3, 5})},
                           {"i32", "I32", "[2]", bytes_from<int32_t>({-3, 5})},
                           {"i16", "I16", "[2]", bytes_from<int16_t>({-3, 5})},
                           {"u64", "U64", "[]", bytes_from<uint64_t>({(1ULL << 62) + 1})},
                           {"none", "F32", "[0,4]", ""}}));
  for (const char* name : {"f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8"}) {
    EXPECT_THAT(read_as<float>(file, name, DType::kFloat32), ElementsAre(-3, 5)) << name;
    EXPECT_THAT(read_as<double>(file, name, DType::kFloat64), ElementsAre(-3, 5)) << name;
    EXPECT_THAT(read_as<int64_t>(file, name, DType::kInt64, 1, 1), ElementsAre(5)) << name;
  }
  EXPECT_THAT(read_as<int64_t>(file, "u8", DType::kInt64), ElementsAre(253));
  EXPECT_THAT(read_as<int64_t>(file, "u64", DType::kInt64), ElementsAre((1LL << 62) + 1));
  EXPECT_THAT(read_as<uint8_t>(file, "bool", DType::kBool), ElementsAre(0, 1, 1));
  EXPECT_THAT(read_as<float>(file, "none", DType::kFloat32), ElementsAre());
  EXPECT_EQ(file.find("__metadata__"), nullptr);
}

TEST_F(Reader, ThreadsReadEveryHalfPrecisionNumber) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const SafetensorsReader file = open(safetensors_of({{"a", "F16", "[65536]", bytes_from(all)}}));
  const auto check = [&](int first, double sign) {
    const std::vector<double> values = read_as<double>(file, "a", DType::kFloat64, first, 1 << 15);
    for (int bits = 0; bits < 0x7c00; ++bits) {
      const int exponent = bits / 1024, fraction = bits % 1024;
      ASSERT_EQ(sign * values[bits], exponent == 0 ? std::ldexp(fraction, -24)
                                                   : std::ldexp(1024 + fraction, exponent - 25));
    }
    EXPECT_EQ(sign * values[0x7c00], INFINITY);
    EXPECT_TRUE(std::isnan(values[0x7c01]));
  };
  const std::jthread other(check, 1 << 15, -1);
  check(0, 1);
}

TEST_F(Reader, NeverReadsOutsideATensor) {
  const SafetensorsReader file = open(safetensors_of(
      {{"a", "U8", "[2]", "ab"}, {"b", "U8", "[2]", "cd"}, {"c", "F8_E4M3", "[2]", "ef"}}));
  for (const int64_t first : {int64_t{-1}, int64_t{1}, INT64_MAX}) {
    EXPECT_THAT([&] { read_as<float>(file, "b", DType::kFloat32, first, 2); },
                throws_with<Error>("'b'", "U8[2]"));
  }
  EXPECT_THAT([&] { read_as<float>(file, "c", DType::kFloat32); }, throws_with("F8_E4M3"));
}

TEST_F(Reader, SaysWhatAnotherKindOfFileIs) {
  EXPECT_THAT(opening("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
              throws_with("w.safetensors", "git lfs pull"));
  EXPECT_THAT(opening("PK\x03\x04 and an archive"), throws_with("torch.save"));
  EXPECT_THAT(opening("\x80\x02\x8a\x0a and a pickle"), throws_with("torch.save"));
  EXPECT_THAT(opening("<!DOCTYPE html><html>"), throws_with("not a safetensors file"));
  EXPECT_THAT(opening(bytes_from<int64_t>({-1}) + "{}"), throws_with("not a safetensors file"));
  EXPECT_THAT([&] { SafetensorsReader{folder}; }, throws_with("a folder"));
  EXPECT_THAT([&] { SafetensorsReader{folder / "no"}; }, throws_with("No such file"));
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { SafetensorsReader{folder / "pipe"}; }, throws_with("not a file"));

  // A header of 640 bytes starts as a pickle does.
  EXPECT_TRUE(open(safetensors("{}" + std::string(638, ' '))).tensors().empty());
}

TEST_F(Reader, FindsAFileCutAtAnyPoint) {
  const std::string whole = safetensors_of({{"a", "F32", "[2]", "01234567"}});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(opening(whole.substr(0, size)), throws_with("cut short")) << size;
  }
}

TEST_F(Reader, RejectsFalseHeaders) {
  for (const std::string entry : {
           R"(3)",
           R"({"shape":[2],"data_offsets":[0,8]})",
           R"({"dtype":4,"shape":[2],"data_offsets":[0,8]})",
           R"({"dtype":"F32","shape":[-2,-1],"data_offsets":[0,8]})",
           R"({"dtype":"F32","shape":[2.0],"data_offsets":[0,8]})",
           R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})",
           R"({"dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8]})",
           R"({"dtype":"F32","shape":[4294967296,4294967296,0],"data_offsets":[0,0]})",
           R"({"dtype":"F32","shape":[2],"data_offsets":[8,0]})",
           R"({"dtype":"F32","shape":[2],"data_offsets":[-8,0]})",
           R"({"dtype":"F32","shape":[2],"data_offsets":[8]})",
           R"({"dtype":"F32","shape":[2],"data_offsets":[18446744073709551608,0]})",
       }) {
    EXPECT_THAT(opening(safetensors("{\"a\":" + entry + "}", "01234567")),
                throws_with("damaged", "'a'"))
        << entry;
  }
  EXPECT_THAT(opening(safetensors("{\"a\":" + std::string(9'000'000, '['))),
              throws_with("damaged"));
}

TEST_F(Reader, AChangedByteIsRejectedOrStaysWithinTheFile) {
  const std::string whole =
      safetensors_of({{"a", "F32", "[2,1]", "01234567"}, {"b", "I16", "[3]", "abcdef"}});
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string changed = whole;
    changed[random() % whole.size()] = "0189-,[]\"e\xff"[random() % 11];
    try {
      const SafetensorsReader file = open(changed);
      for (const auto& [name, tensor] : file.tensors())
        read_as<double>(file, name, DType::kFloat64);
    } catch (const InputError&) {  // Any other error fails the test.
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
  EXPECT_LT(refused, 1000);
}

TEST_F(Reader, AnIndexNamesOnlyFilesBesideIt) {
  const auto index = [&](const std::string& json) { return read_shard_index(put("i.json", json)); };
  EXPECT_EQ(index(R"({"weight_map":{"a":"1.safetensors"}})").at("a"), folder / "1.safetensors");
  EXPECT_THAT([&] { index(R"({"weight_map":{"a":"../1"}})"); }, throws_with("its own folder"));
  EXPECT_THAT([&] { index(R"({"weight_map":[]})"); }, throws_with("weight_map"));
  EXPECT_THAT([&] { index("{"); }, throws_with("weight_map"));
}

}  // namespace
}  // namespace pipefit
