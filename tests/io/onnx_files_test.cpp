// ONNX files that no exporter writes: damaged, lying or past a limit. tests/python has the sound
// ones.
#include <protozero/pbf_writer.hpp>

#include "support/file_support.h"

namespace rondo::test {
namespace {

using Names = std::vector<std::string>;
using Integers = std::vector<int64_t>;

// Messages are built by joining their fields.
std::string field(uint32_t number, const std::string& bytes) {
  std::string text;
  protozero::pbf_writer(text).add_bytes(number, bytes);
  return text;
}

std::string field(uint32_t number, int64_t value) {
  std::string text;
  protozero::pbf_writer(text).add_int64(number, value);
  return text;
}

template <class T>
std::string repeated(uint32_t number, const std::vector<T>& values) {
  std::string text;
  for (const T& value : values) text += field(number, value);
  return text;
}

std::string tensor(const std::string& name, const Integers& shape, const std::string& data,
                   int64_t type = 1) {
  return field(5, repeated(1, shape) + field(2, type) + field(8, name) + data);
}

std::string floats(size_t count) { return field(9, std::string(4 * count, '\x3f')); }

std::string integers(const std::string& name, const Integers& values) {
  return tensor(name, {std::ssize(values)}, repeated(7, values), 7);
}

std::string external(const std::string& location, const std::string& offset = "0") {
  return field(14, 1) + field(13, field(1, "location") + field(2, location)) +
         field(13, field(1, "offset") + field(2, offset));
}

std::string node_message(const std::string& op, const Names& inputs, const std::string& output,
                         const std::string& rest = "") {
  return repeated(1, inputs) + field(2, output) + field(4, op) + rest;
}

std::string node(const std::string& op, const Names& inputs, const std::string& output,
                 const std::string& rest = "") {
  return field(1, node_message(op, inputs, output, rest));
}

std::string attribute(const std::string& name, const std::string& value) {
  return field(5, field(1, name) + value);
}

/// A model whose RNN, of 2 inputs and 2 units, takes its W from `rest`.
std::string model(const std::string& rest, const std::string& output = "y") {
  return field(1, 8) + field(7, field(11, field(1, "x")) + tensor("R", {1, 2, 2}, floats(4)) +
                                    rest + node("RNN", {"x", "W", "R"}, output));
}

std::string load_error(const std::string& file) {
  return error_of([&] { read_layer(bytes_of(file)); });
}

const std::string kW = tensor("W", {1, 2, 2}, floats(4));
const std::string kV = tensor("V", {1, 2, 2}, floats(4));
constexpr int64_t kHuge = int64_t{1} << 62;

TEST(Onnx, EveryTruncationIsAnError) {
  const std::string file = model(kW);
  EXPECT_EQ(load_error(file), "");
  for (size_t size = 0; size < file.size(); ++size) EXPECT_NE(load_error(file.substr(0, size)), "");
}

TEST(Onnx, NamesWhatIsWrong) {
  const auto applied = [](const char* op, const Integers& argument) {
    return kV + integers("a", argument) + node(op, {"V", "a"}, "W");
  };
  for (const auto& [graph, cause] : std::vector<std::pair<std::string, const char*>>{
           {"", "nothing defines"},
           {kW + "\x0a\x7f", "damaged"},
           {tensor("W", {1, 2, 2}, floats(3)), "needs 16 bytes, but holds 12"},
           {tensor("W", {1, 1 << 19, 1 << 19}, ""), "but holds 0"},
           {tensor("W", {kHuge, 4, 1}, ""), "past the limit"},
           {tensor("W", {-1, -2, 2}, floats(4)), "negative"},
           {tensor("W", {1, 4, 1}, floats(4)), "need [1, 2, 1]"},
           {tensor("W", {1, 2, 2}, floats(1), 17), "data type 17"},
           {tensor("W", {1, 2, 2}, floats(4), 6), "integers"},
           {tensor("W", {1, 2, 2}, external("w.bin")), "in memory"},
           {kW + node("Identity", {"R"}, "W"), "twice"},
           {node("Identity", {"V"}, "W") + node("Identity", {"W"}, "V"), "cycle"},
           {node("Identity", {"x"}, "W"), "depends on \"x\""},
           {kV + node("Tanh", {"V"}, "W"), "\"Tanh\""},
           {node("Concat", {}, "W"), "missing"},
           {applied("Expand", {1 << 30, 2, 2}), "past the limit"},
           {applied("Tile", {1 << 30, 1, 1}), "past the limit"},
           {applied("Tile", {kHuge, kHuge, 1}), "past the limit"},
           {applied("Reshape", {kHuge, kHuge, -1}), "past the limit"},
           {applied("Gather", {INT64_MIN}), "out of the range"},
           {applied("Unsqueeze", {kHuge}), "out of the range"},
           {applied("Squeeze", {1}), "has size 2"},
       }) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, load_error(model(graph)));
  }
}

TEST(Onnx, SlicesWithExtremeBoundsAreExact) {
  const std::vector<float> values{1, 2, 3, 4};
  const std::string data(reinterpret_cast<const char*>(values.data()), 16);
  const auto sliced = [&](int64_t start, int64_t end, int64_t step) {
    const std::string file =
        model(tensor("V", {1, 2, 2}, field(9, data)) + integers("s", {start}) +
              integers("e", {end}) + integers("a", {-1}) + integers("t", {step}) +
              node("Slice", {"V", "s", "e", "a", "t"}, "W"));
    return read_layer(bytes_of(file)).weights[0].weight_ih.to_vector<float>();
  };
  EXPECT_EQ(sliced(INT64_MIN, INT64_MAX, 1), values);
  EXPECT_EQ(sliced(INT64_MAX, INT64_MIN, -1), (std::vector<float>{2, 1, 4, 3}));
  EXPECT_EQ(sliced(0, INT64_MAX, INT64_MAX), (std::vector<float>{1, 3}));
  EXPECT_EQ(sliced(-1, INT64_MIN, INT64_MIN), (std::vector<float>{2, 4}));
}

TEST(Onnx, RefusesGraphsThatGrowWithoutBound) {
  const auto name = [](int i) { return i == 0 ? "W" : std::to_string(i); };
  std::string doubling = tensor("100", {1, 2, 2}, floats(4));
  for (int i = 99; i >= 0; --i) doubling += node("Concat", {name(i + 1), name(i + 1)}, name(i));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "past the limit", load_error(model(doubling)));

  std::string chain = tensor("20000", {1, 2, 2}, floats(4));
  for (int i = 19999; i >= 0; --i) chain += node("Identity", {name(i + 1)}, name(i));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "128 operators", load_error(model(chain)));

  std::string nested;
  for (int i = 0; i < 100; ++i) nested = node("If", {}, "", attribute("g", field(6, nested)));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "64 deep", load_error(model(kW + nested)));

  const auto function = [&](int self, int callee) {
    const std::string call = field(7, node_message(name(callee), {}, ""));
    return field(25, field(1, name(self)) + call + call);
  };
  const std::string caller = model(kW + node("1", {}, "z"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "64 deep", load_error(caller + function(1, 1)));
  std::string tree;
  for (int i = 1; i < 50; ++i) tree += function(i, i + 1);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "past the limit", load_error(caller + tree));
}

TEST(Onnx, ExternalDataStaysInTheModelsFolder) {
  const ScratchFolder folder;
  const std::string outside =
      std::filesystem::absolute(write_file("outside.bin", std::string(16, '\0'))).string();
  write_file("model-2/w.bin", std::string(16, '\0'));
  write_file("model/data/w.bin", std::string(20, '\0'));
  Names escapes{"../outside.bin", "data/../../outside.bin", outside, "",
                std::string("data/w.bin\0x", 12)};
  if (kHasLinks) {
    std::filesystem::create_symlink(outside, "model/link.bin");
    std::filesystem::create_symlink("../model-2", "model/other");
    escapes.insert(escapes.end(), {"link.bin", "other/w.bin"});
  }
  const auto error_at = [&](const std::string& location, const std::string& offset = "0") {
    const std::string file = model(tensor("W", {1, 2, 2}, external(location, offset)));
    return error_of([&] { read_layer(write_file("model/m.onnx", file)); });
  };
  EXPECT_EQ(error_at("./data/w.bin", "4"), "");
  for (const std::string& location : escapes) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "the model's folder", error_at(location));
  }
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "absent.bin", error_at("absent.bin"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "truncated", error_at("data/w.bin", "5"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "truncated",
                      error_at("data/w.bin", "9223372036854775807"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "whole number", error_at("data/w.bin", "-4"));
}

TEST(Onnx, NamesAreDistinctAndPrintable) {
  const std::string twin = node("RNN", {"x", "W", "R"}, "", field(3, "twin"));
  const std::vector<StoredLayer> layers =
      read_layers(bytes_of(model(kW + twin + twin, "é\x1b[2J\xff")));
  ASSERT_EQ(layers.size(), 3);
  EXPECT_EQ(layers[0].name, "twin");
  EXPECT_EQ(layers[1].name, "twin#2");
  EXPECT_EQ(layers[2].name, R"(é\x1b[2J\xff)");
}

}  // namespace
}  // namespace rondo::test
