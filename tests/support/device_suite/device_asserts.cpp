// A label out of range fails an assert in a kernel, after which the process can never use that device again.
#include <levin/core/internal/text.h>
#include <levin/optim/optimizers.h>
#include <levin/optim/schedulers.h>
#include <levin/trainer/device_env.h>
#include <levin/trainer/trainer.h>

#include "support/device_suite/classifier.h"
#include "support/device_suite/suite.h"
#include "support/temp_dir.h"

#include <torch/nn/functional/loss.h>

namespace levin::testing {
namespace {

using device_checks::expect;

/// Its labels are wrong from the second epoch's second batch on, on the last rank's last device.
struct Mislabelled : Classifier {
  explicit Mislabelled(bool seed = true) : Classifier({}, seed) {}
  std::shared_ptr<Module> replicate() const override { return std::make_shared<Mislabelled>(false); }

  torch::Tensor training_step(const Batch& batch, int64_t batch_idx) override {
    const bool wrong = context().current_epoch() > 0 && batch_idx > 0 &&
                       context().global_rank() == context().world_size() - 1 &&
                       (!context().use_dp() || batch[1].device().index() == 1);
    torch::Tensor loss =
        torch::nn::functional::cross_entropy(layers->forward(batch[0]), batch[1] + (wrong ? 100 : 0));
    if (wrong && pins_memory) {
      // Freeing this block needs the device, and so throws in a destructor.
      const torch::Tensor own = torch::ones({4}).pin_memory();
      static_cast<void>((loss + own.to(loss.device(), /*non_blocking=*/true).sum()).item<float>());
    }
    log("train_loss", loss, {.on_epoch = true, .on_step = true});
    return loss;
  }

  Optimizers configure_optimizers() override {
    optimizer = optim::sgd(parameters(), {.lr = 0.05});
    return OptimizerConfig{.interval = Interval::step,
                           .optimizer = optimizer,
                           .scheduler = optim::exponential_lr(optimizer, {.gamma = 0.9})};
  }

  bool pins_memory = false;
};

size_t times_in(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void expect_advice(const std::string& text) {
  for (const char* part : {"device-side assert", "a label or an index", "CUDA_LAUNCH_BLOCKING=1"})
    expect(times_in(text, part) > 0, internal::str("the error has '", part, "', but it is: ", text));
}

void expect_one_error(const std::string& output, const std::filesystem::path& /*folder*/) {
  expect_advice(output);
  expect(times_in(output, "CUDA_LAUNCH_BLOCKING=1") == 1, "there is one error, but the output is: " + output);
}

/// The first epoch's values and checkpoint.
void expect_earlier_files(const std::filesystem::path& folder) {
  bool logged = false;
  bool saved = false;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().filename() == "metrics.csv")
      logged = times_in(read_file(entry.path()), "train_loss_epoch") > 0;
    if (entry.path().extension() != ".ckpt") continue;
    Classifier model;
    const Metrics values = Trainer(on_devices("cpu", {}, {.enable_progress_bar = false}))
                               .validate(model, pictures(), {.ckpt_path = entry.path(), .verbose = false});
    expect(std::isfinite(values["val_loss"]), "the checkpoints hold finite weights");
    saved = true;
  }
  expect(logged, "the first epoch's values reached metrics.csv");
  expect(saved, "the first epoch's checkpoint is there");
}

TrainerOptions three_epochs_in(const std::filesystem::path& folder) {
  return {.default_root_dir = folder,
          .enable_model_summary = false,
          .enable_progress_bar = false,
          .max_epochs = 3};
}

void assert_is_thrown(TestedGpus& gpus, const std::vector<int>& ids, const DataLoaderOptions& loading,
                      int precision) {
  const TempDir folder;
  TrainerOptions options = on_devices(gpus.name(), ids, three_epochs_in(folder.path()));
  options.precision = precision;
  std::string message = "none";
  try {
    Mislabelled model;
    Trainer(options).fit(model, pictures(loading), pictures(loading));
  } catch (const c10::Error& error) {
    message = internal::message_of(error);
  }
  expect_one_error(message, {});
  expect_earlier_files(folder.path());
}

void assert_meets_own_memory(TestedGpus& gpus) {
  Mislabelled model;
  model.pins_memory = true;
  Trainer(on_devices(gpus.name(), {0}, three_epochs_in("run"))).fit(model, pictures());
}

void assert_on_one_rank(TestedGpus& gpus) {
  Mislabelled model;
  TrainerOptions options = on_devices(gpus.name(), {0, 1}, three_epochs_in("run"));
  options.strategy = "ddp";
  Trainer(options).fit(model, pictures({.batch_size = 5}));
}

void assert_in_own_loop(TestedGpus& gpus) {
  DeviceEnv env({.accelerator = gpus.name(), .devices = std::vector{0}});
  Classifier model;
  env.to_device(model);
  for (const Batch& loaded : pictures({.batch_size = 11, .num_workers = 1, .pin_memory = true})) {
    const Batch batch = env.to_device(loaded);
    const torch::Tensor loss =
        torch::nn::functional::cross_entropy(model.layers->forward(batch[0]), batch[1] + 100);
    env.backward(loss);
    static_cast<void>(loss.item<float>());
  }
}

}  // namespace

std::vector<DeviceCase> device_assert_cases() {
  const auto thrown = [](std::string name, const std::vector<int>& ids, const DataLoaderOptions& loading,
                         int precision = 32) {
    return DeviceCase{std::move(name), static_cast<int>(ids.size()),
                      [=](TestedGpus& gpus) { assert_is_thrown(gpus, ids, loading, precision); }};
  };
  const DataLoaderOptions pinned = {.batch_size = 11, .num_workers = 2, .pin_memory = true};
  return {thrown("a bad label is one clear error", {0}, {.batch_size = 11}),
          thrown("a bad label is one clear error with pinned batches", {0}, pinned),
          thrown("a bad label is one clear error in float16 with a schedule", {0}, {.batch_size = 11}, 16),
          thrown("a bad label is one clear error under dp", {0, 1}, pinned),
          {"a bad label is one clear error with the program's own pinned memory", 1, assert_meets_own_memory,
           [](const std::string& output, const std::filesystem::path& folder) {
             expect_one_error(output, folder);
             expect_earlier_files(folder);
           }},
          {"a bad label is one clear error under DeviceEnv", 1, assert_in_own_loop, expect_one_error},
          {"a bad label on one rank ends all ranks", 2, assert_on_one_rank,
           [](const std::string& output, const std::filesystem::path& folder) {
             expect_advice(output);
             expect_earlier_files(folder);
           }}};
}

}  // namespace levin::testing
