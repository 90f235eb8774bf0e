// .npy and safetensors, and the layers in safetensors.
#include <fmt/core.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

#include <csignal>

#include "rondo/rondo.h"
#include "support/file_support.h"

namespace rondo::test {
namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

Tensor noise(const Dims& shape, DType dtype = DType::f32) {
  static Generator generator(1);
  const Tensor tensor = Tensor::empty(shape);
  generator.uniform(tensor, 0, 100);
  return tensor.to(dtype);
}

void expect_same(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(static_cast<bool>(actual), static_cast<bool>(expected));
  if (!expected) return;
  EXPECT_EQ(actual.shape(), expected.shape());
  EXPECT_EQ(actual.dtype(), expected.dtype());
  EXPECT_EQ(actual.to_vector<double>(), expected.to_vector<double>());
}

StoredLayer random_layer(const std::string& name, const Spec& spec, DType dtype = DType::f32) {
  StoredLayer layer{.name = name, .spec = spec, .weights = empty_weights(spec, dtype)};
  for (LayerWeights& weights : layer.weights) {
    for (const WeightField& field : kWeightFields) {
      if (Tensor& tensor = weights.*field.member) tensor = noise(tensor.shape(), dtype);
    }
  }
  return layer;
}

void expect_same(const StoredLayer& actual, const StoredLayer& expected) {
  EXPECT_EQ(actual.name, expected.name);
  EXPECT_TRUE(actual.spec == expected.spec);
  EXPECT_EQ(actual.batch_first, expected.batch_first);
  ASSERT_EQ(actual.weights.size(), expected.weights.size()) << actual.refusal;
  for (size_t i = 0; i < actual.weights.size(); ++i) {
    for (const WeightField& field : kWeightFields) {
      expect_same(actual.weights[i].*field.member, expected.weights[i].*field.member);
    }
  }
  expect_same(actual.h0, expected.h0);
  expect_same(actual.c0, expected.c0);
  expect_same(actual.lengths, expected.lengths);
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                const std::string& order = "False") {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}}}\n", descr, order, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header +
         std::string(data_bytes, '\0');
}

std::string entry(const char* name, const char* shape, const char* offsets,
                  const char* dtype = "F32") {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

TEST(Npy, KeepsEveryTypeShapeAndView) {
  const ScratchFolder folder;
  const std::string path = "mes données.npy";
  for (const DType dtype :
       {DType::f16, DType::f32, DType::f64, DType::i32, DType::i64, DType::u8}) {
    for (const Tensor& tensor : {noise({}, dtype), noise({5}, dtype), noise({2, 0, 3}, dtype),
                                 noise({2, 3, 4}, dtype).transpose(0, 2)}) {
      write_npy(path, tensor);
      expect_same(read_npy(path), tensor);
    }
  }
  const Tensor narrow = noise({3}, DType::bf16);
  write_npy(path, narrow);
  expect_same(read_npy(path), narrow.to(DType::f32));
}

TEST(Npy, ReadsBigEndianColumnMajorAndWidensIntegers) {
  const std::string file = npy("'>i2'", "(2L, 3L)", "\0\1\0\2\0\3\0\4\1\0\xff\xfe"s, "True");
  expect_same(read_npy(bytes_of(file)),
              Tensor::from(std::vector{1, 3, 256, 2, 4, -2}).reshape({2, 3}));
}

TEST(Npy, NamesWhatIsWrong) {
  const std::string four(4, '\0');
  for (const auto& [file, cause] : std::vector<std::pair<std::string, const char*>>{
           {"", "empty"},
           {"1,2,3\n", "not a .npy file"},
           {"PK\3\4 x.npy", ".npz"},
           {"\x93NUMPY\4\0\0\0"s, "version 4"},
           {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is"},
           {npy("'<f4'", "(2,)", four), "truncated"},
           {npy("'<f4'", "()", four + four), "4 bytes more"},
           {npy("'<f4'", "(1000000, 1000000)", four), "truncated"},
           {npy("'<f4'", "(4294967296, 4294967296)", ""), "past the limit"},
           {npy("'<f4'", "(0, 4294967296, 4294967296)", ""), "past the limit"},
           {npy("'<f4'", "(99999999999999999999,)", ""), "whole number"},
           {npy("'<f4'", "(-1,)", four), "whole number"},
           {npy("'<f4'", "(1,1,1,1,1,1,1,1,1)", four), "8 axes"},
           {npy("'<f4'", "[1]", four), "damaged"},
           {npy("'<u8'", "(1,)", std::string(8, '\xff')), "above 2^63"},
           {npy("'|O'", "(1,)", four), "\"|O\""},
           {npy("''", "(2,)", four), "have type"},
           {npy("[('a', '<f4')]", "(1,)", four), "records"},
       }) {
    const Bytes bytes = bytes_of(file);
    RONDO_EXPECT_ERROR(read_npy(bytes), cause);
  }
}

TEST(Writing, AFailureLeavesEveryFileAsItWas) {
  const ScratchFolder folder;
  const std::string kept = write_file("kept.npy", "before");
  const Tensor tensor = noise({1 << 16});
  using Files = std::vector<std::pair<std::string, Tensor>>;
  const Files no_folder{{kept, tensor}, {"no/h.npy", tensor}};
  const Files twice{{kept, tensor}, {"./kept.npy", tensor}};
  RONDO_EXPECT_ERROR(write_npy(no_folder), "no/h.npy");
  RONDO_EXPECT_ERROR(write_npy(twice), "two tensors");

#ifndef _WIN32
  // A limit on file size stands for a full disk.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string on_write = error_of([&] { write_npy(kept, tensor); });
  const std::string on_close = error_of([&] {
    write_safetensors(kept, {{{"a", tensor.slice(0, 0, 300)}}});
  });
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "cannot write", on_write);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "cannot write", on_close);
#endif
  EXPECT_EQ(contents_of(kept), "before");
  EXPECT_EQ(std::distance(fs::directory_iterator("."), {}), 1);
}

TEST(Writing, TakesAnyNameAndReplacesAFile) {
  const ScratchFolder folder;
  for (const int64_t size : {3, 5}) {
    const Tensor tensor = noise({size});
    write_npy("\u00e9\u65e5.npy", tensor);
    expect_same(read_npy("\u00e9\u65e5.npy"), tensor);
  }
  EXPECT_TRUE(fs::exists(u8"\u00e9\u65e5.npy"));
}

TEST(Writing, KeepsLinksAndPermissions) {
  if (!kHasLinks) GTEST_SKIP() << "this system's C++ library makes no symbolic links";
  const ScratchFolder folder;
  const std::string target = write_file("target.npy", "before");
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(target, owner_only);
  fs::create_symlink(target, "link.npy");
  const Tensor tensor = noise({3});
  write_npy("link.npy", tensor);
  EXPECT_TRUE(fs::is_symlink("link.npy"));
  EXPECT_EQ(fs::status(target).permissions(), owner_only);
  expect_same(read_npy(target), tensor);
}

TEST(Safetensors, KeepsTensorsAndText) {
  const ScratchFolder folder;
  const TensorFile file{.tensors = {{"a \"é\"\n", noise({3}, DType::u8)},
                                    {"b", noise({2, 3}, DType::bf16).transpose()},
                                    {"empty", noise({0, 2})},
                                    {"scalar", noise({}, DType::f64)}},
                        .metadata = {{"note", "\\ {\"x\": 1}"}}};
  write_safetensors("a", file);
  const TensorFile read = read_safetensors("a");
  EXPECT_EQ(read.metadata, file.metadata);
  EXPECT_EQ(read.tensors.size(), file.tensors.size());
  for (const auto& [name, tensor] : file.tensors) expect_same(read.at(name), tensor);
  RONDO_EXPECT_ERROR(read.at("c"), "\"scalar\"");
  RONDO_EXPECT_ERROR(write_safetensors("a", {{{"\xff", noise({})}}}), "UTF-8");
}

TEST(Safetensors, SetsAsideTypesThatRondoLacks) {
  const ScratchFolder folder;
  const std::string file = safetensors(
      "{" + entry("a", "[4]", "[0,4]", "F8_E4M3") + "," + entry("b", "[]", "[4,8]") + "}", 8);
  const TensorFile read = read_safetensors(bytes_of(file));
  EXPECT_EQ(read.at("b").elements(), 1);
  RONDO_EXPECT_ERROR(read.at("a"), "F8_E4M3");
  RONDO_EXPECT_ERROR(write_safetensors("a", {.unread = read.unread}), "would be lost");
}

TEST(Safetensors, ARoundTripKeepsEveryType) {
  const ScratchFolder folder;
  for (const auto& [type, shape, data] :
       std::vector<std::tuple<const char*, const char*, std::string>>{
           {"BOOL", "[3]", "\1\0\1"s},
           {"I8", "[2]", "\x80\x7f"},
           {"I16", "[2]", "\0\x80\xff\x7f"s},
           {"U16", "[]", "\xff\xff"},
           {"U32", "[1]", "\xff\xff\xff\xff"},
           {"U64", "[1]", "\xff\xff\xff\xff\xff\xff\xff\x7f"},
           {"U64", "[1]", std::string(8, '\xff')},
           {"F8_E5M2", "[1,3]", "abc"},
           {"C64", "[1]", "abcdefgh"},
           {"F16", "[1,1,1,1,1,1,1,1,1]", "ab"},
       }) {
    const std::string offsets = fmt::format("[0,{}]", data.size());
    const std::string file =
        safetensors("{" + entry("a", shape, offsets.c_str(), type) + "}", 0) + data;
    write_safetensors("out", read_safetensors(bytes_of(file)));
    const std::string out = contents_of("out");
    EXPECT_PRED_FORMAT2(testing::IsSubstring,
                        fmt::format(R"({},"dtype":"{}","shape":{})", offsets, type, shape), out);
    EXPECT_TRUE(out.ends_with(data)) << type;
  }
}

TEST(Safetensors, AChangedTensorIsNotCutToItsOldType) {
  const ScratchFolder folder;
  TensorFile file =
      read_safetensors(bytes_of(safetensors("{" + entry("a", "[1]", "[0,1]", "I8") + "}", 1)));
  for (const Tensor& changed : {Tensor::from(std::vector{128}), noise({2})}) {
    file.tensors["a"] = changed;
    write_safetensors("out", file);
    expect_same(read_safetensors("out").at("a"), changed);
  }
}

TEST(Safetensors, NamesWhatIsWrong) {
  const std::string a = entry("a", "[2]", "[0,8]");
  const auto one = [](const std::string& text, size_t bytes) {
    return safetensors("{" + text + "}", bytes);
  };
  for (const auto& [file, cause] : std::vector<std::pair<std::string, const char*>>{
           {std::string(8, '\xff') + "{}", "the limit is"},
           {one(a, 8).substr(0, 20), "truncated"},
           {one(a, 7), "truncated"},
           {one(a, 9), "1 bytes more"},
           {one(a + "," + a, 8), "twice"},
           {one(a + "," + entry("b", "[2]", "[4,12]"), 12), "before it end at 8"},
           {one(entry("a", "[3]", "[0,8]"), 8), "needs 12 bytes"},
           {one(entry("a", "[-2]", "[0,8]"), 8), "negative"},
           {one(entry("a", "[4611686018427387906]", "[0,8]"), 8), "past the limit"},
           {one(entry("a", "[2]", "[0,9223372036854775807]"), 8), "truncated"},
           {one(entry("a", "[2]", "[0,18446744073709551615]"), 8), "above 2^63"},
           {one(entry("a", "[2]", "[0]"), 8), "two data_offsets"},
           {one(R"("a":{"shape":)" + std::string(100000, '['), 0), "a list"},
           {one(R"("__metadata__":{"a":1})", 0), "a number"},
           {one("\"a\"", 0), "not valid JSON"},
       }) {
    const Bytes bytes = bytes_of(file);
    RONDO_EXPECT_ERROR(read_safetensors(bytes), cause);
    RONDO_EXPECT_ERROR(load(bytes), cause);
  }
}

TEST(Files, EveryTruncationIsAnError) {
  const ScratchFolder folder;
  write_npy("x", noise({2, 3}));
  save("m", std::array{random_layer("a", {.input = 1, .hidden = 1})});
  const std::string array = contents_of("x");
  const std::string model = contents_of("m");
  for (size_t size = 0; size < array.size(); ++size) {
    RONDO_EXPECT_ERROR(read_npy(bytes_of(array).first(size)), "read_npy: ");
  }
  for (size_t size = 0; size < model.size(); ++size) {
    RONDO_EXPECT_ERROR(read_layers(bytes_of(model).first(size)), "load: ");
  }
}

TEST(Files, SaysWhatAMistakenFileIs) {
  const ScratchFolder folder;
  RONDO_EXPECT_ERROR(load("absent"), "No such file");
  RONDO_EXPECT_ERROR(load("."), "a folder");
  RONDO_EXPECT_ERROR(load(write_file("a.onnx", "version https://git-lfs.github")), "git lfs pull");
  RONDO_EXPECT_ERROR(load(write_file("a", npy("'<f4'", "(0,)", ""))), "not a model");
  RONDO_EXPECT_ERROR(load(write_file("a", "some text")), "neither safetensors nor");
  RONDO_EXPECT_ERROR(load(write_file("it's.pt", "PK\3\4 a/data.pkl")), R"(it'\''s.pt')");
}

TEST(Save, EveryLayerComesBackExactly) {
  const ScratchFolder folder;
  std::vector<StoredLayer> layers;
  for (int cell = 0; cell <= static_cast<int>(Cell::rnn_logistic); ++cell) {
    for (int direction = 0; direction <= static_cast<int>(Direction::sum); ++direction) {
      Spec spec{static_cast<Cell>(cell), 3, 4, 2, static_cast<Direction>(direction),
                direction != 1};
      if (spec.cell == Cell::lstm && direction % 2 == 0) spec.projection = 2;
      if (spec.cell == Cell::lstm && direction == 0) spec.peephole = true;
      if (spec.cell == Cell::rnn_relu && direction == 0) spec.leak = 0.1F;
      layers.push_back(random_layer(fmt::format("/net/{}.{}", cell, direction), spec,
                                    kFloatingTypes[direction]));
    }
  }
  layers[0].batch_first = true;
  layers[0].h0 = noise({2, 1, 2});
  layers[0].c0 = noise({2, 3, 4});
  layers[0].lengths = noise({3}, DType::i32);
  save("all", layers);
  const std::vector<StoredLayer> read = read_layers("all");
  ASSERT_EQ(read.size(), layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    expect_same(read[i], layers[i]);
    save("one", std::span(&layers[i], 1));
    expect_same(read_layer(bytes_of(contents_of("one"))), layers[i]);
  }
  RONDO_EXPECT_ERROR(load("all"), "32 recurrent layers");
  RONDO_EXPECT_ERROR(load("all", {}, {.layer = "x"}), "\"/net/0.0\"");
  RONDO_EXPECT_ERROR(load("all", {}, {.layer = "/net/0.0"}), "fixed initial_h");
  const Model model = load("all", {}, {.layer = "/net/1.0"});
  save("one", model);
  layers[4].name = "rnn";
  expect_same(read_layer("one"), layers[4]);
}

TEST(Save, ALayerLiesBesideOtherTensors) {
  const ScratchFolder folder;
  const StoredLayer layer = random_layer("core", {Cell::gru_reset_before, 2, 3});
  TensorFile file{.tensors = {{"head", noise({3})}}};
  add_layer(file, layer);
  RONDO_EXPECT_ERROR(add_layer(file, random_layer("core", {Cell::gru, 2, 3})), "already has");
  write_safetensors("a", file);
  expect_same(read_layer("a"), layer);

  file.metadata["rondo.format"] = "3";
  write_safetensors("a", file);
  RONDO_EXPECT_ERROR(load("a"), "format version \"3\"");
  // Without its description it must not pass for PyTorch's GRU.
  file.metadata.clear();
  write_safetensors("a", file);
  RONDO_EXPECT_ERROR(load("a"), "no recurrent layer");
}

class PyTorchNames : public testing::Test {
 protected:
  void add(const StoredLayer& layer) { add_layer(file_, layer); }
  StoredLayer read(const ReadOptions& options = {}) {
    write_safetensors("a", {file_.tensors});
    return read_layer("a", options);
  }

  ScratchFolder folder_;
  TensorFile file_;
};

TEST_F(PyTorchNames, GiveTheWholeSpec) {
  const std::array layers{
      random_layer("module.enc", {Cell::lstm, 3, 5, 12, Direction::concat, true, 2}),
      random_layer("module.enc.gru", {Cell::gru, 3, 4, 1, Direction::forward, false}),
      random_layer("plain", {Cell::rnn_tanh, 1, 2, 2}, DType::bf16)};
  for (const StoredLayer& layer : layers) add(layer);
  for (const StoredLayer& layer : layers) expect_same(read({.layer = layer.name}), layer);
  EXPECT_EQ(read({.layer = "plain"}).notes.size(), 1);
  EXPECT_EQ(read({.layer = "plain", .cell = Cell::rnn_relu}).spec.cell, Cell::rnn_relu);
  RONDO_EXPECT_ERROR(read({.layer = "plain", .cell = Cell::gru}), "not gru");
}

TEST_F(PyTorchNames, NoWeightIsMissedOrIgnored) {
  add(random_layer("m", {Cell::gru, 3, 4, 2}));
  const NamedTensors whole = file_.tensors;
  const auto error_with = [&](const std::string& name, const Tensor& tensor) {
    file_.tensors = whole;
    file_.tensors[name] = tensor;
    if (!tensor) file_.tensors.erase(name);
    return error_of([&] { read(); });
  };
  for (const auto& [name, tensor] : NamedTensors{{"m.bias_hh_l1", {}},
                                                 {"m.weight_hh_l1", {}},
                                                 {"m.weight_hh_l0", noise({8, 4})},
                                                 {"m.weight_ih_l0", noise({12, 3}, DType::u8)},
                                                 {"m.weight_ih_l1", noise({12, 3})},
                                                 {"m.weight_ih_l3", noise({12, 4})},
                                                 {"m.weight_hh_l0_mask", noise({12, 4})}}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, name, error_with(name, tensor));
  }
  EXPECT_EQ(error_with("m.weight_ih_l0", noise({12, 3}, DType::f16)), "");
  EXPECT_EQ(read().weights[0].weight_ih.dtype(), DType::f32);
}

class Shards : public testing::Test {
 protected:
  /// Puts each layer of the stack into a file of its own.
  void write(const std::string& index, const std::array<std::string, 2>& files) {
    TensorFile whole;
    add_layer(whole, stack_);
    std::array<TensorFile, 2> shards;
    std::string places;
    for (const auto& [name, tensor] : whole.tensors) {
      const size_t shard = name.ends_with("_l1") ? 1 : 0;
      shards[shard].tensors[name] = tensor;
      places += fmt::format(R"({}"{}": "{}")", places.empty() ? "" : ",", name, files[shard]);
    }
    for (size_t i = 0; i < files.size(); ++i) write_safetensors(files[i], shards[i]);
    write_file(index, R"({"metadata": {"sizes": [1, {"a": 2}]}, "weight_map": {)" + places + "}}");
  }

  ScratchFolder folder_;
  StoredLayer stack_ = random_layer("rnn", {Cell::lstm, 4, 4, 2});
  std::array<std::string, 2> numbered_{"m-00001-of-00002.safetensors",
                                       "m-00002-of-00002.safetensors"};
};

TEST_F(Shards, AnyShardOrTheIndexGivesTheWholeStack) {
  write("m.safetensors.index.fp16.json", numbered_);
  write("model.safetensors.index.json", {"lower", "upper"});
  write_file("damaged.index.json", R"({"weight_map": {)");
  for (const char* path :
       {numbered_[0].c_str(), numbered_[1].c_str(), "lower", "m.safetensors.index.fp16.json"}) {
    expect_same(read_layer(path), stack_);
  }
}

TEST_F(Shards, APartOfAStackNeverRuns) {
  write("m.index.json", numbered_);
  fs::remove(numbered_[1]);
  fs::copy(numbered_[0], numbered_[1]);
  RONDO_EXPECT_ERROR(load(numbered_[0]), "which lacks it");
  fs::remove(numbered_[1]);
  RONDO_EXPECT_ERROR(load(numbered_[0]), numbered_[1]);
  RONDO_EXPECT_ERROR(load(bytes_of(contents_of("m.index.json"))), "by its path");
  fs::remove("m.index.json");
  RONDO_EXPECT_ERROR(load(numbered_[0]), "one shard of a checkpoint");
  fs::rename(numbered_[0], "m-00001-of-00001.safetensors");
  EXPECT_EQ(load("m-00001-of-00001.safetensors").spec().layers, 1);
}

TEST_F(Shards, NamesWhatIsWrongWithAnIndex) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, const char*>>{
           {R"({"weight_map": {"weight_ih": "../a"}})", "the model's folder"},
           {R"({"weight_map": {"weight_ih": 3}})", "no file name"},
           {R"({"weight_map": {"weight_ih": ["a"]}})", "no file name"},
           {R"({"weight_map": {"weight_ih": "a")", "not valid JSON"},
           {R"({"weight_map": []})", "no recurrent layer"},
       }) {
    const std::string path = write_file("index.json", text);
    RONDO_EXPECT_ERROR(load(path), cause);
  }
}

}  // namespace
}  // namespace rondo::test
