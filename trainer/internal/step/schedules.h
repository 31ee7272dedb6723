#pragma once

#include <levin/core/internal/run_state.h>
#include <levin/plugins/precision/precision_plugin.h>
#include <levin/trainer/internal/hooks.h>
#include <levin/trainer/internal/trainer_state.h>

#include <optional>
#include <vector>

namespace levin::internal {

/// Advances the learning-rate schedules, unless the module optimises manually. Every rank makes the same
/// calls.
class Schedules {
 public:
  /// Refuses a plateau schedule that has nothing to watch.
  Schedules(const Hooks& hooks, const RunState& state, TrainerState& trainer_state,
            PrecisionPlugin& precision);

  /// A step that overflowed holds its schedule back. Where only a device knows that yet, the schedule is
  /// left for `catch_up`, which must come before anything reads a rate or steps again.
  void after_step();
  void catch_up();

  /// Those by epochs that watch no metric, once in an epoch: in its last batch, or else at its end.
  void after_last_batch();
  /// Those by epochs that watch a metric.
  void after_epoch();

 private:
  /// Positions among the optimizer configs.
  std::vector<size_t> due(Interval interval, bool watching_metric) const;
  void advance_all(const std::vector<size_t>& positions);
  void advance(size_t position);
  std::optional<double> new_value_for(size_t position);

  const Hooks& hooks_;
  const RunState& state_;
  TrainerState& trainer_state_;
  PrecisionPlugin& precision_;
  std::vector<size_t> waiting_;
  /// Where `lr_scheduler_step` logs to, however late it runs.
  LogPlace place_of_step_;
};

}  // namespace levin::internal
