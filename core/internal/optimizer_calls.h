#pragma once

#include <levin/core/module.h>

#include <functional>
#include <vector>

namespace levin::internal {

/// What a Module's defaults and a ManagedOptimizer do to an optimizer. The Trainer's Updater has the answers.
class OptimizerCalls {
 public:
  using Optimizer = torch::optim::Optimizer;
  using OptimizerList = std::vector<std::reference_wrapper<Optimizer>>;

  virtual ~OptimizerCalls() = default;

  /// The module's own tensors, also where the optimizer holds master copies of them.
  virtual std::vector<torch::Tensor> parameters_of(Optimizer& optimizer) const = 0;
  virtual void zero_grad(Optimizer& optimizer) = 0;
  /// These two remove the loss scale first.
  virtual void clip(Optimizer& optimizer, double limit, ClipAlgorithm algorithm) = 0;
  virtual torch::Tensor clip_global_norm(const OptimizerList& optimizers, double limit) = 0;
  virtual void step(Optimizer& optimizer) = 0;
  virtual bool step_was_skipped(Optimizer& optimizer) = 0;
};

}  // namespace levin::internal
