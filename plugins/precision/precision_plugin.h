#pragma once

#include <levin/core/batch.h>
#include <levin/core/state.h>

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace levin {

/// The number formats of a run. This class is 32-bit training, which changes nothing.
///
/// A step is `scale_loss`, backward, then `unscale` and `step` for each optimizer, then `update`.
class PrecisionPlugin {
 public:
  using Optimizer = torch::optim::Optimizer;

  virtual ~PrecisionPlugin() = default;

  /// Such as "32-true" or "bf16-mixed".
  virtual std::string name() const { return "32-true"; }
  /// Whether it mixes number formats.
  virtual bool is_mixed() const { return autocast_dtype().has_value(); }
  /// The type that steps are autocast to.
  virtual std::optional<torch::Dtype> autocast_dtype() const { return std::nullopt; }
  /// Begins every run, before optimizers are made and checkpoints loaded.
  virtual void convert_module(torch::nn::Module& /*module*/) {}
  virtual Batch convert_input(const Batch& batch) const { return batch; }

  /// Begins a fit, with the module on `device` and the optimizers' state loaded. `teardown` and
  /// `setup` are called again whenever the parameters change.
  virtual void setup(torch::nn::Module& /*module*/,
                     const std::vector<std::shared_ptr<Optimizer>>& /*optimizers*/,
                     torch::Device /*device*/) {}
  /// Ends a fit, also one that threw or whose `setup` never ran.
  virtual void teardown() {}
  /// The module's parameter that an optimizer's stands for. They differ for master weights,
  /// between `unscale` and the end of `step`.
  virtual torch::Tensor model_parameter(const torch::Tensor& optimized) const { return optimized; }

  /// Whether `scale_loss` changes the loss, so that steps can be skipped.
  virtual bool scales_loss() const { return false; }
  virtual torch::Tensor scale_loss(const torch::Tensor& loss) { return loss; }
  virtual void zero_grad(Optimizer& optimizer);
  /// Leaves true gradients on the optimizer's parameters. A second call before `step` does nothing.
  virtual void unscale(Optimizer& /*optimizer*/) {}
  /// Between `unscale` and `step`: a float32 scalar on the gradients' device, which is 0 unless they
  /// overflowed. Undefined if no step can be skipped. Where ranks hold different gradients, it is replaced
  /// by the flag of all ranks.
  virtual torch::Tensor found_overflow(Optimizer& /*optimizer*/) { return {}; }
  virtual void set_found_overflow(Optimizer& /*optimizer*/, const torch::Tensor& /*found*/) {}
  /// Steps, unless the gradients overflowed. Unscales first if that has not happened.
  virtual void step(Optimizer& optimizer) { optimizer.step(); }
  /// Whether the optimizer's latest `step` was skipped. May read from the device.
  virtual bool step_was_skipped(Optimizer& /*optimizer*/) { return false; }
  /// Starts to fetch that answer, so that asking later waits for this step alone, and not for the work
  /// that follows it. Returns false if asking at once costs nothing more.
  virtual bool prefetch_step_was_skipped(Optimizer& /*optimizer*/) { return false; }
  /// Follows the steps of one batch.
  virtual void update() {}

  /// None if there is nothing to keep. Loading comes before `setup`; loading None starts anew.
  virtual State state_dict() const { return {}; }
  virtual void load_state_dict(const State& /*state*/) {}
};

}  // namespace levin
