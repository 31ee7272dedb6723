#pragma once

#include <levin/core/module.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace levin::internal {

enum class Phase { none, training, sanity_checking, validating, testing, predicting };

/// The facts that a Context shows. The loops write them.
struct RunState {
  Module* module = nullptr;
  class RunServices* services = nullptr;
  std::vector<std::shared_ptr<Callback>> callbacks = {};
  Collectives* collectives = nullptr;
  Logger* logger = nullptr;
  bool has_logger = false;
  std::filesystem::path log_dir = {};
  std::filesystem::path ckpt_path = {};
  /// Names that some ModelCheckpoint has written to, so that no other takes them.
  std::set<std::filesystem::path> claimed_checkpoints = {};
  /// Each last.ckpt that some saver keeps current and resumable.
  std::set<std::filesystem::path> resumable_lasts = {};
  /// Some checkpoint could not be written, perhaps one that was handed over earlier.
  bool saving_failed = false;

  Stage stage = Stage::fit;
  Phase phase = Phase::none;
  bool enable_validation = false;
  bool fast_dev_run = false;

  std::string training_type = {};
  std::string precision = {};
  bool on_gpu = false;
  bool use_amp = false;

  int64_t current_epoch = 0;
  int64_t global_step = 0;
  int64_t max_epochs = -1;
  int64_t max_steps = -1;
  /// Shared with the Trainer, whose `request_stop` any thread may call.
  std::shared_ptr<std::atomic<bool>> should_stop = std::make_shared<std::atomic<bool>>(false);

  std::optional<int64_t> num_training_batches = {};
  std::vector<std::optional<int64_t>> num_evaluation_batches = {};
  int64_t dataloader_idx = 0;
  std::vector<int64_t> batch_indices = {};
  /// True from an epoch's first training batch to its last.
  bool in_training_batches = false;
  bool is_last_batch = false;
  bool is_log_step = false;
  bool optimizer_stepped = false;

  int64_t accumulate_grad_batches = 1;
  std::function<int64_t(int64_t)> accumulation_in_epoch = {};
  ClipAlgorithm gradient_clip_algorithm = ClipAlgorithm::norm;
  /// 0 for no clipping.
  double gradient_clip_val = 0;
  std::vector<OptimizerConfig> optimizer_configs = {};
  /// Those of `optimizer_configs`, each once.
  std::vector<std::shared_ptr<torch::optim::Optimizer>> optimizers = {};

  /// The step at which the loops log what they measure after a batch.
  int64_t step_just_logged() const {
    return stage == Stage::fit ? std::max<int64_t>(global_step - 1, 0) : global_step;
  }
};

}  // namespace levin::internal
