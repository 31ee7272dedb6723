// Overrides each virtual function that 0.1.0 has for modules, callbacks, loggers and data modules.
#include "common.h"

namespace released {
namespace {

class HookedModule : public Slope {
 public:
  using Base = Slope;
  RELEASED_OVERRIDE(Tensor, training_step, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(void, validation_step, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(void, test_step, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(Batch, predict_step, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(levin::Optimizers, configure_optimizers, (), ())
  RELEASED_OVERRIDE(std::shared_ptr<levin::Module>, replicate, () const, ())
  RELEASED_OVERRIDE(void, prepare_data, (), ())
  RELEASED_OVERRIDE(std::vector<std::shared_ptr<levin::Callback>>, configure_callbacks, (), ())
  RELEASED_OVERRIDE(void, setup, (Stage stage), (stage))
  RELEASED_OVERRIDE(void, teardown, (Stage stage), (stage))
  RELEASED_OVERRIDE(void, on_save_checkpoint, (State & checkpoint), (checkpoint))
  RELEASED_OVERRIDE(void, on_load_checkpoint, (State & checkpoint), (checkpoint))
  RELEASED_OVERRIDE(Batch, on_before_batch_transfer, (const Batch& batch), (batch))
  RELEASED_OVERRIDE(Batch, transfer_batch_to_device, (const Batch& batch, torch::Device device),
                    (batch, device))
  RELEASED_OVERRIDE(Batch, on_after_batch_transfer, (const Batch& batch), (batch))
  RELEASED_OVERRIDE(void, on_fit_start, (), ())
  RELEASED_OVERRIDE(void, on_fit_end, (), ())
  RELEASED_OVERRIDE(void, on_train_start, (), ())
  RELEASED_OVERRIDE(void, on_train_epoch_start, (), ())
  RELEASED_OVERRIDE(void, on_train_batch_start, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(void, on_before_zero_grad, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, on_before_backward, (const Tensor& loss), (loss))
  RELEASED_OVERRIDE(void, on_after_backward, (), ())
  RELEASED_OVERRIDE(void, on_before_optimizer_step, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, on_train_batch_end, (const Tensor& loss, const Batch& batch, int64_t batch_idx),
                    (loss, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_train_epoch_end, (), ())
  RELEASED_OVERRIDE(void, on_train_end, (), ())
  RELEASED_OVERRIDE(void, optimizer_zero_grad, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, backward, (const Tensor& loss, const levin::BackwardOptions& options),
                    (loss, options))
  RELEASED_OVERRIDE(void, configure_gradient_clipping, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, optimizer_step, (Optimizer & optimizer), (optimizer))
  RELEASED_OVERRIDE(void, lr_scheduler_step, (levin::LRScheduler & scheduler, std::optional<double> metric),
                    (scheduler, metric))
  RELEASED_OVERRIDE(void, on_validation_model_eval, (), ())
  RELEASED_OVERRIDE(void, on_validation_start, (), ())
  RELEASED_OVERRIDE(void, on_validation_epoch_start, (), ())
  RELEASED_OVERRIDE(void, on_validation_batch_start, (const Batch& batch, int64_t batch_idx),
                    (batch, batch_idx))
  RELEASED_OVERRIDE(void, on_validation_batch_end, (const Batch& batch, int64_t batch_idx),
                    (batch, batch_idx))
  RELEASED_OVERRIDE(void, on_validation_epoch_end, (), ())
  RELEASED_OVERRIDE(void, on_validation_end, (), ())
  RELEASED_OVERRIDE(void, on_test_model_eval, (), ())
  RELEASED_OVERRIDE(void, on_test_start, (), ())
  RELEASED_OVERRIDE(void, on_test_epoch_start, (), ())
  RELEASED_OVERRIDE(void, on_test_batch_start, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(void, on_test_batch_end, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(void, on_test_epoch_end, (), ())
  RELEASED_OVERRIDE(void, on_test_end, (), ())
  RELEASED_OVERRIDE(void, on_predict_model_eval, (), ())
  RELEASED_OVERRIDE(void, on_predict_start, (), ())
  RELEASED_OVERRIDE(void, on_predict_epoch_start, (), ())
  RELEASED_OVERRIDE(void, on_predict_batch_start, (const Batch& batch, int64_t batch_idx), (batch, batch_idx))
  RELEASED_OVERRIDE(void, on_predict_batch_end,
                    (const Batch& prediction, const Batch& batch, int64_t batch_idx),
                    (prediction, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_predict_epoch_end, (), ())
  RELEASED_OVERRIDE(void, on_predict_end, (), ())

  Overrides overrides;
};

class HookedCallback : public levin::Callback {
 public:
  using Base = levin::Callback;
  RELEASED_OVERRIDE(void, setup, (Context & context, Stage stage), (context, stage))
  RELEASED_OVERRIDE(void, teardown, (Context & context, Stage stage), (context, stage))
  RELEASED_OVERRIDE(void, on_exception, (Context & context, const std::exception_ptr& error),
                    (context, error))
  RELEASED_OVERRIDE(void, on_fit_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_fit_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_sanity_check_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_sanity_check_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_train_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_train_epoch_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_train_batch_start, (Context & context, const Batch& batch, int64_t batch_idx),
                    (context, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_before_zero_grad, (Context & context, Optimizer& optimizer),
                    (context, optimizer))
  RELEASED_OVERRIDE(void, on_before_backward, (Context & context, const Tensor& loss), (context, loss))
  RELEASED_OVERRIDE(void, on_after_backward, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_before_optimizer_step, (Context & context, Optimizer& optimizer),
                    (context, optimizer))
  RELEASED_OVERRIDE(void, on_train_batch_end,
                    (Context & context, const Tensor& loss, const Batch& batch, int64_t batch_idx),
                    (context, loss, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_train_epoch_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_train_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_validation_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_validation_epoch_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_validation_batch_start,
                    (Context & context, const Batch& batch, int64_t batch_idx), (context, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_validation_batch_end, (Context & context, const Batch& batch, int64_t batch_idx),
                    (context, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_validation_epoch_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_validation_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_test_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_test_epoch_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_test_batch_start, (Context & context, const Batch& batch, int64_t batch_idx),
                    (context, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_test_batch_end, (Context & context, const Batch& batch, int64_t batch_idx),
                    (context, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_test_epoch_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_test_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_predict_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_predict_epoch_start, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_predict_batch_start, (Context & context, const Batch& batch, int64_t batch_idx),
                    (context, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_predict_batch_end,
                    (Context & context, const Batch& prediction, const Batch& batch, int64_t batch_idx),
                    (context, prediction, batch, batch_idx))
  RELEASED_OVERRIDE(void, on_predict_epoch_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_predict_end, (Context & context), (context))
  RELEASED_OVERRIDE(void, on_checkpoint_point, (Context & context, const levin::CheckpointPoint& point),
                    (context, point))
  RELEASED_OVERRIDE(void, on_save_checkpoint, (Context & context, State& checkpoint), (context, checkpoint))
  RELEASED_OVERRIDE(void, on_load_checkpoint, (Context & context, const State& checkpoint),
                    (context, checkpoint))
  RELEASED_OVERRIDE(void, load_state_dict, (const State& state), (state))
  RELEASED_OVERRIDE(std::string, state_key, () const, ())
  RELEASED_OVERRIDE(void, reset_state, (), ())
  RELEASED_OVERRIDE(bool, monitors_metrics, () const, ())
  State state_dict() const override {
    overrides.note("state_dict");
    return 1;
  }

  Overrides overrides;
};

class HookedLogger : public levin::Logger {
 public:
  using Base = levin::Logger;
  RELEASED_OVERRIDE(void, start, (const levin::LoggerStart& run), (run))
  RELEASED_OVERRIDE(void, log_hyperparams, (const State& hyperparameters), (hyperparameters))
  RELEASED_OVERRIDE(void, log_histogram, (std::string_view name, const Tensor& values, int64_t step),
                    (name, values, step))
  RELEASED_OVERRIDE(void, log_image, (std::string_view name, const Tensor& image, int64_t step),
                    (name, image, step))
  RELEASED_OVERRIDE(void, log_text, (std::string_view name, std::string_view text, int64_t step),
                    (name, text, step))
  RELEASED_OVERRIDE(void, save, (), ())
  RELEASED_OVERRIDE(void, finalize, (std::string_view status), (status))
  void log_metrics(const levin::Metrics& metrics, int64_t /*step*/) override { latest.update(metrics); }

  Overrides overrides;
  levin::Metrics latest;
};

class HookedData : public levin::DataModule {
 public:
  using Base = levin::DataModule;
  RELEASED_OVERRIDE(void, prepare_data, (), ())
  RELEASED_OVERRIDE(void, setup, (Stage stage), (stage))
  RELEASED_OVERRIDE(void, teardown, (Stage stage), (stage))
  RELEASED_OVERRIDE(void, load_state_dict, (const State& state), (state))
  levin::DataLoader train_dataloader() override { return two_batches(); }
  levin::DataLoaders val_dataloader() override { return two_batches(); }
  levin::DataLoaders test_dataloader() override { return {two_batches(), two_batches()}; }
  levin::DataLoaders predict_dataloader() override { return std::vector{two_batches()}; }
  State state_dict() const override { return 1; }

  Overrides overrides;
};

class Halving : public levin::LRScheduler {
 public:
  explicit Halving(std::shared_ptr<Optimizer> optimizer) : optimizer_(std::move(optimizer)) {}
  void step() override {
    auto& options = optimizer_->param_groups()[0].options();
    options.set_lr(options.get_lr() / 2);
    ++steps_;
  }
  void step_with_metric(double /*metric*/) override { step(); }
  bool needs_metric() const override { return true; }
  std::shared_ptr<Optimizer> optimizer() const override { return optimizer_; }
  State state_dict() const override { return State::dict({{"steps", steps_}}); }
  void load_state_dict(const State& state) override { steps_ = state["steps"].as_int(); }

 private:
  std::shared_ptr<Optimizer> optimizer_;
  int64_t steps_ = 0;
};

class ScheduledModule : public HookedModule {
 public:
  ScheduledModule() { save_hyperparameters({{"width", 1}}); }

  levin::Optimizers configure_optimizers() override {
    const auto optimizer = HookedModule::configure_optimizers().configs()[0].optimizer;
    return levin::OptimizerConfig{.frequency = 1,
                                  .interval = levin::Interval::epoch,
                                  .monitor = "val_loss",
                                  .optimizer = optimizer,
                                  .scheduler = std::make_shared<Halving>(optimizer)};
  }
};

TEST_CASE("0.1.0: each hook is called") {
  const Scratch scratch;
  const auto callback = std::make_shared<HookedCallback>();
  const auto logger = std::make_shared<HookedLogger>();
  HookedData data;
  levin::Trainer trainer({.accelerator = "cpu",
                          .callbacks = {callback},
                          .default_root_dir = scratch.path,
                          .gradient_clip_val = 100,
                          .loggers = {logger},
                          .max_epochs = 1});
  ScheduledModule first;
  trainer.fit(first, data);
  CHECK(first.value() == slope_after(2));
  CHECK(first.hparams()["width"] == 1);
  trainer.save_checkpoint(first, scratch.path / "first.ckpt", {.weights_only = false});

  ScheduledModule module;
  const levin::FitResult result =
      trainer.fit(module, data, {.ckpt_path = scratch.path / "first.ckpt", .max_epochs = 2});
  CHECK(result.stop_reason == levin::StopReason::limit_reached);
  CHECK(2 - module.value() == Approx((2 - first.value()) * std::pow(11.0 / 14, 2)));
  CHECK(trainer.validate(module, data)["val_loss"] == Approx(result.metrics["val_loss"]));
  CHECK(trainer.test(module, data)["test_loss/dataloader_idx_1"] == Approx(logger->latest["val_loss"]));
  CHECK(trainer.predict(module, data).size() == 2);
  levin::Module without_steps;
  CHECK_THROWS(trainer.test(without_steps, data));

  // One device needs no replica, and the Trainer itself logs no histogram, image or text.
  CHECK(module.overrides.count() == 53 - 1);
  CHECK(callback->overrides.count() == 43);
  CHECK(logger->overrides.count() == 7 - 3);
  CHECK(data.overrides.count() == 4);
}

class ManualModule : public Slope {
 public:
  ManualModule() { automatic_optimization = false; }

  Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
    const levin::ManagedOptimizer optimizer = optimizers()[0];
    toggle_optimizer(optimizer);
    optimizer.zero_grad();
    const Tensor loss = error(batch);
    manual_backward(loss / 2, {.retain_graph = true, .sync = false});
    manual_backward(loss / 2);
    clip_gradients(optimizer.optimizer(), 100, levin::ClipAlgorithm::value);
    optimizer.step();
    CHECK(!optimizer.step_was_skipped());
    untoggle_optimizer(optimizer);

    optimizer.step([&] {
      optimizer.zero_grad();
      Tensor again = error(batch);
      manual_backward(again);
      return again;
    });
    CHECK(lr_schedulers().empty());
    return {};
  }
};

TEST_CASE("0.1.0: manual optimisation") {
  const Scratch scratch;
  ManualModule module;
  levin::Trainer({.accelerator = "cpu", .barebones = true, .max_epochs = 1}).fit(module, two_batches());
  CHECK(module.value() == slope_after(4));
  module.freeze();
  CHECK(!module.slope.requires_grad());
  module.unfreeze();
  CHECK((module.slope.requires_grad() && !module.has_context()));
}

class LoggingModule : public Slope {
 public:
  Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
    set_loss_weight(1);
    log("sum", 1.0,
        {.add_dataloader_idx = false,
         .batch_size = 4,
         .logger = true,
         .on_epoch = true,
         .on_step = false,
         .prog_bar = true,
         .reduce_fx = levin::ReduceOp::sum,
         .sync_dist = true});
    log_dict({{"tensor", torch::ones({})}});
    log_dict(levin::Metrics{{"number", 2.0}});
    mean_->update(torch::full({1}, 3.0));
    log("metric", mean_);
    return error(batch);
  }

  void on_train_epoch_start() override {
    Context& run = context();
    run.set_accumulate_grad_batches(1);
    run.parameters_changed();
    CHECK((&run.module() == this && run.current_epoch() == 0 && run.global_step() == 0));
    CHECK((run.max_epochs() == 3 && run.max_steps() == -1 && run.estimated_stepping_batches() == 6));
    CHECK(
        (run.num_training_batches() == 2 && run.accumulate_grad_batches() == 1 && run.stage() == Stage::fit));
    CHECK((run.training() && !run.validating() && !run.sanity_checking() && !run.testing() &&
           !run.predicting()));
    CHECK((!run.enable_validation() && !run.fast_dev_run() && run.device().is_cpu() && run.is_global_zero()));
    CHECK((run.global_rank() == 0 && run.local_rank() == 0 && run.node_rank() == 0 && run.world_size() == 1));
    CHECK((!run.on_gpu() && !run.single_gpu() && !run.use_dp() && !run.use_ddp() && !run.use_ddp2()));
    CHECK((!run.use_amp() && run.precision() == "32-true" && run.device_stats().contains("resident_bytes")));
    CHECK(run.optimizers()[0] == run.optimizer_configs()[0].optimizer);
    CHECK((run.has_logger() && std::filesystem::is_directory(run.log_dir()) && run.ckpt_path().empty()));

    const Tensor one = torch::ones({1});
    run.barrier();
    CHECK((run.broadcast(one, 0).equal(one) && run.all_reduce(one, levin::ReduceOp::max).equal(one)));
    CHECK(run.all_gather(one).size() == run.collectives().all_gather_state(1).size());
    run.logger().log_histogram("histogram", one, 0);
    run.logger().log_image("image", torch::zeros({2, 2}), 0);
    run.logger().log_text("text", "text", 0);
  }

  void on_train_batch_end(const Tensor& loss, const Batch& /*batch*/, int64_t batch_idx) override {
    Context& run = context();
    CHECK((run.optimizer_stepped() && run.is_log_step() && run.is_last_batch() == (batch_idx == 1)));
    run.log("loss", loss);
    run.log("index", static_cast<double>(batch_idx));
    CHECK(run.callback_metrics()["index"] == static_cast<double>(batch_idx));
  }

  void on_train_epoch_end() override {
    Context& run = context();
    const std::filesystem::path file = run.log_dir() / "by_hand.ckpt";
    run.save_checkpoint(file, {.weights_only = true});
    CHECK(std::filesystem::exists(file));
    run.remove_checkpoint(file);
    CHECK(!std::filesystem::exists(file));
    run.request_stop();
  }

  void on_train_end() override {
    CHECK((context().should_stop() && context().progress_bar_metrics()["sum"] == 2));
  }

  void on_predict_batch_start(const Batch& /*batch*/, int64_t batch_idx) override {
    const Context& run = context();
    CHECK((run.dataloader_idx() == 0 && run.num_evaluation_batches()[0] == 2));
    CHECK(run.batch_indices()[0] == 4 * batch_idx);
  }

 private:
  std::shared_ptr<levin::metrics::MeanMetric> mean_ = levin::metrics::mean_metric();
};

TEST_CASE("0.1.0: logging, the Context and the Trainer's answers") {
  const Scratch scratch;
  LoggingModule module;
  levin::Trainer trainer(
      {.accelerator = "cpu", .default_root_dir = scratch.path, .log_every_n_steps = 1, .max_epochs = 3});
  CHECK(trainer.fit(module, two_batches()).stop_reason == levin::StopReason::requested);
  const levin::Metrics logged = trainer.callback_metrics();
  CHECK((logged["sum"] == 2 && logged["tensor"] == 1 && logged["number"] == 2 && logged["metric"] == 3));
  CHECK((trainer.current_epoch() == 1 && trainer.global_step() == 2 && trainer.options().max_epochs == 3));
  CHECK((trainer.global_rank() == 0 && trainer.local_rank() == 0 && trainer.world_size() == 1));
  CHECK((trainer.is_global_zero() && !trainer.is_slurm_managing_tasks() && trainer.device().is_cpu()));
  CHECK((trainer.collectives().is_global_zero() && !trainer.callbacks().empty()));
  CHECK(trainer.log_dir() == scratch.path / "levin_logs/version_0");
  for (const char* name : {"metrics.csv", "config.yaml", "checkpoints/last.ckpt"})
    CHECK(std::filesystem::exists(trainer.log_dir() / name));

  const levin::RunOptions options = {.callbacks = std::vector<std::shared_ptr<levin::Callback>>(),
                                     .ckpt_path = "last",
                                     .gather_predictions = true,
                                     .max_epochs = {},
                                     .max_steps = {},
                                     .return_predictions = true,
                                     .verbose = false};
  CHECK(trainer.predict(module, two_batches(), options)[1].tensor()[3].item<double>() == slope_after(2));
}

TEST_CASE("0.1.0: the ways of calling fit") {
  const Scratch scratch;
  const levin::DataLoader data = two_batches();
  Slope module;
  levin::Trainer trainer({.accelerator = "cpu", .barebones = true});
  trainer.fit(module, data, {.max_epochs = 1});
  trainer.fit(module, data, data, {.max_epochs = 2});
  trainer.fit(module, data, {data, data}, {.max_epochs = 3});
  levin::Trainer moved = std::move(trainer);
  moved.fit(module, data, std::vector{data}, {.max_steps = 7});
  CHECK(module.value() == slope_after(7));
  CHECK(moved.validate(module, data)["val_loss"] == Approx(moved.test(module, data)["test_loss"]));
  moved.request_stop();
  CHECK(moved.fit(module, data, {.max_epochs = 9}).stop_reason == levin::StopReason::requested);
}

}  // namespace
}  // namespace released
