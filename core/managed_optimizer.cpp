#include <levin/core/internal/run_state.h>
#include <levin/core/managed_optimizer.h>

namespace levin {

void ManagedOptimizer::step() const { step(nullptr); }

void ManagedOptimizer::step(const std::function<torch::Tensor()>& closure) const {
  const internal::RunState& run = context_->changing("use an optimizer");
  run.require_manual("Stepping an optimizer by hand");
  run.manual_step(*optimizer_, closure);
}

void ManagedOptimizer::zero_grad() const {
  context_->changing("use an optimizer").updater.zero_grad(*optimizer_);
}

bool ManagedOptimizer::step_was_skipped() const {
  return context_->changing("use an optimizer").updater.step_was_skipped(*optimizer_);
}

}  // namespace levin
