#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>

namespace levin {

class Context;

/// An optimizer as manual optimisation uses it: `step` goes through the precision plugin, calls the
/// hooks and counts towards `global_step`. It is valid until `fit` returns.
class ManagedOptimizer {
 public:
  /// Returns without a change if float16 gradients overflowed.
  void step() const;
  /// For LBFGS. `closure` clears gradients, calls `manual_backward` and returns the loss.
  void step(const std::function<torch::Tensor()>& closure) const;
  void zero_grad() const;
  /// Whether the last `step` was skipped for an overflow. Syncs under float16.
  bool step_was_skipped() const;

  /// The optimizer itself. Stepping it directly would apply gradients that are still scaled.
  torch::optim::Optimizer& optimizer() const { return *optimizer_; }
  operator torch::optim::Optimizer&() const { return *optimizer_; }

 private:
  friend class Module;

  ManagedOptimizer(std::shared_ptr<torch::optim::Optimizer> optimizer, Context& context)
      : optimizer_(std::move(optimizer)), context_(&context) {}

  std::shared_ptr<torch::optim::Optimizer> optimizer_;
  Context* context_;
};

}  // namespace levin
