#include <levin/callbacks/gradient_accumulation_scheduler.h>
#include <levin/core/seed.h>
#include <levin/core/weights.h>
#include <levin/data/dataset.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/scripted.h"
#include "support/temp_dir.h"

#include <torch/torch.h>

#include <thread>

namespace levin::testing {
namespace {

using Steps = std::vector<int64_t>;

DataLoader ones(size_t count) { return numbers(std::vector<double>(count, 1)); }

// The global steps at which a fit of `train` validates.
Steps validated_at(TrainerOptions options, const DataLoader& train) {
  Scripted model;
  Steps steps;
  model.in_validation = [&](const Batch&, int64_t) { steps.push_back(model.context().global_step()); };
  options.num_sanity_val_steps = 0;
  Trainer(quiet(std::move(options))).fit(model, train, ones(1));
  return steps;
}

int64_t steps_of(const TrainerOptions& options, const DataLoader& train) {
  OneWeight model;
  Trainer trainer(quiet(options));
  CHECK(trainer.fit(model, train).stop_reason == StopReason::limit_reached);
  return trainer.global_step();
}

TEST_CASE("Limits end a fit") {
  CHECK(steps_of({.max_epochs = 2}, ones(5)) == 10);
  CHECK(steps_of({.max_epochs = 2, .max_steps = 7}, ones(5)) == 7);
  CHECK(steps_of({.max_epochs = 0}, ones(5)) == 0);
  CHECK(steps_of({.limit_train_batches = 3, .max_epochs = 2}, ones(5)) == 6);
  CHECK(steps_of({.limit_train_batches = 0.5, .max_epochs = 2}, ones(5)) == 4);
  CHECK(steps_of({.limit_train_batches = 0, .max_epochs = 2}, ones(5)) == 0);
  CHECK(steps_of({.max_steps = 12}, DataLoader(Counting())) == 12);
  CHECK(steps_of({.limit_train_batches = 4, .max_epochs = 2}, DataLoader(Counting())) == 8);
  CHECK(steps_of({.max_time = 0}, DataLoader(Counting())) <= 1);
  CHECK(steps_of({.fast_dev_run = 2, .max_epochs = 9}, ones(5)) == 2);
}

TEST_CASE("With no limit at all, a fit takes 1000 epochs and says so") {
  const CapturedMessages messages;
  CHECK(steps_of({}, ones(1)) == 1000);
  CHECK_THAT(messages.text, Has("max_epochs was not set"));
}

TEST_CASE("Validation runs at its interval") {
  CHECK(validated_at({.max_epochs = 2}, ones(4)) == Steps{4, 8});
  CHECK(validated_at({.check_val_every_n_epoch = 2, .max_epochs = 5}, ones(2)) == Steps{4, 8});
  CHECK(validated_at({.max_epochs = 2, .val_check_interval = 3}, ones(7)) == Steps{3, 6, 10, 13});
  CHECK(validated_at({.max_epochs = 1, .val_check_interval = 0.5}, ones(4)) == Steps{2, 4});
  CHECK(validated_at({.check_val_every_n_epoch = std::nullopt, .max_epochs = 3, .val_check_interval = 5},
                     ones(4)) == Steps{5, 10});
  CHECK(validated_at({.max_epochs = 2}, DataLoader(Counting(3))) == Steps{3, 6});
  CHECK(validated_at({.max_steps = 6, .val_check_interval = 3}, DataLoader(Counting())) == Steps{3, 6});
  CHECK(validated_at({.limit_val_batches = 0, .max_epochs = 1}, ones(2)).empty());
}

TEST_CASE("A stop request waits for min_epochs and min_steps, and for its window") {
  const auto stopped_at = [](const TrainerOptions& options) {
    Scripted model;
    model.in_training = [&](const Batch&, int64_t) { model.context().request_stop(); };
    Trainer trainer(quiet(options));
    CHECK(trainer.fit(model, ones(4)).stop_reason == StopReason::requested);
    return -model.value();
  };
  CHECK(stopped_at({.max_epochs = 9}) == 1);
  CHECK(stopped_at({.max_epochs = 9, .min_epochs = 2}) == 8);
  CHECK(stopped_at({.max_epochs = 9, .min_steps = 6}) == 6);
  CHECK(stopped_at({.accumulate_grad_batches = 2, .max_epochs = 9}) == 1);
}

TEST_CASE("Another thread can stop an endless fit, and the next fit runs on") {
  Scripted model;
  Trainer trainer(quiet({.max_epochs = -1}));
  const DataLoader endless{Counting()};
  model.in_training = [&](const Batch&, int64_t index) {
    if (index == 4) std::thread([&] { trainer.request_stop(); }).join();
  };
  CHECK(trainer.fit(model, endless).stop_reason == StopReason::requested);
  CHECK(trainer.global_step() == 5);
  CHECK(trainer.fit(model, endless, {.max_steps = 8}).stop_reason == StopReason::limit_reached);
  CHECK(model.value() == -36);
}

TEST_CASE("overfit_batches repeats the same batches") {
  Scripted model;
  std::vector<double> seen;
  model.in_training = [&](const Batch& batch, int64_t) { seen.push_back(batch[0].item<double>()); };
  Trainer(quiet({.max_epochs = 2, .overfit_batches = 2}))
      .fit(model, numbers({1, 2, 3, 4, 5, 6}, {.shuffle = true}));
  CHECK(seen == std::vector<double>{1, 2, 1, 2});
}

TEST_CASE("fast_dev_run leaves no files") {
  const TempDir dir;
  const CapturedMessages messages;
  Regressor model;
  Trainer({.default_root_dir = dir.path(), .fast_dev_run = 1})
      .fit(model, regression_data(4), regression_data(4));
  CHECK(std::filesystem::is_empty(dir.path()));
  CHECK_FALSE(same_weights(model, Regressor()));
}

TEST_CASE("Fitting in pieces equals one fit, and another module starts anew") {
  const DataLoader data = regression_data(20, {.batch_size = 4, .num_workers = 2, .shuffle = true});
  Regressor whole;
  std::optional<Regressor> pieces(std::in_place);
  whole.dropout = pieces->dropout = 0.3;
  seed_everything(1);
  Trainer(quiet({.max_steps = 12})).fit(whole, data, data);

  seed_everything(1);
  Trainer trainer(quiet({.max_epochs = 1}));
  for (const int64_t steps : {3, 5, 5, 9, 12}) trainer.fit(*pieces, data, data, {.max_steps = steps});
  CHECK(same_weights(*pieces, whole));
  CHECK(trainer.current_epoch() == 2);

  pieces.emplace();  // At the same address.
  trainer.fit(*pieces, data);
  CHECK(trainer.global_step() == 5);
  CHECK_FALSE(same_weights(*pieces, Regressor()));
}

struct ReplayBuffer : Dataset {
  std::vector<double> values;
  int64_t size() const override { return std::ssize(values); }
  Batch get(int64_t index) const override {
    if (values[index] < 0) throw std::domain_error("a negative sample");
    return {torch::tensor(values[index], torch::kDouble)};
  }
};

TEST_CASE("Fits that follow each other see a growing data set, with the optimizer's state") {
  struct WithMomentum : Scripted {
    Optimizers configure_optimizers() override {
      return std::make_shared<torch::optim::SGD>(parameters(), torch::optim::SGDOptions(1).momentum(0.5));
    }
  } model;
  const auto buffer = std::make_shared<ReplayBuffer>();
  const DataLoader data(buffer, {.num_workers = GENERATE(0, 2)});
  Trainer trainer(quiet());
  // Once between two fits, and once from the hook that starts an epoch.
  buffer->values = {4};
  CHECK(trainer.fit(model, data, {.max_epochs = 1}).stop_reason == StopReason::limit_reached);
  model.at_epoch_start = [&] { buffer->values.push_back(1); };
  trainer.fit(model, data, {.max_epochs = 2});
  CHECK(model.value() == -(4 + 6 + 4));
}

TEST_CASE("A stream that cannot start again ends the fit") {
  OneWeight model;
  Trainer trainer(quiet({.max_epochs = 5}));
  CHECK(trainer.fit(model, DataLoader(Counting(3, false))).stop_reason == StopReason::data_ended);
  CHECK(trainer.global_step() == 3);
}

TEST_CASE("Random draws in get and dropout give the same weights with any number of workers") {
  struct Noise : Dataset {
    int64_t size() const override { return 24; }
    Batch get(int64_t) const override { return {torch::randn(4), torch::rand(1)}; }
  };
  const auto trained = [](int workers) {
    auto model = std::make_unique<Regressor>();
    model->dropout = 0.5;
    seed_everything(7);
    Trainer(quiet({.max_epochs = 2}))
        .fit(*model, DataLoader(Noise(), {.batch_size = 4, .num_workers = workers, .shuffle = true}));
    return model;
  };
  CHECK(same_weights(*trained(0), *trained(1)));
  CHECK(same_weights(*trained(0), *trained(3)));
}

TEST_CASE("fit throws a worker's exception, and the Trainer can fit again") {
  const auto buffer = std::make_shared<ReplayBuffer>();
  buffer->values = {1, 2, -1, 4};
  const DataLoader data(buffer, {.num_workers = 2});
  OneWeight model;
  Trainer trainer(quiet({.max_epochs = 1}));
  CHECK_ERROR(trainer.fit(model, data), std::domain_error, Has("a negative sample"));
  CHECK_FALSE(model.has_context());
  buffer->values[2] = 3;
  trainer.fit(model, data);
  CHECK(model.value() == -10);
}

TEST_CASE("A DataModule is prepared, set up, reloaded and torn down") {
  struct Curriculum : DataModule {
    std::string calls;
    double level = 0;
    void prepare_data() override { calls += "prepare "; }
    void setup(Stage stage) override { calls += std::string(to_string(stage)) + " "; }
    void teardown(Stage) override { calls += "teardown"; }
    DataLoader train_dataloader() override {
      calls += "load ";
      return numbers({++level});
    }
  } data;
  OneWeight model;
  Trainer(quiet({.max_epochs = 5, .reload_dataloaders_every_n_epochs = 2})).fit(model, data);
  CHECK(data.calls == "prepare fit load load load teardown");
  CHECK(model.value() == -(1 + 1 + 2 + 2 + 3));
}

TEST_CASE("estimated_stepping_batches is known in configure_optimizers") {
  struct Asking : OneWeight {
    int64_t estimate = 0;
    Optimizers configure_optimizers() override {
      estimate = context().estimated_stepping_batches();
      return OneWeight::configure_optimizers();
    }
  } model;
  Trainer trainer(quiet({.accumulate_grad_batches = 2, .limit_train_batches = 5, .max_epochs = 3}));
  trainer.fit(model, ones(8));
  CHECK(model.estimate == 9);
  CHECK(trainer.global_step() == 9);
  CHECK_MISCONFIGURED(Trainer(quiet({.max_epochs = 1})).fit(model, DataLoader(Counting(2))),
                      Has("max_steps"));
}

TEST_CASE("channels_last lays out convolutions without changing what they learn") {
  struct Convolving : Module {
    torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(3, 4, 2));
    bool saw_channels_last = false;
    torch::Tensor training_step(const Batch&, int64_t) override {
      const torch::Tensor output = conv(torch::arange(96.F).reshape({2, 3, 4, 4}).sin());
      saw_channels_last = output.is_contiguous(at::MemoryFormat::ChannelsLast);
      return output.square().mean();
    }
    Optimizers configure_optimizers() override {
      return std::make_shared<torch::optim::SGD>(parameters(), 0.1);
    }
  } plain, fast;
  copy_weights(plain, fast);
  Trainer(quiet({.max_steps = 3})).fit(plain, ones(3));
  Trainer(quiet({.channels_last = true, .max_steps = 3})).fit(fast, ones(3));
  CHECK((fast.saw_channels_last && !plain.saw_channels_last));
  CHECK(fast.conv->weight.allclose(plain.conv->weight, 1e-5, 1e-6));
}

TEST_CASE("Mistakes in a module or its data are named") {
  const auto fit = [](Module& model, const DataLoader& data, TrainerOptions options = {}) {
    options.max_epochs = 1;
    Trainer(quiet(std::move(options))).fit(model, data);
  };
  struct Returning : OneWeight {
    std::function<torch::Tensor()> loss;
    torch::Tensor training_step(const Batch&, int64_t) override { return loss(); }
  } model;
  model.loss = [&] { return model.weight * torch::ones(3); };
  CHECK_MISCONFIGURED(fit(model, ones(1)), Has("shape [3]") && Has("scalar"));
  model.loss = [&] { return model.weight.detach(); };
  CHECK_MISCONFIGURED(fit(model, ones(1)), Has("no gradient"));
  model.loss = [&] { return (model.weight - 1).sqrt(); };
  CHECK_ERROR(fit(model, ones(1), {.detect_anomaly = true}), std::exception, Has("nan"));
  CHECK_FALSE(torch::autograd::AnomalyMode::is_enabled());
  model.loss = [&] {
    Trainer(quiet()).validate(model, ones(1));
    return model.weight;
  };
  CHECK_MISCONFIGURED(fit(model, ones(1)), Has("already in a run"));

  Module bare;
  OneWeight plain;
  CHECK_MISCONFIGURED(fit(bare, ones(1)), Has("configure_optimizers() override"));
  CHECK_MISCONFIGURED(Trainer(quiet({.max_epochs = 1})).fit(plain, ones(1), ones(1)),
                      Has("OneWeight") && Has("validation_step"));
  CHECK_MISCONFIGURED(fit(plain, numbers({1}, {.batch_size = 2, .drop_last = true})),
                      Has("training loader is empty"));
  CHECK_MISCONFIGURED(fit(plain, DataLoader(Counting(0))), Has("training loader is empty"));
  CHECK_MISCONFIGURED(fit(plain, ones(3), {.limit_train_batches = 0.1}), Has("limit_train_batches=0.1"));
  CHECK_MISCONFIGURED(fit(plain, DataLoader(Counting()), {.limit_train_batches = 0.5}),
                      Has("no known length"));
  CHECK_MISCONFIGURED(validated_at({.max_epochs = 1, .val_check_interval = 5}, ones(3)),
                      Has("val_check_interval=5"));
  CHECK_MISCONFIGURED(plain.context(), Has("only while"));
}

TEST_CASE("Validation follows optimizer steps across epochs, or the clock") {
  const auto validated_at = [](TrainerOptions options) {
    Scripted model;
    std::vector<int64_t> steps;
    model.in_validation = [&](const Batch&, int64_t) { steps.push_back(model.context().global_step()); };
    options.accumulate_grad_batches = 2;
    options.max_epochs = 3;
    options.num_sanity_val_steps = 0;
    Trainer(quiet(std::move(options))).fit(model, numbers({1, 1, 1, 1, 1}), numbers({1}));
    return steps;
  };
  CHECK(validated_at({.val_check_steps = 4}) == std::vector<int64_t>{4, 8});
  CHECK(validated_at({.val_check_time = std::chrono::nanoseconds(1)}) ==
        std::vector<int64_t>{1, 2, 3, 4, 5, 6, 7, 8, 9});
  CHECK_EMPTY(validated_at({.val_check_time = std::chrono::hours(1)}));
  CHECK_MISCONFIGURED(validated_at({.val_check_interval = 2, .val_check_steps = 4}),
                      Has("val_check_steps and val_check_interval"));
}

TEST_CASE("estimated_stepping_batches follows an accumulation schedule") {
  struct Estimating : OneWeight {
    Optimizers configure_optimizers() override {
      estimate = context().estimated_stepping_batches();
      return OneWeight::configure_optimizers();
    }
    int64_t estimate = 0;
  } model;
  Trainer trainer(quiet(
      {.callbacks = {gradient_accumulation_scheduler({.scheduling = {{1, 2}, {3, 5}}})}, .max_epochs = 4}));
  trainer.fit(model, numbers({1, 1, 1, 1, 1}));
  CHECK(model.estimate == 5 + 3 + 3 + 1);
  CHECK(trainer.global_step() == model.estimate);
}

}  // namespace
}  // namespace levin::testing
