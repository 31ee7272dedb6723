#pragma once

#include <levin/trainer/internal/run.h>
#include <levin/trainer/internal/signals.h>
#include <levin/trainer/loops/evaluation_loop.h>
#include <levin/trainer/loops/optimization.h>
#include <levin/trainer/loops/training_feed.h>

#include <optional>

namespace levin::internal {

/// The one training loop. Every rank takes the same way through it: each decision rests on the
/// progress or on a tally, which are the same everywhere.
class FitLoop {
 public:
  explicit FitLoop(Run& run);
  FitLoop(const FitLoop&) = delete;
  FitLoop& operator=(const FitLoop&) = delete;
  ~FitLoop();

  StopReason run();

 private:
  // fit_loop.cpp: the loop, and one batch.
  void train();
  void run_epoch();
  void run_batch();
  bool take_batch();
  void count_batch(const Optimization::Outcome& outcome);
  void end_batch();
  void validate();
  void offer_checkpoint();

  // fit_loop_epochs.cpp: how an epoch begins and ends.
  bool begin_epoch();
  void finish_epoch();
  void pause_epoch();
  void close_epoch();

  // fit_loop_edges.cpp: starting, agreeing and stopping.
  void prepare();
  void load_data();
  void take_up_random_state();
  void save_position();
  void conclude();
  void requeue();
  RankStatus vote();
  void agree();
  void heed(const RankStatus& tally);
  void decide_stop();
  int signal() const { return signals_ ? signals_->received() : 0; }

  Run& run_;
  Progress& progress_;
  RunState& state_;
  LogBook& book_;
  const Hooks& hooks_;
  TrainingFeed feed_;
  EvaluationLoop validation_;
  std::optional<Optimization> optimization_;
  std::optional<SignalWatch> signals_;

  /// What the ranks have agreed on so far.
  RankStatus agreed_;
  std::optional<StopReason> stop_;
  CheckpointPoint point_;
  /// The latest batch, which stands in for the callbacks once this rank's data has run out.
  Batch batch_;
  int64_t loaded_epoch_ = 0;
};

}  // namespace levin::internal
