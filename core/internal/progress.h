#pragma once

#include <cstdint>

namespace levin::internal {

/// Where training stands. It is the same on every rank, but for `window_weight`.
struct Progress {
  int64_t epoch = 0;
  int64_t global_step = 0;
  /// Training batches finished in this epoch, and in all epochs.
  int64_t epoch_batches = 0;
  int64_t total_batches = 0;
  /// Batches accumulated since the latest optimizer step, and this rank's loss weights in them.
  int64_t window_batches = 0;
  double window_weight = 0;
  /// The latest batch calls for a validation that has not finished.
  bool validation_due = false;
  /// This epoch has advanced the schedules that need no metric.
  bool epoch_schedules_stepped = false;
  /// Evaluation batches so far: the steps at which their own values are logged.
  int64_t validation_batches = 0;
  int64_t test_batches = 0;
};

}  // namespace levin::internal
