#pragma once

#include <levin/core/internal/run_state.h>
#include <levin/trainer/internal/logging/log_book.h>
#include <levin/trainer/internal/step/batch_gradients.h>
#include <levin/trainer/internal/step/gradient_exchange.h>
#include <levin/trainer/internal/step/training_step.h>
#include <levin/trainer/internal/step/updater.h>

#include <memory>

namespace levin::internal {

/// The Trainer's own step: gradients, exchange, update.
class AutomaticStep final : public TrainingStep {
 public:
  /// It keeps the accumulation window in `progress`.
  AutomaticStep(std::unique_ptr<BatchGradients> gradients, GradientExchange exchange, Updater& updater,
                const Hooks& hooks, const RunState& state, Progress& progress, LogBook& book);

  StepResult run(const StepInput& input) override;

 private:
  using Optimizer = torch::optim::Optimizer;

  /// A batch's loss, and what the exchange after it has told.
  struct Reduced {
    BatchLoss loss;
    RankStatus ranks;
  };

  Reduced compute_and_exchange(const StepInput& input);
  void update(const StepInput& input, const Reduced& reduced, FirstError& error);
  void unscale_and_correct_mean(const RankStatus& ranks);
  void clip(Optimizer& optimizer);
  Optimizer::LossClosure closure_for(Optimizer& optimizer, const StepInput& input, const Reduced& first);

  std::unique_ptr<BatchGradients> gradients_;
  GradientExchange exchange_;
  Updater& updater_;
  const Hooks& hooks_;
  const RunState& state_;
  Progress& progress_;
  LogBook& book_;
  Updater::OptimizerList optimizers_;
};

}  // namespace levin::internal
