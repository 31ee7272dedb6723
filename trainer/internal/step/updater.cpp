#include <levin/core/internal/text.h>
#include <levin/optim/gradients.h>
#include <levin/trainer/internal/step/updater.h>

#include <torch/optim/lbfgs.h>

#include <unordered_set>

namespace levin::internal {
namespace {

/// Each once, though optimizers may share some.
std::vector<torch::Tensor> joint_parameters(const Updater::OptimizerList& optimizers) {
  if (optimizers.size() == 1) return optim::parameters_of(optimizers.front());
  std::vector<torch::Tensor> parameters;
  std::unordered_set<const void*> seen;
  for (const torch::optim::Optimizer& optimizer : optimizers) {
    for (const torch::Tensor& parameter : optim::parameters_of(optimizer)) {
      if (seen.insert(parameter.unsafeGetTensorImpl()).second) parameters.push_back(parameter);
    }
  }
  return parameters;
}

void check_clip_limit(double limit) {
  if (!(limit > 0)) misconfigured("clip_gradients: limit=", limit, " must be above 0.");
}

}  // namespace

bool needs_closure(const torch::optim::Optimizer& optimizer) {
  return dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr;
}

std::vector<torch::Tensor> Updater::parameters_of(Optimizer& optimizer) const {
  std::vector<torch::Tensor> parameters = optim::parameters_of(optimizer);
  for (torch::Tensor& parameter : parameters) parameter = precision_.model_parameter(parameter);
  return parameters;
}

void Updater::unscale(const OptimizerList& optimizers, double factor) {
  for (Optimizer& optimizer : optimizers) precision_.unscale(optimizer);
  if (factor != 1) optim::scale_gradients(joint_parameters(optimizers), factor);
}

void Updater::clip(Optimizer& optimizer, double limit, ClipAlgorithm algorithm) {
  if (algorithm == ClipAlgorithm::norm) {
    clip_global_norm({optimizer}, limit);
    return;
  }
  check_clip_limit(limit);
  precision_.unscale(optimizer);
  optim::clip_grad_value(optim::parameters_of(optimizer), limit);
}

torch::Tensor Updater::clip_global_norm(const OptimizerList& optimizers, double limit) {
  check_clip_limit(limit);
  unscale(optimizers);
  const std::vector<torch::Tensor> parameters = joint_parameters(optimizers);
  torch::Tensor norm = training_type_.gradient_norm(parameters);
  optim::clip_grad_with_norm(parameters, limit, norm);
  if (optimizers.size() == 1) return norm;
  // An overflow in one optimizer's gradients has now spoilt those of all.
  for (Optimizer& optimizer : optimizers) {
    const torch::Tensor found = precision_.found_overflow(optimizer);
    if (found.defined())
      precision_.set_found_overflow(optimizer, found + norm.isfinite().logical_not().to(found));
  }
  return norm;
}

void Updater::step(Optimizer& optimizer) {
  if (precision_.scales_loss()) {
    precision_.unscale(optimizer);
    const torch::Tensor own = precision_.found_overflow(optimizer);
    const torch::Tensor any = own.defined() ? training_type_.reduce_overflow(own) : own;
    if (!any.is_same(own)) precision_.set_found_overflow(optimizer, any);
  }
  training_type_.optimizer_step(optimizer, [this, &optimizer] {
    if (closure) {
      optimizer.step(closure);
    } else {
      precision_.step(optimizer);
    }
    ++steps_taken_;
  });
}

}  // namespace levin::internal
