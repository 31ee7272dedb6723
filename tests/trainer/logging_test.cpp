#include <levin/metrics/aggregation.h>
#include <levin/trainer/trainer.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/recording_logger.h"
#include "support/scripted.h"
#include "support/temp_dir.h"

#include <nlohmann/json.hpp>

namespace levin::testing {
namespace {

using Series = RecordingLogger::Series;

struct LoggedFit {
  TempDir dir;
  std::shared_ptr<RecordingLogger> logger = std::make_shared<RecordingLogger>();
  Scripted model;

  Trainer trainer(TrainerOptions options) const {
    options.default_root_dir = dir.path();
    options.loggers = {logger};
    return Trainer(quiet(std::move(options)));
  }
};

TEST_CASE_METHOD(LoggedFit, "Training logs on the step, evaluation on the epoch, weighted by batch size") {
  model.in_training = [&](const Batch& batch, int64_t) {
    model.log("step_only", batch[0].mean());
    model.log("both", batch[0].mean(), {.on_epoch = true, .prog_bar = true});
    model.log("hidden", 1, {.logger = false});
  };
  model.in_validation = [&](const Batch& batch, int64_t) { model.log("val", batch[0].mean()); };
  const DataLoader data = numbers({1, 3, 5, 7, 14}, {.batch_size = 2});
  const Metrics metrics = trainer({.log_every_n_steps = 2, .max_epochs = 2}).fit(model, data, data).metrics;

  CHECK(logger->series("step_only") == Series{{1, 6}, {3, 2}, {5, 14}});
  CHECK(logger->series("both_step") == logger->series("step_only"));
  CHECK(logger->series("both_epoch") == Series{{2, 6}, {5, 6}});
  CHECK(logger->series("val") == Series{{2, 6}, {5, 6}});
  CHECK(logger->series("hidden").empty());
  CHECK(logger->rows.back().second["epoch"] == 1);
  CHECK(logger->status == "success");
  CHECK(metrics ==
        Metrics{
            {"both", 6}, {"both_epoch", 6}, {"both_step", 14}, {"hidden", 1}, {"step_only", 14}, {"val", 6}});
}

TEST_CASE_METHOD(LoggedFit, "Reductions, batch sizes and metrics shape the epoch's value") {
  const auto metric = std::make_shared<metrics::MeanMetric>();
  model.in_validation = [&](const Batch& batch, int64_t index) {
    const torch::Tensor mean = batch[0].mean();
    model.log("sum", mean, {.reduce_fx = ReduceOp::sum});
    model.log("min", mean, {.reduce_fx = ReduceOp::min});
    model.log("max", mean.to(torch::kLong), {.reduce_fx = ReduceOp::max});
    model.log("weighted", mean, {.batch_size = index == 0 ? 1 : 3});
    model.log("none_of_them", index == 0 ? NAN : 2.0, {.batch_size = index});
    model.log("each", mean, {.on_epoch = false, .on_step = true});
    metric->update(batch[0]);
    model.log("metric", metric);
  };
  Trainer validator = trainer({});
  validator.validate(model, numbers({100}), {.verbose = false});
  CHECK(validator.validate(model, numbers({1, 3, 8}, {.batch_size = 2}), {.verbose = false}) ==
        Metrics{{"max", 8}, {"metric", 4}, {"min", 2}, {"none_of_them", 2}, {"sum", 10}, {"weighted", 6.5}});
  CHECK(logger->series("each") == Series{{0, 100}, {1, 2}, {2, 8}});
}

TEST_CASE_METHOD(LoggedFit, "A metric that is logged on the step alone is reset with each epoch") {
  const auto metric = std::make_shared<metrics::SumMetric>();
  model.in_training = [&](const Batch& batch, int64_t) {
    metric->update(batch[0]);
    model.log("sum", metric);
  };
  model.at_epoch_end = [&] { model.log("total", metric->compute()); };
  CHECK(trainer({.max_epochs = 2}).fit(model, numbers({1, 2})).metrics["total"] == 3);
}

TEST_CASE_METHOD(LoggedFit, "A logged tensor counts as it was when it was logged") {
  model.in_training = [&](const Batch&, int64_t) {
    const torch::Tensor value = torch::ones(1);
    model.log_dict({{"value", value}}, {.on_epoch = true});
    value.fill_(9);
  };
  const Metrics metrics = trainer({.max_epochs = 1}).fit(model, numbers({1})).metrics;
  CHECK(metrics["value_step"] == 1);
  CHECK(metrics["value_epoch"] == 1);
}

TEST_CASE_METHOD(LoggedFit,
                 "The epoch's end sees its values and adds its own, also when a fit stops inside it") {
  model.in_training = [&](const Batch& batch, int64_t) {
    model.log("mean", batch[0], {.on_epoch = true, .on_step = false});
  };
  model.at_epoch_end = [&] { model.log("twice", 2 * model.context().callback_metrics()["mean"]); };
  Trainer fitter = trainer({});
  const DataLoader data = numbers({1, 3, 8});
  fitter.fit(model, data, {.max_steps = 2});
  fitter.fit(model, data, {.max_steps = 3});
  CHECK(logger->series("mean") == Series{{1, 2}, {2, 4}});
  CHECK(logger->series("twice") == Series{{1, 4}, {2, 8}});
}

TEST_CASE_METHOD(LoggedFit, "A wrong call of log is named") {
  const auto fit_with = [&](const std::function<void()>& call) {
    model.in_training = [&](const Batch&, int64_t) { call(); };
    trainer({.max_epochs = 1}).fit(model, numbers({1}));
  };
  CHECK_MISCONFIGURED(fit_with([&] { model.log("many", torch::ones(3)); }), Has("\"many\"") && Has("[3]"));
  CHECK(logger->status == "failed");
  CHECK_MISCONFIGURED(fit_with([&] { model.log("none", torch::Tensor()); }), Has("undefined"));
  CHECK_MISCONFIGURED(fit_with([&] { model.log("nowhere", 1, {.on_step = false}); }), Has("neither"));
  model.at_epoch_end = [&] { model.log("late", 1, {.on_step = true}); };
  CHECK_MISCONFIGURED(fit_with([] {}), Has("\"late\"") && Has("on_step"));

  const CapturedMessages messages;
  model.log("outside", 1);
  model.log("outside", 1);
  CHECK(messages.warnings.size() == 1);
}

TEST_CASE_METHOD(LoggedFit, "Hyper-parameters reach the loggers once") {
  model.save_hyperparameters({{"lr", 0.5}, {"name", "small"}});
  Trainer fitter = trainer({.max_epochs = 1});
  fitter.fit(model, numbers({1}));
  fitter.validate(model, numbers({1}));
  CHECK(logger->hyperparameters == std::vector{State::dict({{"lr", 0.5}, {"name", "small"}})});
}

TEST_CASE("By default a fit shows its plan, summary and progress, and fills a numbered folder") {
  const TempDir dir;
  const CapturedMessages messages;
  Trainer trainer({.default_root_dir = dir.path(), .log_every_n_steps = 1, .max_epochs = 1});
  for (const char* version : {"version_0", "version_1"}) {
    Regressor model;
    trainer.fit(model, regression_data(2), regression_data(2));
    CHECK(trainer.log_dir() == dir / "levin_logs" / version);
    CHECK_THAT(read_file(trainer.log_dir() / "metrics.csv"), Has("epoch,step,train_loss,val_loss"));
    CHECK_THAT(read_file(trainer.log_dir() / "config.yaml"), Has("max_epochs: 1"));
    CHECK(std::filesystem::exists(trainer.log_dir() / "checkpoints/last.ckpt"));
  }
  CHECK_THAT(messages.text, Has("32-true") && Has("hidden") && Has("Epoch"));

  Regressor model;
  write_file(dir / "file", "");
  CHECK_MISCONFIGURED(
      Trainer({.default_root_dir = dir / "file", .max_epochs = 1}).fit(model, regression_data(2)),
      Has("default_root_dir"));
}

TEST_CASE("The profiler counts each hook and phase, and writes a trace") {
  const TempDir dir;
  const CapturedMessages messages;
  Regressor model;
  Trainer trainer(quiet({.default_root_dir = dir.path(), .max_epochs = 1, .profiler = "trace"}));
  trainer.fit(model, regression_data(3));
  CHECK_THAT(messages.text, Has("Regressor::training_step") && Has("train_dataloader_next") && Has("Total"));
  const auto trace = nlohmann::json::parse(read_file(trainer.log_dir() / "fit_trace.json"));
  int steps = 0;
  for (const auto& event : trace["traceEvents"])
    steps += event["name"] == "levin::testing::Regressor::training_step" && event["dur"] > 0;
  CHECK(steps == 3);
}

TEST_CASE_METHOD(LoggedFit, "A value logged as step numbers its row") {
  double offset = 0;
  model.at_epoch_end = [&] {
    model.log("x", 1);
    model.log("step", static_cast<double>(model.context().current_epoch()) + offset);
  };
  trainer({.max_epochs = 3}).fit(model, numbers({1, 2}));
  CHECK(logger->series("x") == Series{{0, 1}, {1, 1}, {2, 1}});
  CHECK(logger->rows.back().second == Metrics{{"x", 1}});
  offset = NAN;
  CHECK_MISCONFIGURED(trainer({.max_epochs = 1}).fit(model, numbers({1})), Has("numbers its row"));
}

}  // namespace
}  // namespace levin::testing
