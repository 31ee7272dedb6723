#include <levin/core/internal/scoped_value.h>
#include <levin/core/internal/text.h>
#include <levin/optim/gradients.h>
#include <levin/plugins/precision/autocast.h>
#include <levin/trainer/loops/optimization.h>

#include <torch/optim/lbfgs.h>

#include <unordered_set>

namespace levin::internal {
namespace {

bool needs_closure(const torch::optim::Optimizer& optimizer) {
  return dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr;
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

}  // namespace

Optimization::Optimization(Run& run, std::function<RankStatus()> cast_vote)
    : run_(run), cast_vote_(std::move(cast_vote)) {
  const RunState& state = run.state;
  const bool automatic = run.module.automatic_optimization;
  if (!automatic && state.gradient_clip_val > 0) {
    misconfigured("gradient_clip_val=", state.gradient_clip_val,
                  " does not apply to manual optimisation. Call clip_gradients in training_step.");
  }
  if (!automatic && state.accumulate_grad_batches != 1) {
    misconfigured("accumulate_grad_batches=", state.accumulate_grad_batches,
                  " does not apply to manual optimisation. Step less often in training_step.");
  }
  for (const auto& optimizer : state.optimizers) {
    if (!needs_closure(*optimizer)) continue;
    if (run.precision.scales_loss())
      misconfigured("LBFGS cannot work with the loss scaling of precision=", state.precision,
                    ". Use bf16 or 32.");
    if (automatic && state.optimizers.size() > 1)
      misconfigured("LBFGS beside other optimizers needs automatic_optimization = false.");
  }
  run.optimization = this;
}

bool Optimization::closes_window(int64_t batch_idx) const {
  return run_.state.is_last_batch || (batch_idx + 1) % run_.state.accumulate_grad_batches == 0;
}

Optimization::Outcome Optimization::run_batch(const Batch* batch, int64_t batch_idx) {
  batch_ = batch;
  batch_idx_ = batch_idx;
  outcome_ = {};
  if (run_.module.automatic_optimization) {
    run_automatic();
  } else {
    run_manual();
  }
  return std::move(outcome_);
}

torch::Tensor Optimization::forward() {
  if (batch_ == nullptr) return {};
  const Batch output = run_.step_module(StepKind::training, *batch_, batch_idx_);
  loss_weight_ = run_.session.log_book.take_loss_weight();
  if (output.is_none()) return {};
  torch::Tensor loss = output.tensor();
  if (!outcome_.loss.defined()) outcome_.loss = loss.detach();
  return loss;
}

void Optimization::backward(const torch::Tensor& loss, double weight, const BackwardOptions& options) {
  const Hooks& hooks = run_.hooks;
  const torch::Tensor scaled = loss.defined() ? run_.precision.scale_loss(loss) : loss;
  if (scaled.defined()) hooks.call(LEVIN_HOOK(on_before_backward), scaled);
  BackwardPass pass{.has_loss = scaled.defined(),
                    .status = options.sync ? cast_vote_() : RankStatus(),
                    .sync = options.sync};
  pass.status.weight = weight;
  run_.training_type.before_backward(run_.module, pass);
  if (scaled.defined()) hooks.call_module("backward", [&] { run_.module.backward(scaled, options); });
  {
    const auto span = hooks.phase("reduce_gradients");
    const RankStatus tally = run_.training_type.after_backward(run_.module, pass);
    if (options.sync) outcome_.tally = tally;
  }
  if (scaled.defined()) hooks.call(LEVIN_HOOK(on_after_backward));
}

// Returns whether the gradients are complete: the weighted mean over the window and over ranks.
bool Optimization::compute_gradients(bool reduce) {
  Progress& progress = run_.session.progress;
  const int64_t window = run_.state.accumulate_grad_batches;
  torch::Tensor loss = forward();
  if (loss.defined()) check_loss(loss, "training_step returned");

  if (progress.window_batches++ == 0) {
    progress.window_weight = 0;
    for (const auto& optimizer : run_.state.optimizers) {
      run_.hooks.call(LEVIN_HOOK(on_before_zero_grad), *optimizer);
      run_.hooks.call_module("optimizer_zero_grad", [&] { run_.module.optimizer_zero_grad(*optimizer); });
    }
  }
  if (!loss.defined() || loss_weight_ == 0) {
    loss.reset();
  } else {
    if (loss_weight_ != 1) loss = loss * loss_weight_;
    if (window != 1) loss = loss / window;
    progress.window_weight += loss_weight_;
  }
  backward(loss, progress.window_weight, {.sync = reduce});
  if (!reduce) return false;
  progress.window_batches = 0;
  return outcome_.tally->weight > 0;
}

void Optimization::finish_gradients(Optimizer& optimizer) {
  run_.hooks.call(LEVIN_HOOK(on_before_optimizer_step), optimizer);
  run_.hooks.call_module("configure_gradient_clipping",
                         [&] { run_.module.configure_gradient_clipping(optimizer); });
}

void Optimization::run_automatic() {
  const RunState& state = run_.state;
  outcome_.stepped = closes_window(batch_idx_);
  outcome_.updated = compute_gradients(outcome_.stepped);
  if (!outcome_.updated) return;
  for (const auto& optimizer : state.optimizers) run_.precision.unscale(*optimizer);
  correct_mean();
  for (const auto& optimizer : state.optimizers) {
    finish_gradients(*optimizer);
    run_.hooks.call_module("optimizer_step", [&] { run_.module.optimizer_step(*optimizer); });
  }
  run_.precision.update();
}

// Backward took each batch of a full window on each rank to weigh 1, which is usually so.
void Optimization::correct_mean() {
  const auto assumed =
      static_cast<double>(run_.state.accumulate_grad_batches * run_.collectives.world_size());
  if (outcome_.tally->weight == assumed) return;
  std::vector<torch::Tensor> parameters;
  std::unordered_set<const void*> seen;
  for (const auto& optimizer : run_.state.optimizers) {
    for (const torch::Tensor& parameter : optim::parameters_of(*optimizer)) {
      if (seen.insert(parameter.unsafeGetTensorImpl()).second) parameters.push_back(parameter);
    }
  }
  optim::scale_gradients(parameters, assumed / outcome_.tally->weight);
}

void Optimization::step(Optimizer& optimizer) {
  if (needs_closure(optimizer)) {
    step_with_closure(optimizer);
  } else {
    run_.precision.step(optimizer);
  }
}

void Optimization::step_with_closure(Optimizer& optimizer) {
  if (run_.state.accumulate_grad_batches != 1) {
    misconfigured("LBFGS evaluates its batch several times, so it cannot work with accumulate_grad_batches=",
                  run_.state.accumulate_grad_batches, ".");
  }
  const torch::Tensor first_loss = outcome_.loss;
  const ScopedValue muted(run_.session.log_book.place.muted, true);
  bool evaluated = true;
  optimizer.step([&] {
    // The first evaluation is the one that has just been made.
    if (!std::exchange(evaluated, false)) {
      outcome_.loss.reset();
      if (!compute_gradients(/*reduce=*/true))
        misconfigured("training_step skipped a batch while LBFGS was evaluating it again.");
      correct_mean();
      finish_gradients(optimizer);
    }
    if (run_.collectives.world_size() == 1) return outcome_.loss;
    // All ranks must take the same line search.
    const double own =
        outcome_.loss.defined() && loss_weight_ > 0 ? outcome_.loss.item<double>() * loss_weight_ : 0;
    return run_.collectives.all_reduce(torch::tensor(own, torch::kDouble), ReduceOp::sum) /
           outcome_.tally->weight;
  });
  outcome_.loss = first_loss;
}

void Optimization::run_manual() {
  forward();
  if (outcome_.updated) run_.precision.update();
  outcome_.stepped = outcome_.updated || run_.state.optimizers.empty();
}

void Optimization::require_manual(const char* function) const {
  if (run_.module.automatic_optimization)
    misconfigured(function, " needs automatic_optimization = false in the module's constructor.");
}

void Optimization::manual_backward(const torch::Tensor& loss, const BackwardOptions& options) {
  require_manual("manual_backward");
  if (!loss.defined()) misconfigured("manual_backward got an undefined loss.");
  check_loss(loss, "manual_backward got");
  const AutocastGuard outside(run_.device.type(), std::nullopt);
  backward(loss, 1, options);
}

void Optimization::manual_step(Optimizer& optimizer, const std::function<torch::Tensor()>& closure) {
  require_manual("Stepping an optimizer by hand");
  outcome_.updated = true;
  if (needs_closure(optimizer)) {
    if (!closure) misconfigured("LBFGS needs a closure: call step(closure).");
    run_.hooks.call(LEVIN_HOOK(on_before_optimizer_step), optimizer);
    // The closure's forward pass is autocast, and the optimizer's own arithmetic is not.
    const auto dtype = AutocastGuard::current(run_.device.type());
    const AutocastGuard outside(run_.device.type(), std::nullopt);
    optimizer.step([&] {
      const AutocastGuard inside(run_.device.type(), dtype);
      return run_.collectives.all_reduce(closure());
    });
    return;
  }
  if (closure) closure();
  const AutocastGuard outside(run_.device.type(), std::nullopt);
  run_.precision.unscale(optimizer);
  run_.hooks.call(LEVIN_HOOK(on_before_optimizer_step), optimizer);
  const auto span = run_.hooks.phase("optimizer_step");
  run_.precision.step(optimizer);
}

}  // namespace levin::internal
