#include <levin/core/internal/text.h>
#include <levin/trainer/internal/step/eager_gradients.h>

namespace levin::internal {

BatchLoss EagerGradients::compute(const GradientRequest& request, const BeginExchange& begin_exchange) {
  auto [loss, weight] = forward(request.batch, request.batch_idx);
  if (loss.defined()) check_loss(loss, "training_step returned");
  if (request.opens_window) zero_grad();

  BatchLoss result{.value = loss.defined() ? loss.detach() : loss, .weight = weight};
  if (weight == 0) {
    begin_exchange(result);
    return result;
  }
  if (weight != 1) loss = loss * weight;
  if (request.window != 1) loss = loss / request.window;
  backward(loss, {.sync = request.sync}, [&] { begin_exchange(result); });
  return result;
}

BatchLoss EagerGradients::forward(const Batch* batch, int64_t batch_idx) {
  if (batch == nullptr) return {};
  const Batch output = runner_.call(StepKind::training, *batch, batch_idx);
  const double weight = book_.take_loss_weight();
  return output.is_none() ? BatchLoss() : BatchLoss{.value = output.tensor(), .weight = weight};
}

void EagerGradients::zero_grad() {
  for (const auto& optimizer : hooks_.context.optimizers()) {
    hooks_.call(LEVIN_HOOK(on_before_zero_grad), *optimizer);
    hooks_.call_module("optimizer_zero_grad", [&] { hooks_.module.optimizer_zero_grad(*optimizer); });
  }
}

void EagerGradients::backward(const torch::Tensor& loss, const BackwardOptions& options,
                              const std::function<void()>& before) {
  const torch::Tensor scaled = precision_.scale_loss(loss);
  hooks_.call(LEVIN_HOOK(on_before_backward), scaled);
  before();
  hooks_.call_module("backward", [&] { hooks_.module.backward(scaled, options); });
}

void check_loss(const torch::Tensor& loss, const char* source) {
  if (loss.numel() != 1) {
    misconfigured(source, " a loss of shape ", loss.sizes(),
                  ", but the loss must be a scalar. Reduce it, as with .mean().");
  }
  if (!loss.requires_grad()) {
    misconfigured(source,
                  " a loss that has no gradient. It was detached, made under NoGradGuard, or depends on no "
                  "trainable parameter.");
  }
}

}  // namespace levin::internal
