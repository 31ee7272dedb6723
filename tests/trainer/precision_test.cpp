#include <levin/core/weights.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/resize_parameter.h>
#include <levin/optim/schedulers.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/precision/apex_precision.h>
#include <levin/plugins/precision/mixed_precision.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/references.h"
#include "support/simulated_gpu.h"
#include "support/temp_dir.h"

namespace levin::testing {
namespace {

std::shared_ptr<PrecisionPlugin> scaled_by_1024(const char* level) {
  return apex_precision(level, {.init_scale = 1024});
}

// Two weights that start at 1. A batch's gradient is its value times `direction`.
struct Slope : Module {
  torch::Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
    return (weight.to(torch::kFloat32) * direction.to(weight.device())).sum() *
           batch[0].sum().to(torch::kFloat32);
  }
  Optimizers configure_optimizers() override { return config = make_optimizer(parameters()); }
  void on_train_batch_end(const torch::Tensor& /*loss*/, const Batch& /*batch*/,
                          int64_t /*batch_idx*/) override {
    const State now =
        State::dict({{"weight", weight.detach()}, {"optimizer", optim::state_dict(*config.optimizer)}});
    history.push_back(now.map_tensors([](const torch::Tensor& tensor) { return tensor.clone(); }));
    if (after_batch) after_batch();
  }

  torch::Tensor weight = register_parameter("weight", torch::ones(2));
  torch::Tensor direction = torch::tensor({0.6F, 0.8F});
  std::function<OptimizerConfig(std::vector<torch::Tensor>)> make_optimizer;
  std::function<void()> after_batch;
  OptimizerConfig config = {.optimizer = nullptr};
  std::vector<State> history;
};

auto plain_sgd(bool fused, double lr) {
  return [=](const std::vector<torch::Tensor>& p) -> OptimizerConfig {
    return {.optimizer = fused ? optim::sgd(p, {.lr = lr}) : std::make_shared<torch::optim::SGD>(p, lr)};
  };
}

TEST_CASE("An overflow leaves weights, moments and the schedule where they were, and halves the scale") {
  const CapturedMessages messages;
  const SimulatedGpus gpus;
  const bool fused = GENERATE(true, false);
  const char* level = GENERATE("O1", "O2");
  const char* accelerator = GENERATE("cpu", "sim");
  CAPTURE(fused, level, accelerator);
  const auto run = [&](const std::vector<double>& gradients) {
    Slope model;
    model.make_optimizer = [&](const std::vector<torch::Tensor>& p) -> OptimizerConfig {
      const optim::OptimizerPtr adam =
          fused ? optim::adam(p, {.lr = 0.1}) : std::make_shared<torch::optim::Adam>(p, 0.1);
      return {.interval = Interval::step,
              .optimizer = adam,
              .scheduler = optim::exponential_lr(adam, {.gamma = 0.5})};
    };
    const auto plugin = scaled_by_1024(level);
    Trainer(quiet({.accelerator = accelerator, .devices = 1, .max_epochs = 1, .plugins = plugin}))
        .fit(model, numbers(gradients));
    return std::pair(model.history, plugin->state_dict()["scale"].as_double());
  };
  const auto [history, scale] = run({1, INFINITY, 2});
  CHECK(history[1] == history[0]);
  CHECK(history[2] != history[1]);
  CHECK(history[2] == run({1, 2}).first[1]);
  CHECK(scale == 512);
}

TEST_CASE("Clipping sees true gradients, whatever the loss scale") {
  const CapturedMessages messages;
  Slope model;
  model.make_optimizer = plain_sgd(GENERATE(true, false), 1);
  Trainer(quiet({.gradient_clip_val = 1, .max_epochs = 1, .plugins = scaled_by_1024(GENERATE("O1", "O2"))}))
      .fit(model, numbers({10}));
  CHECK((1 - model.weight).norm().item<double>() == Approx(1).epsilon(1e-3));
}

TEST_CASE("A layer that is first called without gradients still learns under autocast") {
  const CapturedMessages messages;
  struct Peeking : Regressor {
    torch::Tensor training_step(const Batch& batch, int64_t batch_idx) override {
      {
        const torch::NoGradGuard no_grad;
        CHECK(forward(batch[0]).element_size() == 2);
      }
      return Regressor::training_step(batch, batch_idx);
    }
  };
  const char* precision = GENERATE("bf16", "16");
  Peeking peeking;
  Regressor plain;
  for (Regressor* model : {static_cast<Regressor*>(&peeking), &plain}) {
    Trainer(quiet({.max_epochs = 1, .precision = precision}))
        .fit(*model, regression_data(64, {.batch_size = 8}));
  }
  CHECK(same_weights(peeking, plain));
  CHECK_FALSE(same_weights(peeking, Regressor()));
}

struct Normed : Regressor {
  torch::Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
    const torch::Tensor prediction = output(norm(hidden(batch[0])).tanh());
    types = {batch[0].scalar_type(), prediction.scalar_type()};
    return torch::mse_loss(prediction, batch[1]);
  }

  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(8));
  std::vector<torch::Dtype> types;
};

TEST_CASE("Each precision uses its own types, and trains to nearly the 32-bit weights") {
  const CapturedMessages messages;
  struct Case {
    const char *precision, *level;
    torch::Dtype weights, norm, inputs, products;
  };
  constexpr auto f64 = torch::kFloat64, f32 = torch::kFloat32, f16 = torch::kFloat16, b16 = torch::kBFloat16;
  const Case c = GENERATE_COPY(Case{"64", "", f64, f64, f64, f64}, Case{"bf16-true", "", b16, b16, b16, b16},
                               Case{"16-true", "", f16, f16, f16, f16}, Case{"bf16", "", f32, f32, f32, b16},
                               Case{"", "O0", f32, f32, f32, f32}, Case{"", "o1", f32, f32, f32, f16},
                               Case{"", "O2", f16, f32, f16, f16}, Case{"", "O3", f16, f16, f16, f16});
  const SimulatedGpus gpus;
  const char* accelerator = GENERATE("cpu", "sim");
  CAPTURE(c.precision, c.level, accelerator);
  const DataLoader data = regression_data(64, {.batch_size = 16});
  Normed expected;
  Trainer(quiet({.max_epochs = 2})).fit(expected, data);

  TrainerOptions options = quiet({.accelerator = accelerator, .devices = 1, .max_epochs = 2});
  if (*c.precision != '\0') options.precision = c.precision;
  if (*c.level != '\0') options.plugins = scaled_by_1024(c.level);
  Normed model;
  Trainer(options).fit(model, data);
  CHECK(model.types == std::vector{c.inputs, c.products});
  CHECK(model.hidden->weight.scalar_type() == c.weights);
  CHECK(model.norm->running_var.scalar_type() == c.norm);
  CHECK(model.norm->num_batches_tracked.scalar_type() == torch::kInt64);
  CHECK_EMPTY(first_difference(state_dict(model), state_dict(expected), c.products == b16 ? 2e-2 : 3e-3));
}

TEST_CASE("Master weights add up updates that float16 alone would lose") {
  const CapturedMessages messages;
  const auto trained = [](const char* level) {
    Slope model;
    model.make_optimizer = plain_sgd(true, 1e-4);
    Trainer(quiet({.max_epochs = 1, .plugins = scaled_by_1024(level)}))
        .fit(model, numbers(std::vector(50, 1.0)));
    return model.weight[1].item<double>();
  };
  CHECK(trained("O3") == 1);
  CHECK(trained("O2") == Approx(0.996).margin(3e-4));
  CHECK_MISCONFIGURED(apex_precision("02"), Has("'02'") && Has("letter O"));
}

TEST_CASE("Master weights follow a weight that is clamped or grown during the fit") {
  const CapturedMessages messages;
  Slope model;
  model.make_optimizer = plain_sgd(GENERATE(true, false), 1);
  model.direction = torch::ones(1);
  model.after_batch = [&] {
    if (model.history.size() == 1) model.weight.detach()[0].fill_(8);
    if (model.history.size() != 2) return;
    optim::grow_parameter(*model.config.optimizer, model.weight, torch::zeros(1));
    model.context().parameters_changed();
  };
  Trainer(quiet({.max_epochs = 1, .plugins = scaled_by_1024("O2")})).fit(model, numbers({1, 1, 1}));
  CHECK(model.weight.equal(torch::tensor({6, -2, -1}, torch::kFloat16)));
}

TEST_CASE("A checkpoint keeps the scaler, the master weights and their moments exactly") {
  const CapturedMessages messages;
  const char* level = GENERATE("O1", "O2");
  const int kind = GENERATE(0, 1, 2);
  CAPTURE(level, kind);
  const TempDir folder;
  const auto run = [&](int64_t steps, const std::filesystem::path& from, const char* to) {
    Normed model;
    model.make_optimizers = [&](Regressor& m) -> Optimizers {
      if (kind == 0) return optim::adamw(m.parameters(), {.lr = 1e-3});
      if (kind == 1) return std::make_shared<torch::optim::Adam>(m.parameters(), 1e-3);
      return std::make_shared<torch::optim::Adagrad>(m.parameters(), 1e-3);
    };
    Trainer trainer(quiet(
        {.max_steps = steps, .plugins = apex_precision(level, {.growth_interval = 3, .init_scale = 64})}));
    trainer.fit(model, regression_data(64, {.batch_size = 8}), {.ckpt_path = from});
    trainer.save_checkpoint(model, folder / to);
    return load_state(folder / to);
  };
  const State unbroken = run(12, {}, "unbroken.ckpt");
  run(5, {}, "part.ckpt");
  const State resumed = run(12, folder / "part.ckpt", "resumed.ckpt");
  for (const char* key : {"state_dict", "optimizer_states", "MixedPrecision"}) {
    CAPTURE(key);
    CHECK(resumed[key] == unbroken[key]);
  }
  CHECK(resumed["levin"]["precision_state"] == unbroken["levin"]["precision_state"]);
  CHECK(resumed["MixedPrecision"]["scale"].as_double() == 1024);
  CHECK(resumed["optimizer_states"][0]["state"][0].values().back().as_tensor().scalar_type() ==
        torch::kFloat32);
}

TEST_CASE("With a fused optimizer, float16 steps make no host read") {
  const CapturedMessages messages;
  struct Watched : Regressor {
    void on_train_batch_start(const Batch& /*batch*/, int64_t batch_idx) override {
      if (batch_idx == 2) gpus.clear_activity();
      if (batch_idx == 6) syncs = gpus.activity().host_syncs;
    }
    SimulatedGpus gpus;
    std::vector<std::string> syncs = {"never watched"};
  } model;
  model.make_optimizers = [](Regressor& m) { return optim::adamw(m.parameters()); };
  Trainer(quiet({.accelerator = "sim",
                 .devices = 1,
                 .gradient_clip_val = 1,
                 .max_epochs = 1,
                 .plugins = scaled_by_1024(GENERATE("O1", "O2"))}))
      .fit(model, regression_data(64, {.batch_size = 8}));
  CHECK_EMPTY(model.syncs);
}

TEST_CASE("A per-step schedule under float16 waits only for the step before, once the next is under way") {
  struct Scheduled : Module {
    torch::Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
      if (gpus != nullptr) waits_before_forward.push_back(gpus->activity().host_syncs);
      if (reads_rate) rates.push_back(context().optimizers()[0]->param_groups()[0].options().get_lr());
      return weight * batch[0].sum().to(torch::kFloat32);
    }
    Optimizers configure_optimizers() override {
      const auto sgd = optim::sgd(parameters(), {.lr = 1});
      return {{.interval = Interval::step,
               .optimizer = sgd,
               .scheduler = optim::exponential_lr(sgd, {.gamma = 0.5})}};
    }
    void on_train_batch_start(const Batch& /*batch*/, int64_t batch_idx) override {
      if (batch_idx == 1) gpus->clear_activity();
    }
    void lr_scheduler_step(LRScheduler& scheduler, std::optional<double> /*metric*/) override {
      scheduler.step();
      log("advanced", 1);
    }

    torch::Tensor weight = register_parameter("weight", torch::zeros({}));
    SimulatedGpus* gpus = nullptr;
    bool reads_rate = false;
    std::vector<double> rates;
    std::vector<std::vector<std::string>> waits_before_forward;
  };
  const CapturedMessages messages;
  SimulatedGpus gpus;
  Scheduled model;
  model.gpus = &gpus;
  model.reads_rate = GENERATE(false, true);
  Trainer(quiet({.accelerator = "sim", .devices = 1, .max_steps = 4, .plugins = scaled_by_1024("O1")}))
      .fit(model, numbers({1, INFINITY, 1, 1, 1}));
  CHECK(model.weight.item<double>() == -1.75);
  if (model.reads_rate) CHECK(model.rates == std::vector{1.0, 0.5, 0.5, 0.25});
  // The second step's alone, since the third's comes after the fourth's forward pass.
  CHECK(model.waits_before_forward.back() == std::vector<std::string>{"an event's synchronize"});
}

}  // namespace
}  // namespace levin::testing
