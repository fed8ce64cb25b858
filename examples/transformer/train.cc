// Trains a small transformer. The model is written for one device, and only its layouts change.
//
//   HEDDLE_MESH=data=2,model=2 train_transformer [STEPS [CHECKPOINT]]

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "api/tensor/checkpoint.h"
#include "api/tensor/function.h"
#include "api/tensor/nn.h"
#include "api/tensor/operations.h"
#include "api/tensor/random.h"

namespace heddle::tensor {
namespace {

constexpr int64_t kVocabulary = 32, kWidth = 32, kHeads = 4, kLayers = 2, kLength = 16, kBatch = 8;
constexpr double kMeanDecay = 0.9, kSquareDecay = 0.99;
constexpr int64_t kStepsBetweenSaves = 10;

using Named = std::map<std::string, Tensor>;

/// Splits each dimension along the named axis, if the mesh has it.
Layout layoutOn(const Mesh& mesh, const std::vector<std::string>& wishes) {
  std::vector<Layout::Axes> dims;
  for (const std::string& wish : wishes) {
    const bool exists = std::ranges::count(mesh.axes(), wish, &Axis::name) > 0;
    dims.push_back(exists ? Layout::Axes{wish} : Layout::Axes());
  }
  return *Layout::create(mesh, dims);
}

/// Each device draws only its own piece, and the values are the same on every mesh.
Named initialWeights(const Mesh& mesh) {
  Named weights;
  const auto matrix = [&](const std::string& name, const Shape& shape,
                          const std::vector<std::string>& split = {"", ""}) {
    const Tensor value = random::normal(weights.size(), shape, 0, 0.5 / std::sqrt(shape[0]),
                                        {.layout = layoutOn(mesh, split)});
    weights[name] = value;
  };
  matrix("embedding", {kVocabulary, kWidth});
  matrix("positions", {kLength, kWidth});
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = std::to_string(layer) + ".";
    for (const char* name : {"query", "key", "value"})
      matrix(prefix + name, {kWidth, kWidth}, {"", "model"});
    matrix(prefix + "out", {kWidth, kWidth}, {"model", ""});
    matrix(prefix + "up", {kWidth, 4 * kWidth}, {"", "model"});
    matrix(prefix + "down", {4 * kWidth, kWidth}, {"model", ""});
  }
  matrix("head", {kWidth, kVocabulary});
  return weights;
}

Tensor lossOf(const Named& weights, const Tensor& tokens, const Tensor& targets) {
  Tensor x = embedding(weights.at("embedding"), tokens) + weights.at("positions");
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto linear = [&](const Tensor& input, const char* name) {
      return matmul(input, weights.at(std::to_string(layer) + "." + name));
    };
    const Tensor h = nn::rmsNorm(x);
    const auto heads = [&](const char* name) {
      return moveAxis(reshape(linear(h, name), {kBatch, kLength, kHeads, -1}), {2}, {1});
    };
    const Tensor mixed =
        nn::attention(heads("query"), heads("key"), heads("value"), {.causal = true});
    x = x + linear(reshape(moveAxis(mixed, {1}, {2}), x.shape()), "out");
    x = x + linear(nn::gelu(linear(nn::rmsNorm(x), "up")), "down");
  }
  return mean(nn::crossEntropy(matmul(nn::rmsNorm(x), weights.at("head")), targets));
}

/// Tokens and their successors. Each sequence counts in steps of 1, 2 or 3.
Tensors batchAt(const Mesh& mesh, const Tensor& step) {
  const CreateOptions byExample = {.layout = layoutOn(mesh, {"data", ""})};
  const Tensor starts =
      random::integers(random::fold(1, step), {kBatch, 1}, 0, kVocabulary, byExample);
  const Tensor strides = random::integers(random::fold(2, step), {kBatch, 1}, 1, 4, byExample);
  const Tensor text = starts + strides * arange(0, kLength);
  return {remainder(text, kVocabulary), remainder(text + strides, kVocabulary)};
}

class Trainer {
 public:
  Status initialize(const Named& weights) {
    for (const auto& [name, value] : weights) {
      names_.push_back(name);
      HEDDLE_TRY(state_[name].assign(value));
      for (const char* moment : {"/mean", "/square"})
        HEDDLE_TRY(state_[name + moment].assign(zerosLike(value)));
    }
    return {};
  }

  /// One update by Adam. `step` counts from 0.
  Result<Tensors> update(const Tensors& batch, const Tensor& step) {
    Tensors values;
    for (const std::string& name : names_) values.push_back(state_[name]);
    const auto loss = [&](const Tensors& parameters) {
      Named weights;
      for (size_t i = 0; i < names_.size(); ++i) weights[names_[i]] = parameters[i];
      return Tensors{lossOf(weights, batch[0], batch[1])};
    };
    HEDDLE_ASSIGN(const Differentiated result, valueAndGrad(loss, values));
    const Tensor rate =
        1e-2 * sqrt(1 - pow(kSquareDecay, step + 1)) / (1 - pow(kMeanDecay, step + 1));
    for (size_t i = 0; i < names_.size(); ++i) {
      const Tensor& g = result.gradients[i];
      const Variable& mean = state_[names_[i] + "/mean"];
      const Variable& square = state_[names_[i] + "/square"];
      HEDDLE_TRY(mean.assign(kMeanDecay * mean.read() + (1 - kMeanDecay) * g));
      HEDDLE_TRY(square.assign(kSquareDecay * square.read() + (1 - kSquareDecay) * g * g));
      HEDDLE_TRY(state_[names_[i]].assign(values[i] - rate * mean / (sqrt(square) + 1e-6)));
    }
    return result.values;
  }

  Status save(Context& context, const std::string& path, int64_t steps) const {
    return saveCheckpoint(context, path, Named(state_.begin(), state_.end()),
                          {{"steps", std::to_string(steps)}});
  }

  /// Gives the number of steps that were done.
  Result<int64_t> restore(const std::string& path) const {
    HEDDLE_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(path));
    for (const auto& [name, variable] : state_)
      HEDDLE_TRY(variable.assign(checkpoint.load(name, variable.read().layout())));
    const auto steps = checkpoint.metadata().find("steps");
    if (steps == checkpoint.metadata().end()) return invalidArgument("{} has no steps", path);
    return std::strtoll(steps->second.c_str(), nullptr, 10);
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, Variable> state_;
};

Status train(int64_t steps, const std::string& checkpoint) {
  HEDDLE_ASSIGN(Context context, Context::create());
  HEDDLE_ASSIGN(const Mesh mesh, context.configuredMesh());
  const Defaults scope = Defaults::useMesh(mesh);
  Trainer trainer;
  HEDDLE_TRY(trainer.initialize(initialWeights(mesh)));
  int64_t step = 0;
  if (std::filesystem::exists(checkpoint)) {
    HEDDLE_ASSIGN(step, trainer.restore(checkpoint));
  }

  const Function update(context, "update", [&](const Tensors& arguments) {
    return trainer.update(batchAt(mesh, arguments[0]), arguments[0]);
  });
  for (; step < steps; ++step) {
    HEDDLE_ASSIGN(const Tensors results, update({step}));
    HEDDLE_ASSIGN(const double loss, toDouble(results[0]));
    if (context.processIndex() == 0) fmt::print("step {} loss {:.6f}\n", step, loss);
    if (!checkpoint.empty() && (step + 1) % kStepsBetweenSaves == 0)
      HEDDLE_TRY(trainer.save(context, checkpoint, step + 1));
  }
  return {};
}

}  // namespace
}  // namespace heddle::tensor

int main(int argc, char** argv) {
  const heddle::Status status = heddle::tensor::train(
      argc > 1 ? std::strtoll(argv[1], nullptr, 10) : 100, argc > 2 ? argv[2] : "");
  if (!status.ok()) fmt::print(stderr, "train_transformer: {}\n", status.message());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
