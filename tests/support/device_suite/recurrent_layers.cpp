#include <levin/core/activation_checkpoint.h>
#include <levin/trainer/trainer.h>

#include "support/device_suite/classifier.h"
#include "support/device_suite/suite.h"
#include "support/temp_dir.h"

#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>

#include <set>

namespace levin::testing {
namespace {

using device_checks::expect;
using device_checks::expect_close;

/// Reads a picture in three strips, with dropout between two LSTM layers, and hands on what it remembers.
struct StripReader : Classifier {
  explicit StripReader(bool checkpointed = false) {
    const torch::nn::Linear embed = register_module("embed", torch::nn::Linear(12, 8));
    const torch::nn::LSTM lstm = register_module(
        "lstm", torch::nn::LSTM(torch::nn::LSTMOptions(8, 36).num_layers(2).dropout(0.5).batch_first(true)));
    const auto read = [this, embed, lstm](const torch::Tensor& images) {
      const torch::Tensor outputs =
          std::get<0>(lstm.ptr()->forward(embed.ptr()->forward(images.view({-1, 3, 12}))));
      types.insert(outputs.scalar_type());
      return outputs.select(1, -1).reshape({-1, 1, 6, 6});
    };
    torch::nn::Sequential all(torch::nn::Functional([=](const torch::Tensor& images) {
      return checkpointed ? activation_checkpoint(read, images) : read(images);
    }));
    all->extend(*layers);
    layers = all;
  }

  std::set<torch::Dtype> types;
};

torch::Tensor fit_reader(TestedGpus& gpus, bool checkpointed, TrainerOptions options,
                         const std::filesystem::path& from = {}, const std::filesystem::path& to = {}) {
  options.deterministic = true;
  StripReader model(checkpointed);
  Trainer trainer(on_devices(gpus.name(), {0}, options));
  trainer.fit(model, pictures(), pictures({.batch_size = 46}), {.ckpt_path = from});
  if (!to.empty()) trainer.save_checkpoint(model, to);
  return model.flat_weights();
}

void recurrent_dropout_resumes(TestedGpus& gpus) {
  const TempDir folder;
  fit_reader(gpus, false, {.max_steps = 2}, {}, folder / "saved.ckpt");
  expect_close(fit_reader(gpus, false, {.max_steps = 4}, folder / "saved.ckpt"),
               fit_reader(gpus, false, {.max_steps = 4}), 0, "the weights of a resumed and an unbroken run");
}

void recurrent_dropout_ignores_validation(TestedGpus& gpus) {
  expect_close(fit_reader(gpus, false, {.max_steps = 4, .val_check_interval = 2}),
               fit_reader(gpus, false, {.limit_val_batches = 0, .max_steps = 4}), 0,
               "the weights with and without validation");
}

void recurrent_dropout_is_replayed(TestedGpus& gpus) {
  expect_close(fit_reader(gpus, true, {.max_steps = 3}), fit_reader(gpus, false, {.max_steps = 3}), 1e-6,
               "the weights with and without activation_checkpoint");

  // Outside a run too, and each call has a mask of its own.
  const torch::Device device = gpus.manager().device(0);
  torch::nn::LSTM lstm(torch::nn::LSTMOptions(4, 16).num_layers(2).dropout(0.5));
  lstm->to(device);
  const auto outputs = std::make_shared<std::vector<torch::Tensor>>();
  const auto block = [outputs, layer = lstm.ptr()](const torch::Tensor& x) {
    const torch::Tensor output = std::get<0>(layer->forward(x));
    outputs->push_back(output.detach());
    return output.sum();
  };
  for (int pass = 0; pass < 2; ++pass)
    activation_checkpoint(block, torch::ones({2, 3, 4}, device)).backward();
  expect(outputs->at(0).equal(outputs->at(1)) && outputs->at(2).equal(outputs->at(3)),
         "a second call repeats the first");
  expect(!outputs->at(0).equal(outputs->at(2)), "two passes have different masks");
}

void recurrent_layers_keep_their_range(TestedGpus& gpus) {
  const auto types_in = [&](const char* precision, bool checkpointed) {
    StripReader model(checkpointed);
    Trainer(on_devices(gpus.name(), {0}, {.max_steps = 1, .precision = precision})).fit(model, pictures());
    return model.types;
  };
  for (const bool checkpointed : {false, true})
    expect(types_in("bf16-mixed", checkpointed) == std::set{torch::kFloat}, "bf16 runs an LSTM in float32");
  expect(types_in("16-mixed", false) == std::set{torch::kHalf},
         "float16, which scales the loss, runs it in float16");
}

}  // namespace

std::vector<DeviceCase> recurrent_layer_cases() {
  return {
      {"an LSTM's dropout resumes exactly", 1, recurrent_dropout_resumes},
      {"an LSTM's dropout is the same with and without validation", 1, recurrent_dropout_ignores_validation},
      {"an LSTM's dropout repeats under activation_checkpoint", 1, recurrent_dropout_is_replayed},
      {"an LSTM runs in float16 only with a loss scale", 1, recurrent_layers_keep_their_range}};
}

}  // namespace levin::testing
