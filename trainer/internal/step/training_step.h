#pragma once

#include <levin/core/batch.h>
#include <levin/plugins/training_type/rank_status.h>
#include <levin/trainer/internal/first_error.h>

#include <optional>

namespace levin::internal {

struct StepInput {
  /// Null on a rank whose data has run out.
  const Batch* batch = nullptr;
  int64_t batch_idx = 0;
  /// Whether this is the last batch before an optimizer step.
  bool closes_window = true;
};

struct StepResult {
  /// Detached, or undefined for a skipped batch.
  torch::Tensor loss = {};
  /// All ranks' status, if the batch exchanged gradients.
  std::optional<RankStatus> ranks = {};
  /// The batch counts towards `global_step`.
  bool counts_as_step = false;
  /// The optimizers were given gradients.
  bool updated = false;
  /// What was thrown once weights had changed. The batch cannot run again, so the loop finishes it first.
  FirstError error = {};
};

/// Turns one training batch into gradients and optimizer steps: AutomaticStep or ManualStep.
class TrainingStep {
 public:
  virtual ~TrainingStep() = default;
  virtual StepResult run(const StepInput& input) = 0;
};

}  // namespace levin::internal
