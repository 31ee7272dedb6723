#include <levin/core/internal/access.h>
#include <levin/core/managed_optimizer.h>

namespace levin {

void ManagedOptimizer::step() const {
  internal::Access::services(*context_).manual_step(*optimizer_, nullptr);
}

void ManagedOptimizer::step(const std::function<torch::Tensor()>& closure) const {
  internal::Access::services(*context_).manual_step(*optimizer_, closure);
}

void ManagedOptimizer::zero_grad() const { internal::Access::services(*context_).zero_grad(*optimizer_); }

bool ManagedOptimizer::step_was_skipped() const {
  return internal::Access::services(*context_).step_was_skipped(*optimizer_);
}

}  // namespace levin
