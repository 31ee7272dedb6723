#pragma once

#include <levin/trainer/internal/logging/log_book.h>
#include <levin/trainer/internal/step/batch_gradients.h>
#include <levin/trainer/internal/step/module_runner.h>

namespace levin::internal {

/// Runs the module's `training_step` and `backward` as they are written, with the hooks between them.
class EagerGradients final : public BatchGradients {
 public:
  EagerGradients(const Hooks& hooks, ModuleRunner& runner, PrecisionPlugin& precision, LogBook& book)
      : hooks_(hooks), runner_(runner), precision_(precision), book_(book) {}

  BatchLoss compute(const GradientRequest& request, const BeginExchange& begin_exchange) override;

  // The two halves, for manual optimisation.
  /// The value is still attached to its graph.
  BatchLoss forward(const Batch* batch, int64_t batch_idx);
  void backward(const torch::Tensor& loss, const BackwardOptions& options,
                const std::function<void()>& before);

 private:
  void zero_grad();

  const Hooks& hooks_;
  ModuleRunner& runner_;
  PrecisionPlugin& precision_;
  LogBook& book_;
};

/// Refuses what backward cannot start from. `source` begins the message, as in "training_step returned".
void check_loss(const torch::Tensor& loss, const char* source);

}  // namespace levin::internal
