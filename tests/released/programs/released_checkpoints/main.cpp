// Trains for four epochs, and writes what it ends with to FOLDER/outcome.pt.
//   released_checkpoints RANKS FOLDER              from the start; also writes three checkpoints there
//   released_checkpoints RANKS FOLDER CHECKPOINT   from a checkpoint
//
// Each part of a checkpoint changes the outcome, but a processor's choice of kernels must not: there
// is no matrix product, no result is rounded to float16, and the only random draws are uniform.
#include <levin/levin.h>

namespace {

using levin::Batch;
using levin::Context;
using levin::State;
using torch::Tensor;

constexpr int64_t kBatchesPerEpoch = 8;
constexpr int64_t kBatchSize = 2;
constexpr int64_t kInterruptedEpoch = 1;

class Curve : public levin::Module {
 public:
  Curve() { save_hyperparameters({{"features", 3}}); }

  Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
    const Tensor prediction = forward(batch[0] + 0.5 * torch::rand({3}));
    const Tensor loss = (prediction - batch[1]).square().mean();
    error_->update(prediction.detach(), batch[1]);
    log("train_error", error_, {.on_epoch = true, .on_step = false});
    log("train_loss", loss, {.on_epoch = true, .on_step = false});
    seen_.add_(1);
    // This adds zero. Its gradient passes through float16, so the loss scale decides which steps overflow.
    const Tensor gate = gate_.to(torch::kFloat16).to(torch::kFloat32);
    return loss + (gate - gate.detach()).sum();
  }

  void validation_step(const Batch& batch, int64_t /*batch_idx*/) override {
    log("val_loss", (forward(batch[0]) - batch[1]).square().mean());
  }

  levin::Optimizers configure_optimizers() override {
    namespace optim = levin::optim;
    const auto adamw = optim::adamw(parameters(), {.lr = 0.1});
    const auto warm_up = optim::linear_lr(adamw, {.start_factor = 0.5, .total_iters = 2});
    const auto decay = optim::cosine_annealing_lr(adamw, {.eta_min = 0.02, .T_max = 16});
    // No epoch improves by this much, so the epoch in which the rate falls follows from a count.
    const optim::ReduceLROnPlateauOptions plateau = {
        .factor = 0.5, .patience = 1, .threshold = 100, .threshold_mode = "abs"};
    return {{.interval = levin::Interval::step,
             .optimizer = adamw,
             .scheduler = optim::sequential_lr(adamw, {.milestones = {2}, .schedulers = {warm_up, decay}})},
            {.monitor = "val_loss",
             .optimizer = adamw,
             .scheduler = optim::reduce_lr_on_plateau(adamw, plateau)}};
  }

 private:
  Tensor forward(const Tensor& x) const { return (x * weight_).sum(1) + bias_; }

  Tensor weight_ = register_parameter("weight", torch::rand({3}));
  Tensor bias_ = register_parameter("bias", torch::rand({1}));
  Tensor gate_ = register_parameter("gate", torch::rand({1}));
  Tensor seen_ = register_buffer("seen", torch::zeros({1}));
  std::shared_ptr<levin::metrics::MeanAbsoluteError> error_ = levin::metrics::mean_absolute_error();
};

levin::TensorDataset samples(int64_t count) {
  const Tensor x = (torch::arange(count * 3) * 7 % 11).to(torch::kFloat32).view({count, 3}) / 8;
  return levin::TensorDataset({x, (x * torch::tensor({2.0, -1.0, 3.0})).sum(1) + 1});
}

/// Saves the checkpoints if it has a folder for them, and keeps the interrupted epoch's logged values.
class Recorder : public levin::Callback {
 public:
  explicit Recorder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void on_train_batch_start(Context& /*context*/, const Batch& /*batch*/, int64_t batch_idx) override {
    batch_idx_ = batch_idx;
  }
  void on_train_epoch_start(Context& context) override { epoch_ = context.current_epoch(); }
  void on_train_start(Context& context) override { epoch_ = context.current_epoch(); }

  void on_checkpoint_point(Context& context, const levin::CheckpointPoint& point) override {
    if (epoch_ == kInterruptedEpoch && point.epoch_ended) logged = context.callback_metrics();
    if (folder_.empty()) return;
    if (epoch_ == kInterruptedEpoch - 1 && point.epoch_ended)
      context.save_checkpoint(folder_ / "epoch_end.ckpt");
    if (epoch_ == kInterruptedEpoch && batch_idx_ == 3) context.save_checkpoint(folder_ / "mid_epoch.ckpt");
    if (epoch_ == kInterruptedEpoch && batch_idx_ == 4) context.save_checkpoint(folder_ / "mid_window.ckpt");
  }

  levin::Metrics logged;

 private:
  std::filesystem::path folder_;
  int64_t epoch_ = 0;
  int64_t batch_idx_ = 0;
};

void train(int ranks, const std::filesystem::path& folder, const std::filesystem::path& checkpoint) {
  const bool resumes = !checkpoint.empty();
  const auto recorder = std::make_shared<Recorder>(resumes ? "" : folder);
  const auto average = levin::weight_averaging({.decay = 0.8});
  const auto stopper = levin::early_stopping({.min_delta = 100, .monitor = "val_loss", .patience = 9});
  const auto precision = std::make_shared<levin::MixedPrecision>(
      torch::kFloat16, levin::GradScalerOptions{.growth_interval = 4, .init_scale = 32768});
  levin::Trainer trainer({.accelerator = "cpu",
                          .accumulate_grad_batches = 2,
                          .callbacks = {recorder, average, stopper},
                          .ckpt_path = checkpoint,
                          .devices = ranks,
                          .enable_checkpointing = false,
                          .enable_model_summary = false,
                          .enable_progress_bar = false,
                          .logger = false,
                          .max_epochs = 4,
                          .plugins = precision});

  // A resumed run starts from other weights and seeds, so that all must come from the file.
  const uint64_t seed = resumes ? 100 : 1;
  levin::seed_everything(seed);
  Curve model;
  torch::manual_seed(seed + 1 + trainer.global_rank());
  const levin::DataLoader data(samples(kBatchesPerEpoch * kBatchSize * ranks),
                               {.batch_size = kBatchSize, .shuffle = true});
  const levin::FitResult result =
      trainer.fit(model, data, levin::DataLoader(samples(4), {.batch_size = kBatchSize}));
  if (!trainer.is_global_zero()) return;

  State outcome = levin::state_dict(model);
  const levin::Metrics numbers = {{"averaged", static_cast<double>(average->n_averaged())},
                                  {"best_score", stopper->best_score().value()},
                                  {"global_step", static_cast<double>(trainer.global_step())},
                                  {"interrupted_train_error", recorder->logged["train_error"]},
                                  {"interrupted_train_loss", recorder->logged["train_loss"]},
                                  {"last_train_loss", result.metrics["train_loss"]},
                                  {"loss_scale", precision->scaler()->get_scale()},
                                  {"wait_count", static_cast<double>(stopper->wait_count())}};
  for (const auto& [name, value] : numbers) outcome.set(name, torch::tensor(value, torch::kFloat64));
  levin::save_state(outcome, folder / "outcome.pt");
}

}  // namespace

int main(int argc, char** argv) {
  return levin::run_main([&] {
    if (argc != 3 && argc != 4)
      throw std::invalid_argument("Usage: released_checkpoints RANKS FOLDER [CHECKPOINT]");
    train(std::stoi(argv[1]), argv[2], argc == 4 ? argv[3] : "");
  });
}
