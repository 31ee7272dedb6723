// Names each field of 0.1.0's options for callbacks, loggers, data, optimizers, metrics and finders,
// and overrides their virtual functions.
#include "common.h"

namespace released {
namespace {

namespace metrics = levin::metrics;
namespace optim = levin::optim;

class OwnBar : public levin::ProgressBar {
 public:
  using Base = levin::ProgressBar;
  using ProgressBar::ProgressBar;
  RELEASED_OVERRIDE(levin::Metrics, get_metrics, (const Context& context) const, (context))

  Overrides overrides;
};

class OwnAverage : public levin::WeightAveraging {
 public:
  using WeightAveraging::WeightAveraging;
  bool should_update(const Context& context) const override {
    return context.global_step() <= 3 && WeightAveraging::should_update(context);
  }
};

class WithBackbone : public Slope {
 public:
  torch::nn::Linear body = register_module("body", torch::nn::Linear(1, 1));
};

TEST_CASE("0.1.0: the stock callbacks and loggers") {
  const Scratch scratch;
  const auto stopper = levin::early_stopping({.check_finite = true,
                                              .check_on_train_epoch_end = false,
                                              .divergence_threshold = 100,
                                              .min_delta = 50,
                                              .mode = "min",
                                              .monitor = "val_loss",
                                              .patience = 2,
                                              .stopping_threshold = -1,
                                              .strict = true,
                                              .verbose = true});
  const auto saver = levin::model_checkpoint({.auto_insert_metric_name = false,
                                              .dirpath = scratch.path / "saved",
                                              .enable_version_counter = true,
                                              .every_n_epochs = 1,
                                              .every_n_train_steps = 0,
                                              .filename = "e{epoch}",
                                              .mode = "max",
                                              .monitor = "val_loss",
                                              .save_last = true,
                                              .save_on_train_epoch_end = true,
                                              .save_top_k = 2,
                                              .save_weights_only = false,
                                              .train_time_interval = std::nullopt,
                                              .verbose = true});
  const auto average =
      std::make_shared<OwnAverage>(levin::WeightAveragingOptions{.decay = 0.5,
                                                                 .device = torch::kCPU,
                                                                 .interval = levin::Interval::step,
                                                                 .update_every_n_steps = 1,
                                                                 .update_starting_at_epoch = 0,
                                                                 .update_starting_at_step = 0,
                                                                 .use_buffers = true});
  const auto bar = std::make_shared<OwnBar>(levin::ProgressBarOptions{.line_secs = 10, .refresh_secs = 1});
  const auto timer = levin::timer({.duration = 3600, .interval = levin::Interval::epoch, .verbose = false});
  const auto accumulation = levin::gradient_accumulation_scheduler({.scheduling = {{2, 2}}});
  const auto rows = [](const Batch& batch) { return batch[0].size(0); };
  std::vector<levin::Prediction> written;
  int calls = 0;
  const auto count = [&](auto&&... /*arguments*/) { ++calls; };

  levin::Trainer trainer(
      {.accelerator = "cpu",
       .callbacks =
           {stopper, saver, average, bar, timer, accumulation,
            levin::backbone_finetuning({.backbone = "body",
                                        .backbone_initial_lr = 0.01,
                                        .backbone_initial_ratio_lr = 0.1,
                                        .lambda_func = [](int64_t) { return 1.5; },
                                        .should_align = true,
                                        .train_bn = false,
                                        .unfreeze_backbone_at_epoch = 1,
                                        .verbose = true}),
            levin::device_stats_monitor({.prefix = "device"}),
            levin::learning_rate_monitor(
                {.log_momentum = true, .log_weight_decay = true, .logging_interval = levin::Interval::step}),
            levin::model_summary({.max_depth = -1}),
            levin::throughput_monitor(
                {.available_flops = 1e9, .batch_size_fn = rows, .flops_per_batch = 8, .length_fn = rows}),
            levin::prediction_writer(
                {.write_on_batch_end = count,
                 .write_on_epoch_end = [&](Context&,
                                           const std::vector<levin::Prediction>& all) { written = all; }}),
            levin::lambda_callback({.on_after_backward = count,
                                    .on_before_backward = count,
                                    .on_before_optimizer_step = count,
                                    .on_before_zero_grad = count,
                                    .on_checkpoint_point = count,
                                    .on_exception = count,
                                    .on_fit_end = count,
                                    .on_fit_start = count,
                                    .on_load_checkpoint = count,
                                    .on_predict_batch_end = count,
                                    .on_predict_batch_start = count,
                                    .on_predict_end = count,
                                    .on_predict_epoch_end = count,
                                    .on_predict_epoch_start = count,
                                    .on_predict_start = count,
                                    .on_sanity_check_end = count,
                                    .on_sanity_check_start = count,
                                    .on_save_checkpoint = count,
                                    .on_test_batch_end = count,
                                    .on_test_batch_start = count,
                                    .on_test_end = count,
                                    .on_test_epoch_end = count,
                                    .on_test_epoch_start = count,
                                    .on_test_start = count,
                                    .on_train_batch_end = count,
                                    .on_train_batch_start = count,
                                    .on_train_end = count,
                                    .on_train_epoch_end = count,
                                    .on_train_epoch_start = count,
                                    .on_train_start = count,
                                    .on_validation_batch_end = count,
                                    .on_validation_batch_start = count,
                                    .on_validation_end = count,
                                    .on_validation_epoch_end = count,
                                    .on_validation_epoch_start = count,
                                    .on_validation_start = count,
                                    .setup = count,
                                    .teardown = count})},
       .default_root_dir = scratch.path,
       .log_every_n_steps = 1,
       .loggers = {levin::csv_logger({.flush_secs = 1, .log_dir = scratch.path / "csv"}),
                   levin::tensorboard_logger(
                       {.flush_secs = 1, .histogram_bins = 8, .log_dir = scratch.path / "events"})},
       .max_epochs = 9});
  WithBackbone module;
  trainer.fit(module, two_batches(), two_batches());
  trainer.predict(module, two_batches());

  CHECK(stopper->stopping_reason() == levin::EarlyStoppingReason::patience_exhausted);
  CHECK((stopper->stopped_epoch() == 2 && stopper->wait_count() == 2 &&
         stopper->best_score() == saver->best_model_score()));
  CHECK(saver->best_model_path() == saver->dirpath() / "e0.ckpt");
  CHECK(saver->last_model_path() == saver->options().dirpath / "last.ckpt");
  const levin::ModelCheckpoint::Ranking& ranking = saver->best_k_models();
  CHECK(ranking.size() == 2);
  CHECK((average->n_averaged() == 3 && trainer.global_step() == 5 &&
         accumulation->get_accumulate_grad_batches(2) == 2));
  CHECK(timer->time_remaining() == levin::Timer::Seconds(3600) - timer->time_elapsed(Stage::fit));
  CHECK((bar->overrides.was_called("get_metrics") && levin::progress_bar()->monitors_metrics() &&
         levin::weight_averaging()->n_averaged() == 0));
  REQUIRE(written.size() == 2);
  CHECK((written[1].output.is_tensor() && written[1].batch_indices[0] == 4 && written[1].batch_idx == 1 &&
         written[1].dataloader_idx == 0));
  CHECK(calls > 50);
  CHECK(std::filesystem::exists(scratch.path / "csv/metrics.csv"));
  CHECK(!std::filesystem::is_empty(scratch.path / "events"));
  CHECK(levin::summarize(module, {.max_depth = 1}).find("body") != std::string::npos);

  const levin::CheckpointPoint point = {
      .epoch_ended = true, .fit_ending = true, .interrupted = false, .stepped = true, .validated = true};
  CHECK(point.stepped);
  levin::CSVLogger by_hand;
  by_hand.start({.log_dir = scratch.path, .resume_step = std::nullopt});
  by_hand.log_metrics({{"a", 1.0}}, 0);
  by_hand.finalize("success");
  CHECK(std::filesystem::exists(scratch.path / "metrics.csv"));
}

class Numbers : public levin::Dataset {
 public:
  int64_t size() const override { return 6; }
  Batch get(int64_t index) const override { return torch::tensor(index); }
  Batch get_batch(c10::IntArrayRef indices) const override { return Dataset::get_batch(indices); }
};

class Countdown : public levin::IterableDataset {
 public:
  void reset(int64_t /*epoch*/) override { left_ = 3; }
  std::optional<Batch> next() override {
    if (left_ == 0) return std::nullopt;
    return Batch(torch::tensor(left_--));
  }
  std::optional<int64_t> size() const override { return 3; }
  bool yields_batches() const override { return false; }
  bool set_shard(const levin::Shard& /*shard*/) override { return false; }
  State state_dict() const override { return left_; }
  void load_state_dict(const State& state) override { left_ = state.as_int(); }

 private:
  int64_t left_ = 0;
};

class LastAndFirst : public levin::Sampler {
 public:
  int64_t size(int64_t /*dataset_size*/) const override { return 2; }
  std::vector<int64_t> indices(int64_t dataset_size, int64_t /*epoch*/) const override {
    return {dataset_size - 1, 0};
  }
};

struct OneChunk {
  void reset() { done = false; }
  std::optional<std::vector<Tensor>> get_batch(size_t size) {
    if (std::exchange(done, true)) return std::nullopt;
    return std::vector<Tensor>(size, torch::tensor(int64_t{7}));
  }
  bool done = false;
};

using Values = std::vector<int64_t>;

Values values_of(const levin::DataLoader& loader) {
  Values values;
  for (const Batch& batch : loader) {
    batch.for_each_tensor([&](const Tensor& tensor) {
      for (const Tensor& value : tensor.flatten().unbind()) values.push_back(value.item<int64_t>());
    });
  }
  return values;
}

TEST_CASE("0.1.0: data") {
  using levin::DataLoader;
  levin::seed_everything(1);
  const auto numbers = std::make_shared<Numbers>();
  const DataLoader sampled(numbers, {.batch_size = 2,
                                     .collate_fn = levin::default_collate,
                                     .drop_last = true,
                                     .num_workers = 1,
                                     .pin_memory = false,
                                     .prefetch_factor = 1,
                                     .sampler = std::make_shared<LastAndFirst>(),
                                     .seed = 1,
                                     .shuffle = false});
  CHECK(values_of(sampled) == Values{5, 0});
  const DataLoader stream(Countdown{}, {.batch_size = 2});
  CHECK(values_of(DataLoader::list({sampled, stream}, levin::CombineMode::min_size)) == Values{5, 0, 3, 2});
  CHECK(DataLoader::dict({{"a", sampled}, {"b", stream}}, levin::CombineMode::max_size_cycle).size() == 2);
  CHECK(levin::DataLoaders({sampled, stream}).loaders().size() == 2);

  DataLoader sharded(Numbers{}, {.batch_size = 2});
  const levin::Shard shard = {.by = levin::Shard::By::batches, .rank = 1, .world_size = 2};
  sharded.set_shard(shard, 1);
  sharded.set_epoch(3);
  CHECK((values_of(sharded) == Values{2, 3} && sharded.size(shard) == 1));

  const auto drawn = [&](std::shared_ptr<levin::Sampler> sampler) {
    return values_of(DataLoader(numbers, {.sampler = std::move(sampler)}));
  };
  CHECK(drawn(levin::sequential_sampler()) == Values{0, 1, 2, 3, 4, 5});
  CHECK(drawn(levin::random_sampler({.num_samples = 9, .replacement = true})).size() == 9);
  CHECK(drawn(levin::weighted_random_sampler(torch::eye(6)[4], {.num_samples = 2, .replacement = true})) ==
        Values{4, 4});
  CHECK(drawn(levin::subset_random_sampler({3})) == Values{3});
  CHECK(levin::sample_generator().device().is_cpu());

  const levin::Subset subset(numbers, {4, 2});
  CHECK((subset.dataset() == levin::SharedDataset(numbers).pointer() && subset.indices() == Values{4, 2}));
  CHECK(levin::random_split(doubles(), {0.75, 0.25}, {.seed = 1})[1]->size() == 2);
  CHECK(doubles().tensors().size() == 2);
  const torch::data::datasets::TensorDataset source(torch::arange(2));
  CHECK(values_of(DataLoader(levin::TorchDataset(source, {.thread_safe = true}))) == Values{0, 1});
  CHECK(values_of(DataLoader(levin::TorchStatefulDataset(OneChunk{}, 2))) == Values{7, 7});
}

class SignDescent : public optim::FusedOptimizer {
 public:
  explicit SignDescent(const std::vector<Tensor>& parameters)
      : FusedOptimizer(std::make_unique<torch::optim::SGDOptions>(0.25)) {
    add_param_group(torch::optim::OptimizerParamGroup(parameters));
  }

 protected:
  void update(torch::optim::OptimizerParamGroup& group, const Tensor& found_inf) override {
    if (found_inf.defined() && found_inf.item<bool>()) return;
    for (Tensor& weight : group.params()) weight.sub_(weight.grad().sign(), group.options().get_lr());
  }
};

TEST_CASE("0.1.0: optimizers") {
  const Tensor weight = torch::zeros({2}).requires_grad_();
  const std::vector<Tensor> weights = {weight};
  const auto moved_by = [&](const optim::OptimizerPtr& optimizer) {
    weight.detach().zero_();
    optim::clear_gradients(*optimizer);
    weight.sum().backward();
    optimizer->step();
    return Approx(weight[0].item<double>());
  };
  const optim::ParamGroup group = {.amsgrad = {},
                                   .betas = {},
                                   .dampening = {},
                                   .decoupled_weight_decay = {},
                                   .eps = {},
                                   .lr = 0.5,
                                   .maximize = true,
                                   .momentum = {},
                                   .name = "all",
                                   .nesterov = {},
                                   .params = weights,
                                   .weight_decay = 0};
  const auto sgd = optim::sgd(
      weights,
      {.dampening = 0, .lr = 0.1, .maximize = false, .momentum = 0.5, .nesterov = true, .weight_decay = 0});
  CHECK(moved_by(sgd) == -0.15);
  CHECK(moved_by(optim::adam(weights, {.amsgrad = true,
                                       .betas = {0.5, 0.9},
                                       .decoupled_weight_decay = true,
                                       .eps = 1e-9,
                                       .lr = 0.1,
                                       .maximize = true,
                                       .weight_decay = 0.1})) == 0.1);
  CHECK(moved_by(optim::adamw(weights, {.amsgrad = true,
                                        .betas = {0.5, 0.9},
                                        .eps = 1e-9,
                                        .lr = 0.1,
                                        .maximize = false,
                                        .weight_decay = 0.1})) == -0.1);
  for (const auto& grouped : {optim::sgd({group}), optim::adam({group}), optim::adamw({group})})
    CHECK(moved_by(grouped) == 0.5);
  const auto own = std::make_shared<SignDescent>(weights);
  CHECK(moved_by(own) == -0.25);
  own->step_unless(torch::ones({}));
  CHECK(weight[0].item<double>() == -0.25);

  optim::scale_gradients(optim::parameters_of(*sgd), 4);
  optim::clip_grad_value(weights, 3);
  CHECK(optim::clip_grad_norm(weights, 1).item<double>() == Approx(std::sqrt(18)));

  const optim::ParameterNamer namer = [](const Tensor&) { return "weight"; };
  const State saved = optim::state_dict(*sgd, namer);
  const auto fresh = optim::sgd(weights);
  optim::check_state_dict(*fresh, saved, namer);
  optim::load_state_dict(*fresh, saved, namer);
  optim::move_state(*fresh);
  optim::add_param_group(*fresh, {.params = {torch::zeros({1}).requires_grad_()}});
  CHECK(optim::group_options(*fresh, 0)["momentum"] == 0.5);

  optim::grow_parameter(*sgd, weight, torch::ones({3}), 0);
  optim::prune_parameter(*sgd, weight, torch::arange(4), 0);
  CHECK(weight.numel() == 4);
  optim::replace_parameter(*sgd, weight, torch::ones({7}));
  CHECK(weight.numel() == 7);
}

TEST_CASE("0.1.0: schedulers") {
  optim::OptimizerPtr latest;
  const auto fresh = [&] {
    latest = optim::sgd({torch::zeros({1}).requires_grad_()}, {.lr = 1, .momentum = 0.9});
    return latest;
  };
  const auto after_two_steps = [](const optim::SchedulerPtr& scheduler) {
    for (int step = 0; step < 2; ++step) scheduler->step_with_metric(1);
    return Approx(scheduler->optimizer()->param_groups()[0].options().get_lr());
  };
  CHECK(after_two_steps(optim::step_lr(fresh(), {.gamma = 0.5, .step_size = 2})) == 0.5);
  CHECK(after_two_steps(optim::multi_step_lr(fresh(), {.gamma = 0.5, .milestones = {1, 2}})) == 0.25);
  CHECK(after_two_steps(optim::exponential_lr(fresh(), {.gamma = 0.5})) == 0.25);
  CHECK(after_two_steps(
            optim::linear_lr(fresh(), {.end_factor = 1, .start_factor = 0.5, .total_iters = 4})) == 0.75);
  CHECK(after_two_steps(optim::constant_lr(fresh(), {.factor = 0.5, .total_iters = 4})) == 0.5);
  CHECK(after_two_steps(optim::polynomial_lr(fresh(), {.power = 2, .total_iters = 4})) == 0.25);
  CHECK(after_two_steps(optim::cosine_annealing_lr(fresh(), {.eta_min = 0.5, .T_max = 4})) == 0.75);
  CHECK(after_two_steps(
            optim::cosine_annealing_warm_restarts(fresh(), {.eta_min = 0, .T_0 = 1, .T_mult = 2})) == 0.5);
  CHECK(after_two_steps(optim::cyclic_lr(fresh(), {.base_lr = 1,
                                                   .base_lrs = {},
                                                   .base_momentum = 0.8,
                                                   .cycle_momentum = true,
                                                   .gamma = 1,
                                                   .max_lr = 3,
                                                   .max_lrs = {},
                                                   .max_momentum = 0.9,
                                                   .mode = "triangular",
                                                   .scale_fn = {},
                                                   .scale_mode = "cycle",
                                                   .step_size_down = 4,
                                                   .step_size_up = 4})) == 2);
  CHECK(after_two_steps(optim::one_cycle_lr(fresh(), {.anneal_strategy = "linear",
                                                      .base_momentum = 0.8,
                                                      .cycle_momentum = true,
                                                      .div_factor = 2,
                                                      .final_div_factor = 10,
                                                      .max_lr = 4,
                                                      .max_lrs = {},
                                                      .max_momentum = 0.9,
                                                      .pct_start = 0.5,
                                                      .three_phase = false,
                                                      .total_steps = 10})) == 3);
  CHECK(after_two_steps(optim::reduce_lr_on_plateau(fresh(), {.cooldown = 0,
                                                              .eps = 1e-8,
                                                              .factor = 0.5,
                                                              .min_lr = 0,
                                                              .min_lrs = {},
                                                              .mode = "max",
                                                              .patience = 0,
                                                              .threshold = 0.1,
                                                              .threshold_mode = "abs"})) == 0.5);
  CHECK(after_two_steps(optim::lambda_lr(
            fresh(), {.lr_lambda = [](int64_t step) { return static_cast<double>(step + 1); },
                      .lr_lambdas = {}})) == 3);
  fresh();
  CHECK(after_two_steps(optim::sequential_lr(
            latest, {.milestones = {1},
                     .schedulers = {optim::constant_lr(latest),
                                    optim::exponential_lr(latest, {.gamma = 0.5})}})) == 0.5);
}

class UpdateCount : public levin::Metric {
 public:
  void update() { ++count_; }
  State state_dict() const override { return count_; }
  void load_state_dict(const State& state) override { count_ = state.as_int(); }
  Tensor compute_from(const std::vector<State>& parts) const override {
    int64_t sum = 0;
    for (const State& part : parts) sum += part.as_int();
    return torch::tensor(sum);
  }
  Tensor compute_latest() const override { return torch::ones({}); }
  Tensor compute_latest_with(const std::vector<const Metric*>& replicas) const override {
    return Metric::compute_latest_with(replicas);
  }
  void reset() override { count_ = 0; }

 private:
  int64_t count_ = 0;
};

class Product : public metrics::AggregationMetric {
 public:
  void update(const Tensor& values) { accumulate(prepared(values, 1).prod(), {}); }

 protected:
  Tensor initial() const override { return torch::ones({}, torch::kDouble); }
  Tensor merge(const Tensor& a, const Tensor& b) const override { return a * b; }
  Tensor value_of(const Tensor& statistic) const override { return statistic; }
};

class Misses : public metrics::ClassificationMetric {
 public:
  using ClassificationMetric::ClassificationMetric;

 protected:
  Tensor score(const Counts& counts) const override {
    return (counts.predicted + counts.actual - 2 * counts.hits) / counts.samples;
  }
  bool averages_targets_only() const override { return options_.top_k > 1; }
};

template <class Metric, class... Inputs>
Approx computed(const std::shared_ptr<Metric>& metric, const Inputs&... inputs) {
  metric->update(inputs...);
  const State saved = metric->state_dict();
  metric->reset();
  metric->load_state_dict(saved);
  return Approx(metric->compute().sum().template item<double>());
}

TEST_CASE("0.1.0: metrics") {
  const Tensor values = torch::tensor({1.0, 2.0, 6.0});
  CHECK(computed(std::make_shared<UpdateCount>()) == 1);
  CHECK(computed(std::make_shared<Product>(), values) == 12);
  CHECK(computed(metrics::mean_metric({.nan_strategy = metrics::NanStrategy::disable}), values, 2.0) == 3);
  CHECK(computed(metrics::sum_metric({.nan_strategy = metrics::NanStrategy::ignore}), values) == 9);
  CHECK(computed(metrics::min_metric(), values) == 1);
  CHECK(computed(metrics::max_metric(), values) == 6);
  CHECK(computed(metrics::mean_squared_error({.num_outputs = 1, .squared = false}), values + 2, values) == 2);
  CHECK(computed(metrics::mean_absolute_error({.num_outputs = 1}), values + 2, values) == 2);
  CHECK(computed(metrics::r2_score({.adjusted = 0, .multioutput = metrics::Multioutput::raw_values}),
                 values + 1, values) == 11.0 / 14);

  const Tensor scores = torch::tensor({0.9, 0.8, 0.7, 0.1});
  const Tensor labels = torch::tensor({1, 0, 1, 0});
  const metrics::ClassificationOptions binary = {.average = metrics::Average::micro,
                                                 .ignore_index = -1,
                                                 .num_classes = 0,
                                                 .num_labels = 0,
                                                 .task = metrics::Task::binary,
                                                 .threshold = 0.5,
                                                 .top_k = 1,
                                                 .zero_division = 0};
  CHECK(computed(metrics::accuracy(binary), scores, labels) == 0.75);
  CHECK(computed(metrics::precision(binary), scores, labels) == 2.0 / 3);
  CHECK(computed(metrics::recall(binary), scores, labels) == 1);
  CHECK(computed(metrics::f1_score(binary), scores, labels) == 0.8);
  CHECK(computed(std::make_shared<Misses>(binary), scores, labels) == 0.25);
  CHECK(computed(metrics::confusion_matrix({.ignore_index = -1,
                                            .normalize = metrics::Normalize::target,
                                            .num_classes = 0,
                                            .num_labels = 0,
                                            .task = metrics::Task::binary,
                                            .threshold = 0.5}),
                 scores, labels) == 2);
  CHECK(computed(metrics::auroc({.average = metrics::Average::macro,
                                 .ignore_index = -1,
                                 .num_classes = 0,
                                 .num_labels = 0,
                                 .task = metrics::Task::binary}),
                 scores, labels) == 0.75);
  CHECK(computed(metrics::perplexity({.ignore_index = -1}), torch::zeros({4, 5}), labels) == 5);
}

TEST_CASE("0.1.0: the finders") {
  const Scratch scratch;
  Slope module;
  const levin::TrainerOptions options = {.accelerator = "cpu"};
  const levin::LRFindResult sweep = levin::lr_find(options, module, two_batches(),
                                                   {.early_stop_threshold = std::nullopt,
                                                    .max_lr = 0.5,
                                                    .min_lr = 0.01,
                                                    .mode = "linear",
                                                    .num_training = 8});
  CHECK((sweep.lr.size() == 8 && sweep.loss.size() == 8 && !sweep.log_scale &&
         sweep.suggestion(1, 1).has_value()));
  sweep.plot(scratch.path / "sweep.svg");
  CHECK(std::filesystem::exists(scratch.path / "sweep.svg"));
  const auto loader = [](int64_t size) { return levin::DataLoader(doubles(), {.batch_size = size}); };
  CHECK(levin::scale_batch_size(options, module, loader,
                                {.init_val = 2,
                                 .margin = 0,
                                 .max_trials = 5,
                                 .max_val = 64,
                                 .mode = "power",
                                 .steps_per_trial = 1}) == 8);
  CHECK(module.value() == 0);
}

}  // namespace
}  // namespace released
