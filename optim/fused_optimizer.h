#pragma once

#include <torch/optim/optimizer.h>
#include <torch/types.h>

#include <memory>

namespace levin::optim {

/// An optimizer that can skip a step on the device, so that loss scaling needs no host read.
/// `sgd`, `adam` and `adamw` make these. One of your own is an Algorithm as well.
class FusedOptimizer : public torch::optim::Optimizer {
 public:
  torch::Tensor step(LossClosure closure = nullptr) override;
  /// `found_inf` is a float32 scalar. Unless it is 0, weights and state stay as they are.
  void step_unless(const torch::Tensor& found_inf);

  /// For `torch::save` and `torch::load`.
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 protected:
  /// Starts without groups.
  explicit FusedOptimizer(std::unique_ptr<torch::optim::OptimizerOptions> defaults);

  /// Runs with gradients off. `found_inf` is undefined if the step is sure to happen. Otherwise it is
  /// a float32 scalar on the device, and where it is 1 the weights and the state must stay as they are.
  virtual void update(torch::optim::OptimizerParamGroup& group, const torch::Tensor& found_inf) = 0;
};

}  // namespace levin::optim
