// rondo convert: a model's recurrent layers as safetensors.
#include "model_file.h"

namespace rondo::cli {
namespace {

class Convert : public Command {
 public:
  std::vector<Option> options() override {
    return choice_.after({
        {"model", &model_, "A safetensors or ONNX file", true},
        {"-o,--output", &output_, "The safetensors file to write", true},
        {"--precision", &precision_,
         "Store the weights as f32, f16 or bf16 (default: as they are)"},
        {"--weights", &weights_, "Store the matrices as int8, with a scale for each row"},
    });
  }

  int run(const Context& context) override {
    refuse_overwrite(output_, model_);
    std::vector<StoredLayer> layers = read_layers(model_, choice_.read_options());
    if (!weights_.empty() && (weights_ != "int8" || !precision_.empty())) {
      throw Error("convert takes either --weights int8, or --precision for any other type");
    }
    for (StoredLayer& layer : layers) {
      layer.is_int8 = !weights_.empty() || (layer.is_int8 && precision_.empty());
    }
    if (!precision_.empty()) {
      const DType dtype = dtype_of(parse_precision(precision_));
      for (StoredLayer& layer : layers) set_type(layer.weights, dtype);
    }
    save(output_, layers);
    print_layers(layers, context.json);
    for (const StoredLayer& layer : layers) note_assumptions(layer);
    return kExitGood;
  }

 private:
  static void set_type(Weights& weights, DType dtype) {
    for (LayerWeights& layer : weights) {
      for (const WeightField& field : kWeightFields) {
        if (Tensor& tensor = layer.*field.member) tensor = tensor.to(dtype);
      }
    }
  }

  std::string model_;
  std::string output_;
  std::string precision_;
  std::string weights_;
  LayerChoice choice_;
};

const Registration<Convert> kConvert("convert", "Writes a model's recurrent layers as safetensors");

}  // namespace
}  // namespace rondo::cli
