#include <levin/callbacks/lambda_callback.h>
#include <levin/optim/schedulers.h>
#include <levin/plugins/precision/mixed_precision.h>
#include <levin/trainer/trainer.h>
#include <levin/trainer/tuner/batch_size_finder.h>
#include <levin/trainer/tuner/lr_finder.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/simulated_gpu.h"
#include "support/temp_dir.h"

#include <cmath>

namespace levin::testing {
namespace {

/// The loss is (w - 1)^2, so SGD diverges at rates above 1.
struct Parabola : OneWeight {
  torch::Tensor training_step(const Batch& /*batch*/, int64_t /*batch_idx*/) override {
    return (weight - 1).square();
  }
};

/// Needs a megabyte of its device for each sample.
struct Hungry : Regressor {
  torch::Tensor training_step(const Batch& batch, int64_t batch_idx) override {
    const torch::Tensor scratch = torch::empty({batch[0].size(0), 250000}, batch[0].options());
    return Regressor::training_step(batch, batch_idx);
  }
};

DataLoader thousand_samples(int64_t batch_size) { return regression_data(1000, {.batch_size = batch_size}); }

TEST_CASE("the sweep's rates and smoothed losses are those of a loop by hand") {
  const CapturedMessages messages;
  const std::string mode = GENERATE("exponential", "linear");
  const int64_t accumulate = GENERATE(1, 2);
  Parabola model;
  const LRFindResult result = lr_find({.accumulate_grad_batches = accumulate}, model, numbers({0, 0, 0}),
                                      {.max_lr = 0.1, .min_lr = 1e-4, .mode = mode, .num_training = 31});
  REQUIRE(result.lr.size() == 31);
  double error = -1;
  double sum = 0;
  double weight = 0;
  for (int step = 0; step < 31; ++step) {
    const double rate = mode == "linear" ? 1e-4 + step * 0.0999 / 30 : std::pow(10, step / 10.0 - 4);
    sum = 0.98 * sum + error * error;
    weight = 0.98 * weight + 1;
    CHECK(result.lr[step] == Approx(rate));
    CHECK(result.loss[step] == Approx(sum / weight));
    error *= 1 - 2 * rate;
  }
}

TEST_CASE("the sweep stops when the loss diverges, and suggests a rate that trains") {
  const CapturedMessages messages;
  const TempDir folder;
  Parabola model;
  LRFindResult result = lr_find({}, model, numbers({0}), {.max_lr = 1000});
  CHECK(result.lr.size() < 100);
  CHECK(result.lr.back() > 1);
  REQUIRE(result.suggestion());
  CHECK(*result.suggestion() > 0.01);
  CHECK(*result.suggestion() < 0.5);
  CHECK(!result.suggestion(1000, 1000));

  result.loss.back() = NAN;
  result.plot(folder / "plots/lr.svg");
  CHECK_THAT(read_file(folder / "plots/lr.svg"),
             Has("<polyline") && Has("<circle") && Has(">0.01<") && !Has("nan"));
  LRFindResult().plot(folder / "empty.svg");
  CHECK_THAT(read_file(folder / "empty.svg"), Has("</svg>") && !Has("nan"));
  CHECK_ERROR(result.plot(folder.path()), std::runtime_error, Has(folder.path().string()));
}

TEST_CASE("tuning leaves no trace on the module, the random state or the disk") {
  struct Busy : Regressor {
    torch::Tensor training_step(const Batch& batch, int64_t batch_idx) override {
      output->eval();
      if (steps.add_(1).item<double>() == fail_at) throw std::runtime_error("broken");
      return Regressor::training_step(batch, batch_idx);
    }
    std::vector<std::shared_ptr<Callback>> configure_callbacks() override {
      return {lambda_callback({.on_fit_start = [this](Context&) { called = true; }})};
    }
    torch::Tensor steps = register_buffer("steps", torch::zeros({}));
    double fail_at = -1;
    bool called = false;
  };
  const CapturedMessages messages;
  const TempDir folder;
  const SimulatedGpus gpus;
  const Busy untouched;
  Busy model;
  model.dropout = 0.5;
  model.make_optimizers = [](Regressor& self) {
    const auto optimizer = optim::adam(self.parameters());
    return OptimizerConfig{.interval = Interval::step,
                           .optimizer = optimizer,
                           .scheduler = optim::one_cycle_lr(optimizer, {.max_lr = 1, .total_steps = 2})};
  };
  const torch::Tensor gradient = torch::ones_like(model.output->bias);
  model.output->bias.mutable_grad() = gradient;
  const TrainerOptions options = {.accelerator = GENERATE("cpu", "sim"),
                                  .default_root_dir = folder.path(),
                                  .max_epochs = 1,
                                  .precision = GENERATE("32", "bf16-true")};
  torch::manual_seed(3);
  const torch::Tensor next = torch::rand({1});
  torch::manual_seed(3);

  CHECK(lr_find(options, model, regression_data(8), {.max_lr = 0.01, .num_training = 12}).lr.size() == 12);
  CHECK(scale_batch_size(options, model, thousand_samples, {.max_val = 4}) == 4);
  model.fail_at = 2;
  CHECK_ERROR(lr_find(options, model, regression_data(8)), std::runtime_error, Has("broken"));
  CHECK_ERROR(scale_batch_size(options, model, thousand_samples), std::runtime_error, Has("broken"));

  CHECK(same_weights(model, untouched));
  CHECK(model.output->bias.grad().is_same(gradient));
  CHECK(gradient.item<double>() == 1);
  CHECK(!model.hidden->bias.grad().defined());
  CHECK(model.output->is_training());
  CHECK(!model.called);
  CHECK(torch::rand({1}).equal(next));
  CHECK(std::filesystem::is_empty(folder.path()));
  CHECK(gpus.allocated_bytes(0) == 0);
}

TEST_CASE("the batch size found is the largest that the device holds") {
  const CapturedMessages messages;
  SimulatedGpus gpus;
  gpus.set_free_memory(0, 21'500'000);
  const TrainerOptions options = {.accelerator = "sim"};
  Hungry model;
  CHECK(scale_batch_size(options, model, thousand_samples) == 16);
  CHECK(scale_batch_size(options, model, thousand_samples, {.margin = 0, .mode = "binsearch"}) == 21);
  CHECK(scale_batch_size(options, model, thousand_samples,
                         {.init_val = 100, .margin = 0.1, .mode = "binsearch"}) == 18);
  CHECK(scale_batch_size(options, model, thousand_samples, {.init_val = 64}) == 16);
  CHECK(scale_batch_size(options, model, thousand_samples, {.max_trials = 2}) == 4);
  CHECK(scale_batch_size(options, model, thousand_samples, {.max_val = 11, .mode = "binsearch"}) == 11);
  gpus.set_free_memory(0, 500'000);
  CHECK_MISCONFIGURED(scale_batch_size(options, model, thousand_samples), Has("down to 1"));
}

TEST_CASE("the search knows how cuDNN reports a lack of memory") {
  struct Refusing : Regressor {
    torch::Tensor training_step(const Batch& batch, int64_t batch_idx) override {
      TORCH_CHECK(batch[0].size(0) <= most, message);
      return Regressor::training_step(batch, batch_idx);
    }
    int64_t most = 5;
    std::string message;
  } model;
  model.message =
      GENERATE("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
               "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
               "GET was unable to find an engine to execute this computation",
               "FIND was unable to find an engine to execute this computation after trying 0 plans.",
               "Unable to find a valid cuDNN algorithm to run convolution");
  const CapturedMessages messages;
  const auto loader = [](int64_t size) { return regression_data(40, {.batch_size = size}); };
  CHECK(scale_batch_size({}, model, loader, {.init_val = 4}) == 4);
  // Some of these have other causes too, which the error must not hide.
  model.most = 0;
  CHECK_MISCONFIGURED(scale_batch_size({}, model, loader), Has(model.message));
}

TEST_CASE("the search ends with the data") {
  const CapturedMessages messages;
  Regressor model;
  const bool drop_last = GENERATE(false, true);
  const auto loader = [&](int64_t size) {
    return regression_data(20, {.batch_size = size, .drop_last = drop_last});
  };
  CHECK(scale_batch_size({}, model, loader) == (drop_last ? 16 : 32));
}

TEST_CASE("the finders name what they cannot work with") {
  const CapturedMessages messages;
  Regressor model;
  CHECK_MISCONFIGURED(lr_find({}, model, regression_data(2), {.min_lr = 2}), Has("min_lr=2"));
  CHECK_MISCONFIGURED(lr_find({}, model, regression_data(2), {.mode = "log"}), Has("mode=\"log\""));
  CHECK_MISCONFIGURED(scale_batch_size({}, model, thousand_samples, {.init_val = 0}), Has("init_val=0"));
  model.make_optimizers = [](Regressor& self) -> Optimizers {
    return {{.optimizer = optim::sgd(self.hidden->parameters())},
            {.optimizer = optim::sgd(self.output->parameters())}};
  };
  CHECK_MISCONFIGURED(lr_find({}, model, regression_data(2)), Has("returned 2"));

  struct Skipping : OneWeight {
    torch::Tensor training_step(const Batch& /*batch*/, int64_t /*batch_idx*/) override { return {}; }
  } skipping;
  CHECK_MISCONFIGURED(lr_find({}, skipping, numbers({1})), Has("return its loss"));
}

TEST_CASE("A trial leaves a precision plugin's loss scale as it was") {
  const CapturedMessages silence;
  const auto precision = std::make_shared<MixedPrecision>(torch::kFloat16);
  const TrainerOptions options = quiet({.max_steps = 3, .plugins = {precision}});
  Regressor model;
  Trainer(options).fit(model, regression_data(3));
  const State before = precision->state_dict();
  lr_find(options, model, regression_data(8), {.max_lr = 1e3, .num_training = 20});
  CHECK(precision->state_dict() == before);
}

}  // namespace
}  // namespace levin::testing
