#include <levin/core/internal/scoped_value.h>
#include <levin/core/internal/text.h>
#include <levin/trainer/internal/rank_zero.h>
#include <levin/trainer/internal/step/schedules.h>

namespace levin::internal {

Schedules::Schedules(const Hooks& hooks, const RunState& state, TrainerState& trainer_state,
                     PrecisionPlugin& precision)
    : hooks_(hooks), state_(state), trainer_state_(trainer_state), precision_(precision) {
  for (const OptimizerConfig& config : state.optimizer_configs) {
    if (state.module.automatic_optimization && config.scheduler && config.scheduler->needs_metric() &&
        config.monitor.empty()) {
      misconfigured(
          "configure_optimizers returned a plateau schedule without a monitor. Name the logged value that it "
          "watches.");
    }
  }
  trainer_state.watched_steps.resize(state.optimizer_configs.size(), -1);
}

std::vector<size_t> Schedules::due(Interval interval, bool watching_metric) const {
  std::vector<size_t> positions;
  const int64_t count = interval == Interval::step ? state_.progress.global_step : state_.progress.epoch + 1;
  for (size_t position = 0; position < state_.optimizer_configs.size(); ++position) {
    const OptimizerConfig& config = state_.optimizer_configs[position];
    if (state_.module.automatic_optimization && config.scheduler && config.interval == interval &&
        count % config.frequency == 0 && config.scheduler->needs_metric() == watching_metric) {
      positions.push_back(position);
    }
  }
  return positions;
}

void Schedules::after_step() {
  waiting_ = due(Interval::step, /*watching_metric=*/false);
  const std::vector<size_t> watching = due(Interval::step, /*watching_metric=*/true);
  waiting_.insert(waiting_.end(), watching.begin(), watching.end());
  place_of_step_ = trainer_state_.log_book.place;
  bool on_their_way = false;
  for (const size_t position : waiting_)
    on_their_way |= precision_.prefetch_step_was_skipped(*state_.optimizer_configs[position].optimizer);
  // Reading a watched value waits for the device in any case, and all ranks must do it together.
  if (!on_their_way || !watching.empty()) catch_up();
}

void Schedules::catch_up() {
  if (waiting_.empty()) return;
  const ScopedValue in_its_batch(trainer_state_.log_book.place, place_of_step_);
  std::vector<size_t> positions = std::exchange(waiting_, {});
  std::erase_if(positions, [&](size_t position) {
    return precision_.step_was_skipped(*state_.optimizer_configs[position].optimizer);
  });
  advance_all(positions);
}

void Schedules::after_last_batch() {
  catch_up();
  if (!std::exchange(trainer_state_.progress.epoch_schedules_stepped, true))
    advance_all(due(Interval::epoch, /*watching_metric=*/false));
}

void Schedules::after_epoch() { advance_all(due(Interval::epoch, /*watching_metric=*/true)); }

// Their turn does not come again, so one that throws must not cost the others theirs.
void Schedules::advance_all(const std::vector<size_t>& positions) {
  FirstError error;
  for (const size_t position : positions) error.attempt([&] { advance(position); });
  error.rethrow();
}

void Schedules::advance(size_t position) {
  LRScheduler& scheduler = *state_.optimizer_configs[position].scheduler;
  const std::optional<double> metric = scheduler.needs_metric() ? new_value_for(position) : std::nullopt;
  if (scheduler.needs_metric() && !metric) return;
  hooks_.call_module("lr_scheduler_step", [&] { hooks_.module.lr_scheduler_step(scheduler, metric); });
}

// Nothing if the schedule has seen this value before, or while one may still come from a first validation.
// Step values differ between ranks, and the rates must not.
std::optional<double> Schedules::new_value_for(size_t position) {
  const std::string& monitor = state_.optimizer_configs[position].monitor;
  int64_t& seen = trainer_state_.watched_steps[position];
  const State found = on_rank_zero(state_.collectives, [&] {
    const Metrics metrics = trainer_state_.log_book.latest();
    if (!metrics.contains(monitor) && state_.enable_validation && state_.progress.validation_batches == 0)
      return State();
    const double value = metrics[monitor];
    const int64_t step = trainer_state_.log_book.weights_step_of(monitor);
    return step == seen ? State() : State::list({value, step});
  });
  if (found.is_none()) return std::nullopt;
  seen = found[1].as_int();
  return found[0].as_double();
}

}  // namespace levin::internal
