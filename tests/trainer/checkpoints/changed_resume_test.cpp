#include <levin/callbacks/weight_averaging.h>
#include <levin/core/seed.h>
#include <levin/data/tensor_dataset.h>
#include <levin/metrics/aggregation.h>
#include <levin/optim/optimizers.h>
#include <levin/optim/schedulers.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/precision/apex_precision.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/scripted.h"
#include "support/temp_dir.h"

#include <numeric>
#include <set>

namespace levin::testing {
namespace {

using Seen = std::vector<double>;

struct Watching : Scripted {
  void on_train_batch_start(const Batch& batch, int64_t /*batch_idx*/) override {
    if (!first_weight) first_weight = value();
    for (const torch::Tensor& sample : batch[0].unbind()) seen.push_back(sample.item<double>());
  }
  void on_load_checkpoint(State& checkpoint) override {
    if (edit) edit(checkpoint);
  }

  Seen seen;
  std::optional<double> first_weight;
  std::function<void(State&)> edit;
};

struct ResumedFits {
  /// Each goes on from the one before.
  Trainer trainer(TrainerOptions options) const {
    options.ckpt_path = "last";
    options.default_root_dir = dir.path();
    options.enable_model_summary = false;
    options.enable_progress_bar = false;
    options.logger = false;
    return Trainer(std::move(options));
  }

  TempDir dir;
  CapturedMessages messages;
};

DataLoader counting(int64_t samples, int64_t batch_size, bool shuffle = true) {
  return DataLoader(TensorDataset({torch::arange(samples, torch::kDouble)}),
                    {.batch_size = batch_size, .shuffle = shuffle});
}

TEST_CASE(
    "A resume gets the loaders of the unbroken run, though making them changes state and draws numbers") {
  struct NextShard : DataModule {
    DataLoader train_dataloader() override {
      return DataLoader(TensorDataset({torch::rand({2}, torch::kDouble) + next++}));
    }
    State state_dict() const override { return next; }
    void load_state_dict(const State& state) override { next = state.as_int(); }
    int64_t next = 0;
  };
  const int64_t reload = GENERATE(0, 1, 2);
  const auto seen_with = [&](const std::vector<int64_t>& stops) {
    const ResumedFits fits;
    Seen seen;
    for (const int64_t steps : stops) {
      seed_everything(0);
      Watching model;
      model.at_epoch_start = [&] { model.seen.push_back(torch::rand({}).item<double>()); };
      NextShard data;
      fits.trainer({.max_steps = steps, .reload_dataloaders_every_n_epochs = reload}).fit(model, data);
      // An epoch that goes on calls the hook again, which must draw what it drew before.
      const bool repeats_hook = seen.size() % 3 != 0;
      if (repeats_hook) CHECK(model.seen.front() == seen[seen.size() - 2]);
      seen.insert(seen.end(), model.seen.begin() + (repeats_hook ? 1 : 0), model.seen.end());
    }
    CHECK_EMPTY(fits.messages.warnings);
    return seen;
  };
  const Seen unbroken = seen_with({10});
  for (const int64_t stop : {3, 4, 6, 7}) {
    CAPTURE(reload, stop);
    CHECK(seen_with({stop, 10}) == unbroken);
  }
}

TEST_CASE_METHOD(ResumedFits,
                 "A loader that follows from a DataModule's saved state is made from that state") {
  struct Split : DataModule {
    explicit Split(double chosen) : offset(torch::tensor(chosen)) {}
    DataLoader train_dataloader() override {
      return numbers({offset.item<double>(), offset.item<double>() + 1});
    }
    State state_dict() const override { return offset; }
    void load_state_dict(const State& state) override { offset.copy_(state.as_tensor()); }
    torch::Tensor offset;
  } first(10), second(20);
  Watching before, after;
  trainer({.max_steps = 1}).fit(before, first);
  trainer({.max_steps = 3}).fit(after, second);
  CHECK(after.seen == Seen{11, 10});
}

TEST_CASE_METHOD(ResumedFits, "A resume with another batch size skips no sample, and says what it repeats") {
  const auto [batch_size, repeated] = GENERATE(table<int64_t, size_t>({{5, 0}, {20, 0}, {30, 10}}));
  Watching before, after;
  trainer({.max_steps = 4}).fit(before, counting(100, 10));
  trainer({.max_epochs = 1}).fit(after, counting(100, batch_size));
  std::set<double> all(before.seen.begin(), before.seen.end());
  all.insert(after.seen.begin(), after.seen.end());
  CHECK(all.size() == 100);
  CHECK(before.seen.size() + after.seen.size() == 100 + repeated);
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.warnings[0],
             Has("batch_size was 10") && Has(repeated > 0 ? "10 samples" : "at the same sample"));
}

TEST_CASE_METHOD(ResumedFits, "A resume inside an epoch names what else has changed in the data") {
  Watching before, after;
  const bool inside_epoch = GENERATE(true, false);
  trainer({.max_steps = inside_epoch ? 4 : 10}).fit(before, counting(100, 10));
  const bool grown = GENERATE(true, false);
  trainer({.max_epochs = 2}).fit(after, grown ? counting(101, 10) : counting(100, 10, /*shuffle=*/false));
  REQUIRE(messages.warnings.size() == (inside_epoch ? 1 : 0));
  if (inside_epoch)
    CHECK_THAT(messages.text,
               Has(grown ? "samples was 100 and is now 101" : "shuffle was True") && Has("not at all"));
}

TEST_CASE_METHOD(
    ResumedFits,
    "Training goes on from the weights that on_load_checkpoint leaves, and never from an average") {
  Watching before;
  trainer({.callbacks = {weight_averaging({.decay = 0.5})}, .max_epochs = 1})
      .fit(before, numbers({1, 1, 1, 1}));
  Watching after;
  const bool still_averages = GENERATE(true, false);
  double expected = -4;
  SECTION("untouched") {}
  SECTION("replaced") {
    after.edit = [](State& checkpoint) {
      checkpoint.set("state_dict", State::dict({{"weight", torch::tensor(7.0, torch::kDouble)}}));
    };
    expected = 7;
  }
  SECTION("written into") {
    after.edit = [](State& checkpoint) { checkpoint["state_dict"]["weight"].as_tensor().data().fill_(9); };
    expected = 9;
  }
  SECTION("renamed") {
    const auto last = dir / "levin_logs/version_0/checkpoints/last.ckpt";
    State old = load_state(last);
    for (const char* key : {"state_dict", "current_model_state"})
      old.set(key, State::dict({{"w", old[key]["weight"]}}));
    save_state(old, last);
    after.edit = [](State& checkpoint) {
      checkpoint.set("state_dict", State::dict({{"weight", checkpoint["state_dict"]["w"]}}));
    };
  }
  std::vector<std::shared_ptr<Callback>> callbacks;
  if (still_averages) callbacks.push_back(weight_averaging({.decay = 0.5}));
  trainer({.callbacks = callbacks, .max_epochs = 2}).fit(after, numbers({1, 1, 1, 1}));
  CHECK(after.first_weight == expected);
}

TEST_CASE_METHOD(ResumedFits,
                 "Training goes on from the counters and the loss scale that on_load_checkpoint leaves") {
  struct Rewinding : Regressor {
    void on_load_checkpoint(State& checkpoint) override {
      checkpoint.set("epoch", 4);
      checkpoint.set("global_step", 100);
      State scaler = checkpoint["MixedPrecision"];
      scaler.set("scale", 8.0);
      checkpoint.set("MixedPrecision", scaler);
    }
  } before, after;
  trainer({.max_epochs = 1, .plugins = apex_precision("O1", {.init_scale = 64})})
      .fit(before, regression_data(2));
  const auto precision = apex_precision("O1", {.init_scale = 64});
  Trainer resumed = trainer({.max_epochs = 6, .plugins = precision});
  resumed.fit(after, regression_data(2));
  CHECK(resumed.global_step() == 102);
  CHECK(precision->state_dict()["scale"] == 8.0);
}

TEST_CASE_METHOD(ResumedFits, "A logged Metric's own compute covers the batches before a resume") {
  std::vector<double> means;
  for (const int64_t steps : {2, 3, 8}) {
    Watching model;
    const auto mean = metrics::mean_metric();
    model.in_training = [&](const Batch& batch, int64_t) {
      mean->update(batch[0]);
      model.log("mean", mean, {.on_epoch = true});
    };
    model.at_epoch_end = [&] { means.push_back(mean->compute().item<double>()); };
    trainer({.max_steps = steps}).fit(model, numbers({1, 2, 3, 10}));
    mean->reset();
    mean->update(torch::tensor(7.0));
    CHECK(mean->compute().item<double>() == 7);
  }
  CHECK(means == std::vector{1.5, 2.0, 4.0, 4.0});
}

TEST_CASE_METHOD(ResumedFits, "A plateau schedule sees each value once, also across a resume") {
  struct Plateau : Scripted {
    Optimizers configure_optimizers() override {
      const auto sgd = optim::sgd(parameters(), {.lr = 1});
      return {{.interval = interval,
               .monitor = "val",
               .optimizer = sgd,
               .scheduler = optim::reduce_lr_on_plateau(sgd)}};
    }
    void lr_scheduler_step(LRScheduler& /*scheduler*/, std::optional<double> metric) override {
      shown->push_back(metric.value());
    }
    Interval interval = Interval::epoch;
    Seen* shown = nullptr;
  };
  const Interval interval = GENERATE(Interval::epoch, Interval::step);
  Seen shown;
  for (const int64_t epochs : {4, 10}) {
    Plateau model;
    model.interval = interval;
    model.shown = &shown;
    model.in_validation = [&](const Batch&, int64_t) {
      model.log("val", static_cast<double>(model.context().current_epoch()));
    };
    trainer({.check_val_every_n_epoch = 3, .max_epochs = epochs}).fit(model, numbers({1, 1}), numbers({1}));
  }
  CHECK(shown == Seen{2, 5, 8});
}

}  // namespace
}  // namespace levin::testing
