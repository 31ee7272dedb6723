#include <levin/core/internal/text.h>
#include <levin/plugins/precision/mixed_precision.h>

namespace levin {

MixedPrecision::MixedPrecision(torch::Dtype dtype, GradScalerOptions scaler) : dtype_(dtype) {
  if (dtype != torch::kFloat16 && dtype != torch::kBFloat16) {
    internal::misconfigured("MixedPrecision got dtype=", dtype, ". Give torch::kFloat16 or kBFloat16.");
  }
  if (dtype == torch::kFloat16) scaler_.emplace(scaler);
}

std::string MixedPrecision::name() const { return scaler_ ? "16-mixed" : "bf16-mixed"; }

void MixedPrecision::teardown() {
  if (scaler_) scaler_->to(torch::kCPU);
}

torch::Tensor MixedPrecision::scale_loss(const torch::Tensor& loss) {
  return scaler_ ? scaler_->scale(loss) : loss;
}

void MixedPrecision::zero_grad(Optimizer& optimizer) {
  scaler_ ? scaler_->zero_grad(optimizer) : PrecisionPlugin::zero_grad(optimizer);
}

void MixedPrecision::unscale(Optimizer& optimizer) {
  if (scaler_) scaler_->unscale(optimizer);
}

torch::Tensor MixedPrecision::found_overflow(Optimizer& optimizer) {
  return scaler_ ? scaler_->found_overflow(optimizer) : torch::Tensor();
}

void MixedPrecision::set_found_overflow(Optimizer& optimizer, const torch::Tensor& found) {
  if (scaler_) scaler_->set_found_overflow(optimizer, found);
}

bool MixedPrecision::prefetch_step_was_skipped(Optimizer& optimizer) {
  return scaler_ && scaler_->prefetch_step_was_skipped(optimizer);
}

void MixedPrecision::step(Optimizer& optimizer) {
  scaler_ ? scaler_->step(optimizer) : PrecisionPlugin::step(optimizer);
}

bool MixedPrecision::step_was_skipped(Optimizer& optimizer) {
  return scaler_ && scaler_->step_was_skipped(optimizer);
}

void MixedPrecision::update() {
  if (scaler_) scaler_->update();
}

State MixedPrecision::state_dict() const { return scaler_ ? scaler_->state_dict() : State(); }

void MixedPrecision::load_state_dict(const State& state) {
  if (scaler_) scaler_->load_state_dict(state);
}

}  // namespace levin
