#include <levin/callbacks/internal/checkpoint_trigger.h>

#include <algorithm>

namespace levin::internal {

CheckpointTrigger::CheckpointTrigger(const ModelCheckpointOptions& options)
    : every_n_epochs_(options.every_n_epochs.value_or(
          options.every_n_train_steps > 0 || options.train_time_interval ? 0 : 1)),
      every_n_steps_(options.every_n_train_steps),
      on_epoch_end_(options.save_on_train_epoch_end) {
  if (options.train_time_interval) interval_ = Seconds(options.train_time_interval->seconds());
}

void CheckpointTrigger::start(const Context& context) {
  fit_start_ = Clock::now();
  interval_start_ = fit_start_;
  first_step_ = context.global_step();
  next_clock_step = first_step_;
}

bool CheckpointTrigger::is_due_by_count(const Context& context, const CheckpointPoint& point) const {
  if (point.stepped && every_n_steps_ > 0 && context.global_step() % every_n_steps_ == 0) return true;
  if (!counts_epochs() || (context.current_epoch() + 1) % every_n_epochs_ != 0) return false;
  return (point.validated && on_epoch_end_ != true) ||
         ((point.epoch_ended || point.fit_ending) && on_epoch_end_ != false);
}

bool CheckpointTrigger::reads_clock(const Context& context, const CheckpointPoint& point) const {
  if (!interval_ || !point.stepped) return false;
  if (context.world_size() == 1) return Clock::now() - interval_start_ >= *interval_;
  return point.epoch_ended || point.validated || context.global_step() >= next_clock_step;
}

// Sharing the clock costs an exchange, so with several ranks it is next read when, at the pace so
// far, half of the remaining time has passed.
bool CheckpointTrigger::interval_has_passed(const Context& context) {
  const Clock::time_point now = Clock::now();
  const bool passed = now - interval_start_ >= *interval_;
  if (passed) interval_start_ = now;
  const double remaining = (*interval_ - (now - interval_start_)).count();
  const auto steps_done = static_cast<double>(context.global_step() - first_step_);
  const double steps_per_second = steps_done / std::max(Seconds(now - fit_start_).count(), 1e-9);
  const double skipped = std::min(remaining * steps_per_second / 2, steps_done);
  next_clock_step = context.global_step() + static_cast<int64_t>(skipped);
  return passed;
}

}  // namespace levin::internal
