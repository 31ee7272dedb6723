#pragma once

#include <levin/accelerators/batch_transfer.h>
#include <levin/core/internal/access.h>
#include <levin/data/data_module.h>
#include <levin/data/internal/batch_stream.h>
#include <levin/plugins/precision/precision_plugin.h>
#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/internal/hooks.h>
#include <levin/trainer/internal/random_state.h>
#include <levin/trainer/internal/rig.h>
#include <levin/trainer/run_options.h>

#include <functional>
#include <memory>

namespace levin::internal {

class LoadedCheckpoint;
class Optimization;

/// One call of a Trainer: it sets the module up on its device, lends the loops what they work with,
/// and takes everything down again, also after an exception.
class Run final : public RunServices {
 public:
  /// Lends the module a Context. `data` is null only for saving a checkpoint.
  Run(Rig& owner, Module& model, DataModule* data, Stage stage, RunOptions given);
  ~Run() override;

  /// Runs `loop`, which must call `set_up`, between the `setup` and `teardown` hooks.
  void execute(const std::function<void()>& loop);
  /// Brings the module to the device and precision, with its checkpoint and, in a fit, optimizers.
  void set_up();

  DataModule& data() const { return *data_; }
  Shard shard(Shard::By by) const;
  /// Passes a batch through the transfer hooks, and starts to copy the stream's next.
  Batch prepare_batch(const Batch& batch, BatchStream& stream);
  /// Calls the module's step under the run's precision and training type.
  Batch step_module(StepKind kind, const Batch& batch, int64_t batch_idx);
  /// Every rank must call it.
  RankStatus agree(const RankStatus& vote) { return training_type.all_reduce_status(vote); }
  /// Shows the session's counters in the Context.
  void show_progress();
  /// Sends values to the loggers, with the epoch.
  void log_row(Metrics row, int64_t step);

  int64_t estimated_stepping_batches() override;
  Metrics device_stats() override;
  Batch to_device(const Batch& batch) override { return transfer_->to_device(batch); }
  Metrics callback_metrics() override { return session.log_book.latest(); }
  Metrics progress_bar_metrics() override { return session.log_book.for_progress_bar(); }
  bool is_metric_current(std::string_view name) override;
  void save_checkpoints(const std::vector<std::filesystem::path>& paths, bool weights_only) override;
  void remove_checkpoint(const std::filesystem::path& path) override;
  std::vector<torch::Tensor> parameters_of(Optimizer& optimizer) override;
  void parameters_changed() override;
  void zero_grad(Optimizer& optimizer) override { precision.zero_grad(optimizer); }
  void clip_gradients(Optimizer& optimizer, double limit, ClipAlgorithm algorithm) override;
  void step(Optimizer& optimizer) override;
  bool step_was_skipped(Optimizer& optimizer) override { return precision.step_was_skipped(optimizer); }
  void manual_backward(const torch::Tensor& loss, const BackwardOptions& backward) override;
  void manual_step(Optimizer& optimizer, const std::function<torch::Tensor()>& closure) override;

 private:
  /// Refuses a Trainer or a module that is already in a run, and marks this Trainer as in one.
  struct Claim {
    Claim(Rig& owner, const Module& model);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { rig.running = false; }
    Rig& rig;
  } claim_;

 public:
  Rig& rig;
  Module& module;
  const TrainerOptions& options;
  const RunOptions run_options;
  TrainingTypePlugin& training_type;
  PrecisionPlugin& precision;
  Collectives& collectives;
  const torch::Device device;
  Session& session;
  RunState state;

 private:
  std::unique_ptr<Profiler> profiler_;
  std::unique_ptr<Context> context_;

 public:
  Hooks hooks;
  /// Set once the device is.
  std::optional<Generators> generators;
  /// Set by the fit loop while it runs.
  Optimization* optimization = nullptr;
  std::function<void()> before_checkpoint;

 private:
  void begin();
  void configure_optimizers();
  void finish();
  void release();
  Optimization& optimizing(const char* function) const;

  DataModule* data_;
  std::unique_ptr<LoadedCheckpoint> checkpoint_;
  std::unique_ptr<BatchTransfer> transfer_;
  /// The session's `log_dir` and `log_dir_is_borrowed`, until a resume in another folder has succeeded.
  std::optional<std::pair<std::filesystem::path, bool>> folder_before_resume_;
  bool failing_ = false;
  bool on_device_ = false;
  bool plugins_set_up_ = false;
};

}  // namespace levin::internal
