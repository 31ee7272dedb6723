#pragma once

#include <levin/plugins/precision/grad_scaler.h>
#include <levin/plugins/precision/precision_plugin.h>

namespace levin {

/// "16-mixed" and "bf16-mixed": float32 weights, and steps under autocast. Float16 scales the loss.
class MixedPrecision : public PrecisionPlugin {
 public:
  /// `dtype` is torch::kFloat16 or kBFloat16. Only the first uses `scaler`.
  explicit MixedPrecision(torch::Dtype dtype, GradScalerOptions scaler = {});

  std::string name() const override;
  std::optional<torch::Dtype> autocast_dtype() const override { return dtype_; }
  void teardown() override;

  bool scales_loss() const override { return scaler_.has_value(); }
  torch::Tensor scale_loss(const torch::Tensor& loss) override;
  void zero_grad(Optimizer& optimizer) override;
  void unscale(Optimizer& optimizer) override;
  torch::Tensor found_overflow(Optimizer& optimizer) override;
  void set_found_overflow(Optimizer& optimizer, const torch::Tensor& found) override;
  void step(Optimizer& optimizer) override;
  bool step_was_skipped(Optimizer& optimizer) override;
  bool prefetch_step_was_skipped(Optimizer& optimizer) override;
  void update() override;

  State state_dict() const override;
  void load_state_dict(const State& state) override;

  /// Null for bfloat16.
  const GradScaler* scaler() const { return scaler_ ? &*scaler_ : nullptr; }

 private:
  torch::Dtype dtype_;
  std::optional<GradScaler> scaler_;
};

}  // namespace levin
