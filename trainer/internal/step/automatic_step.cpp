#include <levin/core/internal/scoped_value.h>
#include <levin/core/internal/text.h>
#include <levin/trainer/internal/step/automatic_step.h>

namespace levin::internal {

StepResult AutomaticStep::run(const StepInput& input) {
  const Reduced reduced = compute_and_exchange(input);
  StepResult result{.loss = reduced.loss.value};
  if (!input.closes_window) return result;

  result.ranks = reduced.ranks;
  result.counts_as_step = true;
  // A window that all ranks skipped counts as a step, and moves nothing.
  result.updated = reduced.ranks.weight > 0;
  if (result.updated) update(input, reduced, result.error);
  return result;
}

AutomaticStep::Reduced AutomaticStep::compute_and_exchange(const StepInput& input) {
  const GradientRequest request{.batch = input.batch,
                                .batch_idx = input.batch_idx,
                                .window = state_.accumulate_grad_batches,
                                .opens_window = progress_.window_batches == 0,
                                .sync = input.closes_window};
  if (request.opens_window) progress_.window_weight = 0;

  // Gradients. The exchange begins between forward and backward, so that it can overlap the second.
  BackwardPass pass{.sync = input.closes_window};
  const BatchLoss loss = gradients_->compute(request, [this, &pass](const BatchLoss& coming) {
    ++progress_.window_batches;
    progress_.window_weight += coming.weight;
    pass = exchange_.begin(/*has_loss=*/coming.weight > 0, progress_.window_weight, pass.sync);
  });

  // Exchange.
  const RankStatus ranks = exchange_.finish(pass);
  if (input.closes_window) progress_.window_batches = 0;
  return {loss, ranks};
}

// Update. The module's hooks clip and step; their defaults call the Updater.
void AutomaticStep::update(const StepInput& input, const Reduced& reduced, FirstError& error) {
  // The previous step's schedules may still be waiting to hear whether it overflowed.
  state_.catch_up_schedules();
  const int64_t steps_before = updater_.steps_taken();
  unscale_and_correct_mean(reduced.ranks);
  // One norm over all optimizers must be known before any of them steps.
  if (state_.clips_global_norm) {
    for (Optimizer& optimizer : optimizers_) hooks_.call(LEVIN_HOOK(on_before_optimizer_step), optimizer);
  }
  for (Optimizer& optimizer : optimizers_) {
    error.attempt([&] {
      clip(optimizer);
      const ScopedValue closure(updater_.closure, closure_for(optimizer, input, reduced));
      hooks_.call_module("optimizer_step", [&] { hooks_.module.optimizer_step(optimizer); });
    });
    // While no weight has changed, the batch can simply run again.
    if (&optimizer == &optimizers_.front().get() && updater_.steps_taken() == steps_before) error.rethrow();
  }
  error.attempt([&] { updater_.update_scale(); });
}

// Backward took each batch of a full window on each rank to weigh 1, which is usually so.
void AutomaticStep::unscale_and_correct_mean(const RankStatus& ranks) {
  const auto assumed = static_cast<double>(state_.accumulate_grad_batches * state_.collectives.world_size());
  updater_.unscale(optimizers_, assumed / ranks.weight);
}

void AutomaticStep::clip(Optimizer& optimizer) {
  if (!state_.clips_global_norm) hooks_.call(LEVIN_HOOK(on_before_optimizer_step), optimizer);
  hooks_.call_module("configure_gradient_clipping",
                     [&] { hooks_.module.configure_gradient_clipping(optimizer); });
}

// Null but for LBFGS, whose first evaluation is the one that has just been made.
AutomaticStep::Optimizer::LossClosure AutomaticStep::closure_for(Optimizer& optimizer, const StepInput& input,
                                                                 const Reduced& first) {
  if (!needs_closure(optimizer)) return nullptr;
  if (state_.accumulate_grad_batches != 1) {
    misconfigured("LBFGS evaluates its batch several times, so it cannot work with accumulate_grad_batches=",
                  state_.accumulate_grad_batches, ".");
  }
  const auto evaluated = std::make_shared<bool>(true);
  return [this, &optimizer, &input, &first, evaluated] {
    Reduced latest = first;
    if (!std::exchange(*evaluated, false)) {
      const ScopedValue muted(book_.place.muted, true);
      latest = compute_and_exchange(input);
      if (latest.ranks.weight == 0)
        misconfigured("training_step skipped a batch while LBFGS was evaluating it again.");
      unscale_and_correct_mean(latest.ranks);
      if (state_.clips_global_norm) hooks_.call(LEVIN_HOOK(on_before_optimizer_step), optimizer);
      clip(optimizer);
    }
    if (state_.collectives.world_size() == 1) return latest.loss.value;
    // All ranks must take the same line search.
    const double own = latest.loss.weight > 0 ? latest.loss.value.item<double>() * latest.loss.weight : 0;
    return state_.collectives.all_reduce(torch::tensor(own, torch::kDouble), ReduceOp::sum) /
           latest.ranks.weight;
  };
}

AutomaticStep::AutomaticStep(std::unique_ptr<BatchGradients> gradients, GradientExchange exchange,
                             Updater& updater, const Hooks& hooks, const RunState& state, Progress& progress,
                             LogBook& book)
    : gradients_(std::move(gradients)),
      exchange_(std::move(exchange)),
      updater_(updater),
      hooks_(hooks),
      state_(state),
      progress_(progress),
      book_(book) {
  for (const auto& optimizer : state.optimizers) {
    if (needs_closure(*optimizer) && state.optimizers.size() > 1)
      misconfigured("LBFGS beside other optimizers needs automatic_optimization = false.");
    optimizers_.emplace_back(*optimizer);
  }
}

}  // namespace levin::internal
