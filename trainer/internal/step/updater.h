#pragma once

#include <levin/core/internal/optimizer_calls.h>
#include <levin/plugins/precision/precision_plugin.h>
#include <levin/plugins/training_type/training_type_plugin.h>

namespace levin::internal {

/// From reduced gradients to new weights: unscale, clip, step. This is where the precision and the
/// training type take part, for the Trainer and DeviceEnv alike.
class Updater final : public OptimizerCalls {
 public:
  Updater(PrecisionPlugin& precision, TrainingTypePlugin& training_type)
      : precision_(precision), training_type_(training_type) {}

  std::vector<torch::Tensor> parameters_of(Optimizer& optimizer) const override;
  void zero_grad(Optimizer& optimizer) override { precision_.zero_grad(optimizer); }
  /// Leaves true gradients, times `factor`.
  void unscale(const OptimizerList& optimizers, double factor = 1);
  void clip(Optimizer& optimizer, double limit, ClipAlgorithm algorithm) override;
  torch::Tensor clip_global_norm(const OptimizerList& optimizers, double limit) override;
  void step(Optimizer& optimizer) override;
  bool step_was_skipped(Optimizer& optimizer) override { return precision_.step_was_skipped(optimizer); }
  /// Adjusts the loss scale, once every optimizer has stepped on the gradients that it scaled.
  void update_scale() { precision_.update(); }

  /// The calls of `step` that have returned.
  int64_t steps_taken() const { return steps_taken_; }

  /// While it is set, `step` hands it to the optimizer.
  Optimizer::LossClosure closure;

 private:
  PrecisionPlugin& precision_;
  TrainingTypePlugin& training_type_;
  int64_t steps_taken_ = 0;
};

/// Whether the optimizer evaluates the loss by itself, as LBFGS does.
bool needs_closure(const torch::optim::Optimizer& optimizer);

}  // namespace levin::internal
