// The callbacks that change training or log it: against Lightning, and across a stop and a resume.
#include <levin/callbacks/backbone_finetuning.h>
#include <levin/callbacks/early_stopping.h>
#include <levin/callbacks/gradient_accumulation_scheduler.h>
#include <levin/callbacks/learning_rate_monitor.h>
#include <levin/callbacks/weight_averaging.h>
#include <levin/core/weights.h>
#include <levin/plugins/io/state_file.h>

#include "callbacks/net.h"
#include "support/checks.h"
#include "support/messages.h"
#include "support/process.h"
#include "support/temp_dir.h"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/utils/convert_parameters.h>
#include <torch/optim/adamw.h>

#include <nlohmann/json.hpp>

namespace levin::testing {
namespace {

using CallbackList = std::vector<std::shared_ptr<Callback>>;

const nlohmann::json& lightning_results() {
  static const auto results = nlohmann::json::parse(read_file(LEVIN_TESTS_DIR "/references/callbacks.json"));
  return results;
}

CallbackList callbacks_of_run(const std::string& name) {
  if (name == "ema") return {weight_averaging({.decay = 0.8})};
  if (name == "swa") return {weight_averaging({.update_every_n_steps = 2, .update_starting_at_step = 2})};
  if (name == "accumulation") return {gradient_accumulation_scheduler({.scheduling = {{1, 4}, {3, 2}}})};
  if (name == "backbone") {
    return {
        backbone_finetuning({.lambda_func = [](int64_t) { return 3.0; }, .unfreeze_backbone_at_epoch = 1}),
        learning_rate_monitor({.logging_interval = Interval::epoch})};
  }
  if (name == "rates without a schedule")
    return {learning_rate_monitor({.log_momentum = true, .log_weight_decay = true})};
  if (name == "rates at each step") return {learning_rate_monitor({.logging_interval = Interval::step})};
  return {learning_rate_monitor()};
}

/// One of the reference's runs, ready to fit.
struct NamedRun {
  explicit NamedRun(const std::string& name)
      : trainer(logging_to(logger, folder.path(),
                           {.callbacks = callbacks_of_run(name),
                            .log_every_n_steps = 3,
                            .max_epochs = 5,
                            .num_sanity_val_steps = 0})) {
    if (name == "rates of a step schedule") net.schedule = Interval::step;
    if (name == "rates of an epoch schedule" || name == "rates at each step") net.schedule = Interval::epoch;
  }
  void fit(const RunOptions& options = {}) { trainer.fit(net, Net::data(3), Net::data(12), options); }

  TempDir folder;
  std::shared_ptr<RowLogger> logger = std::make_shared<RowLogger>("lr-");
  Net net;
  Trainer trainer;
};

void check_near(const std::vector<double>& found, const nlohmann::json& wanted) {
  REQUIRE(found.size() == wanted.size());
  for (size_t i = 0; i < found.size(); ++i)
    CHECK(found[i] == Approx(wanted[i].get<double>()).epsilon(0).margin(1e-9));
}

std::vector<double> all_weights(const Module& module) {
  const torch::Tensor flat = torch::nn::utils::parameters_to_vector(module.parameters()).detach();
  return {flat.const_data_ptr<double>(), flat.const_data_ptr<double>() + flat.numel()};
}

TEST_CASE("weights, validation losses and logged rates are Lightning's") {
  const CapturedMessages messages;
  for (const auto& entry : lightning_results()["runs"].items()) {
    CAPTURE(entry.key());
    const nlohmann::json& wanted = entry.value();
    NamedRun run(entry.key());
    run.fit();
    CHECK(run.trainer.global_step() == wanted["steps"].get<int64_t>());
    check_near(all_weights(run.net), wanted["weights"]);
    check_near(run.net.val_losses, wanted["val_losses"]);
    REQUIRE(run.logger->rows.size() == wanted["rates"].size());
    for (size_t i = 0; i < run.logger->rows.size(); ++i) {
      const auto& [step, rates] = run.logger->rows[i];
      CHECK(step == wanted["rates"][i][0].get<int64_t>());
      CHECK(rates.size() == wanted["rates"][i][1].size());
      for (const auto& rate : wanted["rates"][i][1].items())
        CHECK(rates[rate.key()] == Approx(rate.value().get<double>()));
    }
  }
}

TEST_CASE("a fit that is continued or resumed after any step ends as an unbroken one") {
  const CapturedMessages messages;
  const std::string name = GENERATE("ema", "swa", "accumulation", "backbone");
  NamedRun whole(name);
  whole.fit();
  for (int64_t steps = 1; steps < whole.trainer.global_step(); ++steps) {
    CAPTURE(name, steps);
    NamedRun first(name);
    first.fit({.max_steps = steps});
    first.trainer.save_checkpoint(first.net, first.folder / "stop.ckpt");
    auto rows = first.logger->rows;

    NamedRun resumed(name);
    resumed.fit({.ckpt_path = first.folder / "stop.ckpt"});
    CHECK(same_weights(resumed.net, whole.net));
    rows.insert(rows.end(), resumed.logger->rows.begin(), resumed.logger->rows.end());
    CHECK(rows == whole.logger->rows);

    first.fit();
    CHECK(same_weights(first.net, whole.net));
    CHECK(first.logger->rows == whole.logger->rows);

    Net another;
    first.trainer.fit(another, Net::data(3));
    CHECK(same_weights(another, whole.net));
  }
}

TEST_CASE("EarlyStopping stops where Lightning's does") {
  const CapturedMessages messages;
  const std::map<std::string, EarlyStoppingOptions> cases = {
      {"patience", {.monitor = "score", .patience = 1}},
      {"min_delta", {.min_delta = 0.1, .monitor = "score"}},
      {"max", {.mode = "max", .monitor = "score", .patience = 2}},
      {"not finite", {.monitor = "score"}},
      {"not finite, unchecked", {.check_finite = false, .monitor = "score"}},
      {"stopping_threshold", {.monitor = "score", .stopping_threshold = 3.0}},
      {"divergence_threshold", {.divergence_threshold = 6.0, .monitor = "score"}},
      {"twice an epoch", {.monitor = "score", .patience = 1}}};
  for (const auto& entry : lightning_results()["stops"].items()) {
    CAPTURE(entry.key());
    const auto stopping = early_stopping(cases.at(entry.key()));
    Net net;
    Trainer trainer(quiet({.callbacks = {stopping},
                           .max_epochs = 10,
                           .num_sanity_val_steps = 0,
                           .val_check_interval = entry.key() == "twice an epoch" ? 0.5 : 1.0}));
    CHECK(trainer.fit(net, Net::data(3), Net::data(12)).stop_reason == StopReason::requested);
    CHECK(trainer.global_step() == entry.value()["steps"].get<int64_t>());
    CHECK(static_cast<int>(stopping->stopping_reason()) == entry.value()["reason"].get<int>());
    CHECK(stopping->wait_count() == entry.value()["wait_count"].get<int64_t>());
  }
}

TEST_CASE("EarlyStopping counts each epoch once, across a resume, and sees the module's epoch values") {
  struct Flat : Net {
    void on_train_epoch_end() override { log("flat", 1.0); }
  };
  const CapturedMessages messages;
  const TempDir folder;
  const bool validating = GENERATE(false, true);
  const std::vector<DataLoader> val(validating ? 1 : 0, Net::data(12));
  const auto make_trainer = [] {
    return Trainer(quiet({.callbacks = {early_stopping({.monitor = "flat"})}, .max_epochs = 20}));
  };
  Flat net;
  Trainer first = make_trainer();
  first.fit(net, Net::data(3), val, {.max_steps = 10});
  first.save_checkpoint(net, folder / "a.ckpt");
  Trainer second = make_trainer();
  second.fit(net, Net::data(3), val, {.ckpt_path = folder / "a.ckpt"});
  CHECK(second.global_step() == 16);
}

TEST_CASE("EarlyStopping counts a value once, however many checks find it, and equal values each time") {
  struct Flat : Net {
    void validation_step(const Batch& /*batch*/, int64_t /*batch_idx*/) override { log("validated", 1.0); }
    void on_train_epoch_end() override { log("trained", 1.0); }
  };
  const CapturedMessages messages;
  const TempDir folder;
  // An epoch has four batches. The third value ends the fit, also across a resume.
  const auto steps_until_stop = [&](EarlyStoppingOptions stopping, TrainerOptions options) {
    stopping.patience = 2;
    options.max_epochs = 20;
    Flat net;
    options.callbacks = {early_stopping(stopping)};
    Trainer first(quiet(options));
    first.fit(net, Net::data(3), Net::data(12), {.max_epochs = options.accumulate_grad_batches > 1 ? 1 : 2});
    first.save_checkpoint(net, folder / "a.ckpt");
    options.callbacks = {early_stopping(stopping)};
    Trainer second(quiet(options));
    second.fit(net, Net::data(3), Net::data(12), {.ckpt_path = folder / "a.ckpt"});
    return second.global_step();
  };
  CHECK(steps_until_stop({.check_on_train_epoch_end = true, .monitor = "validated"},
                         {.check_val_every_n_epoch = 2}) == 24);
  CHECK(steps_until_stop({.check_on_train_epoch_end = true, .monitor = "validated"},
                         {.val_check_interval = 3}) == 12);
  CHECK(steps_until_stop({.monitor = "trained", .strict = false}, {.val_check_interval = 1}) == 12);
  CHECK(steps_until_stop({.monitor = "validated"}, {.accumulate_grad_batches = 4, .val_check_interval = 1}) ==
        2);
  // As in Lightning, only ModelCheckpoint knows the counters.
  CHECK_MISCONFIGURED(steps_until_stop({.monitor = "epoch"}, {}), Has("monitor=\"epoch\" was not logged"));
}

TEST_CASE("checkpoints hold the average, and weights loaded after a fit are not replaced") {
  const CapturedMessages messages;
  const TempDir folder;
  OneWeight model;
  Trainer trainer(
      quiet({.callbacks = {weight_averaging({.interval = Interval::epoch, .update_starting_at_epoch = 1})},
             .max_epochs = 3}));
  trainer.fit(model, numbers({1, 1}));
  CHECK(model.value() == -5);
  trainer.save_checkpoint(model, folder / "full.ckpt");
  trainer.save_checkpoint(model, folder / "weights.ckpt", {.weights_only = true});
  CHECK(load_state(folder / "full.ckpt")["state_dict"]["weight"].as_double() == -5);
  CHECK(load_state(folder / "full.ckpt")["current_model_state"]["weight"].as_double() == -6);
  CHECK(load_state(folder / "weights.ckpt")["state_dict"]["weight"].as_double() == -5);
  CHECK(!load_state(folder / "weights.ckpt").contains("current_model_state"));

  load_state_dict(model, State::dict({{"weight", torch::full({}, 102.0)}}));
  trainer.fit(model, numbers({1, 1}), {.max_epochs = 4});
  CHECK(model.value() == Approx((-4 - 6 + 100) / 3.0));
}

TEST_CASE("a resume goes on from the trained weights and the average, as on_load_checkpoint leaves them") {
  struct Editing : OneWeight {
    void on_load_checkpoint(State& checkpoint) override {
      if (edits) checkpoint.set("state_dict", State::dict({{"weight", torch::full({}, 10.0)}}));
    }
    void on_train_start() override { first_weight = value(); }
    bool edits = false;
    double first_weight = 0;
  };
  const CapturedMessages messages;
  const TempDir folder;
  const auto make_trainer = [](int64_t epochs) {
    return Trainer(quiet({.callbacks = {weight_averaging()}, .max_epochs = epochs}));
  };
  OneWeight stopped;
  Trainer first = make_trainer(1);
  first.fit(stopped, numbers({1, 1, 1}));
  first.save_checkpoint(stopped, folder / "a.ckpt");
  if (const bool is_lightnings = GENERATE(false, true); is_lightnings) {
    State checkpoint = load_state(folder / "a.ckpt");
    const auto progress = [](int count) {
      const State counts = State::dict({{"started", count}, {"processed", count}});
      return State::dict({{"total", counts}, {"current", counts}, {"is_last_batch", true}});
    };
    const State loop =
        State::dict({{"epoch_progress", progress(1)}, {"epoch_loop.batch_progress", progress(3)}});
    checkpoint.erase("levin");
    checkpoint.set("loops", State::dict({{"fit_loop", loop}}));
    save_state(checkpoint, folder / "a.ckpt");
  }
  Editing resumed;
  resumed.edits = GENERATE(false, true);
  make_trainer(2).fit(resumed, numbers({1, 1, 1}), {.ckpt_path = folder / "a.ckpt"});
  CHECK(resumed.first_weight == (resumed.edits ? 10 : -3));
  CHECK(resumed.value() == Approx(resumed.edits ? (3 * 10 + 9 + 8 + 7) / 6.0 : -3.5));
}

TEST_CASE("16-bit weights are averaged in float32, and masks and counters keep their values") {
  struct Masked : OneWeight {
    void on_train_batch_start(const Batch& /*batch*/, int64_t /*batch_idx*/) override { count.add_(1); }
    torch::Tensor mask = register_buffer("mask", torch::full({1}, -INFINITY));
    torch::Tensor count = register_buffer("count", torch::zeros({}, torch::kLong));
  };
  const CapturedMessages messages;
  const TempDir folder;
  // The weight is 256 after one step and 258 from then on, with no bfloat16 between them.
  std::vector<double> gradients(100, 0);
  gradients[0] = -256;
  gradients[1] = -2;
  const auto make_trainer = [] {
    return Trainer(
        quiet({.callbacks = {weight_averaging({.decay = 0.99})}, .max_epochs = 1, .precision = "bf16-true"}));
  };
  Masked model;
  Trainer first = make_trainer();
  first.fit(model, numbers(gradients), {.max_steps = 50});
  CHECK(model.value() == 256);
  first.save_checkpoint(model, folder / "a.ckpt");
  Masked resumed;
  make_trainer().fit(resumed, numbers(gradients), {.ckpt_path = folder / "a.ckpt"});
  CHECK(resumed.value() == 258);
  CHECK(resumed.mask.item<double>() == -INFINITY);
  CHECK(resumed.count.item<int64_t>() == 100);
}

TEST_CASE("averaging resumes exactly at every precision") {
  const CapturedMessages messages;
  const TempDir folder;
  const std::string level = GENERATE("O1", "O2", "O3");
  CAPTURE(level);
  const auto make_trainer = [&] {
    return Trainer(quiet({.amp_level = level,
                          .amp_type = "apex",
                          .callbacks = {weight_averaging({.decay = 0.5})},
                          .max_epochs = 3}));
  };
  const DataLoader data = regression_data(24, {.batch_size = 4});
  Regressor whole;
  make_trainer().fit(whole, data, data);
  Regressor stopped;
  Trainer first = make_trainer();
  first.fit(stopped, data, data, {.max_steps = 10});
  first.save_checkpoint(stopped, folder / "a.ckpt");
  Regressor resumed;
  make_trainer().fit(resumed, data, data, {.ckpt_path = folder / "a.ckpt"});
  CHECK(same_weights(resumed, whole));
  first.fit(stopped, data, data);
  CHECK(same_weights(stopped, whole));
}

TEST_CASE("the backbone trains the same if the optimizer held it from the start") {
  const CapturedMessages messages;
  NamedRun filtered("backbone");
  NamedRun unfiltered("backbone");
  unfiltered.net.only_trainable = false;
  filtered.fit();
  unfiltered.fit({.max_steps = 6});
  unfiltered.trainer.save_checkpoint(unfiltered.net, unfiltered.folder / "a.ckpt");
  unfiltered.fit({.ckpt_path = unfiltered.folder / "a.ckpt"});
  CHECK(same_weights(filtered.net, unfiltered.net));
}

TEST_CASE("train_bn decides whether a backbone's batch norms change") {
  struct Normed : Module {
    torch::Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
      return torch::mse_loss(head(encoder->forward(batch[0])), batch[1]);
    }
    Optimizers configure_optimizers() override { return optim::sgd(parameters(), {.lr = 0.1}); }
    torch::nn::BatchNorm1d norm{3};
    torch::nn::Sequential encoder =
        register_module("encoder", torch::nn::Sequential(torch::nn::Linear(4, 3), norm));
    torch::nn::Linear head = register_module("head", torch::nn::Linear(3, 1));
  };
  const CapturedMessages messages;
  const bool train_bn = GENERATE(false, true);
  Normed model;
  const torch::Tensor first = model.encoder->parameters()[0].clone();
  Trainer trainer(
      quiet({.callbacks = {backbone_finetuning(
                 {.backbone = "encoder", .train_bn = train_bn, .unfreeze_backbone_at_epoch = 1})}}));
  for (const int64_t epochs : {1, 2}) {
    trainer.fit(model, regression_data(8, {.batch_size = 4}), {.max_epochs = epochs});
    CHECK(first.equal(model.encoder->parameters()[0]) == (epochs == 1));
    CHECK(model.norm->weight.ne(1).any().item<bool>() == train_bn);
    CHECK(model.norm->running_mean.ne(0).any().item<bool>() == train_bn);
  }
}

TEST_CASE("the rates of several optimizers and named groups have Lightning's names") {
  const CapturedMessages messages;
  const TempDir folder;
  const auto logger = std::make_shared<RowLogger>("lr-");
  Regressor model;
  model.make_optimizers = [](Regressor& self) -> Optimizers {
    const std::vector<optim::ParamGroup> groups = {{.lr = 0.5, .name = "bias", .params = {self.hidden->bias}},
                                                   {.params = {self.hidden->weight}}};
    return {{.optimizer = optim::adamw(groups, {.lr = 0.25})},
            {.optimizer = std::make_shared<torch::optim::AdamW>(self.output->parameters(), 0.125)}};
  };
  Trainer(logging_to(logger, folder.path(), {.callbacks = {learning_rate_monitor()}, .max_steps = 1}))
      .fit(model, regression_data(2));
  CHECK(logger->rows.at(0).second ==
        Metrics{{"lr-AdamW/bias", 0.5}, {"lr-AdamW/pg2", 0.25}, {"lr-AdamW-1", 0.125}});
}

TEST_CASE("on two ranks, callbacks and the rate finder do what they do on one") {
  const ProcessResult result = run_program("callbacks_on_two_ranks");
  INFO(result.output);
  CHECK(result.exit_code == 0);
  CHECK_THAT(result.output, Has("rank 0 agrees") && Has("rank 1 agrees"));
}

TEST_CASE("a callback that cannot work says why") {
  const CapturedMessages messages;
  const auto fit_with = [](const std::shared_ptr<Callback>& callback, int64_t accumulate = 1) {
    Net net;
    Trainer(quiet({.accumulate_grad_batches = accumulate, .callbacks = {callback}, .max_epochs = 1}))
        .fit(net, Net::data(3), Net::data(12));
  };
  CHECK_MISCONFIGURED(fit_with(early_stopping({.monitor = "scroe"})), Has("scroe") && Has("names: score"));
  CHECK_NOTHROW(fit_with(early_stopping({.monitor = "scroe", .strict = false})));
  CHECK_MISCONFIGURED(early_stopping({.mode = "low", .monitor = "a"}), Has("mode=\"low\""));
  CHECK_MISCONFIGURED(early_stopping({.min_delta = -1, .monitor = "a"}), Has("min_delta=-1"));
  CHECK_MISCONFIGURED(fit_with(learning_rate_monitor()), Has("logger=true"));
  CHECK_MISCONFIGURED(fit_with(backbone_finetuning({.backbone = "body"})),
                      Has("\"body\"") && Has("backbone, head"));
  CHECK_MISCONFIGURED(fit_with(gradient_accumulation_scheduler({.scheduling = {{0, 2}}}), 3),
                      Has("accumulate_grad_batches=3"));
  CHECK_MISCONFIGURED(gradient_accumulation_scheduler({.scheduling = {{2, 0}}}), Has("{2, 0}"));
  CHECK_MISCONFIGURED(weight_averaging({.decay = 99.9}), Has("decay=99.9"));
}

}  // namespace
}  // namespace levin::testing
