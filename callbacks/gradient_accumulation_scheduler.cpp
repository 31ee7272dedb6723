#include <levin/callbacks/gradient_accumulation_scheduler.h>
#include <levin/core/internal/text.h>
#include <levin/core/module.h>

#include <iterator>

namespace levin {

GradientAccumulationScheduler::GradientAccumulationScheduler(GradientAccumulationSchedulerOptions options)
    : options_(std::move(options)) {
  if (options_.scheduling.empty()) {
    internal::misconfigured(
        "GradientAccumulationScheduler: scheduling is empty. Give {epoch, batches} pairs.");
  }
  for (const auto& [epoch, batches] : options_.scheduling) {
    if (epoch >= 0 && batches >= 1) continue;
    internal::misconfigured("GradientAccumulationScheduler: scheduling holds {", epoch, ", ", batches,
                            "}, but epochs count from 0 and a step needs at least 1 batch.");
  }
}

int64_t GradientAccumulationScheduler::get_accumulate_grad_batches(int64_t epoch) const {
  const auto later = options_.scheduling.upper_bound(epoch);
  return later == options_.scheduling.begin() ? 1 : std::prev(later)->second;
}

void GradientAccumulationScheduler::setup(Context& context, Stage /*stage*/) {
  context.announce_accumulation([this](int64_t epoch) { return get_accumulate_grad_batches(epoch); });
}

void GradientAccumulationScheduler::on_train_start(Context& context) {
  if (!context.module().automatic_optimization) {
    internal::misconfigured("GradientAccumulationScheduler does nothing with automatic_optimization=false. ",
                            "Remove it, and accumulate in training_step.");
  }
  if (context.accumulate_grad_batches() != 1) {
    internal::misconfigured("accumulate_grad_batches=", context.accumulate_grad_batches(),
                            " contradicts the GradientAccumulationScheduler. Remove one of them.");
  }
}

void GradientAccumulationScheduler::on_train_epoch_start(Context& context) {
  context.set_accumulate_grad_batches(get_accumulate_grad_batches(context.current_epoch()));
}

std::shared_ptr<GradientAccumulationScheduler> gradient_accumulation_scheduler(
    GradientAccumulationSchedulerOptions options) {
  return std::make_shared<GradientAccumulationScheduler>(std::move(options));
}

}  // namespace levin
