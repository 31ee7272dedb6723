#pragma once

#include <levin/data/data_loader.h>
#include <levin/data/internal/batch_stream.h>
#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/internal/hooks.h>
#include <levin/trainer/internal/trainer_state.h>
#include <levin/trainer/trainer_options.h>

#include <memory>
#include <optional>

namespace levin::internal {

/// An epoch's training batches, with every rank agreed on how many there are.
///
/// Each rank's status says how many batches it has ready, a window and one ahead. So all ranks know
/// which batch is the last before they begin it, and agreeing costs no exchange of its own.
class TrainingFeed {
 public:
  TrainingFeed(const TrainerOptions& options, const Hooks& hooks, RunState& state,
               TrainerState& trainer_state, TrainingTypePlugin& training_type, Shard shard);

  void set_loader(DataLoader loader) { loader_ = std::move(loader); }
  /// Updates `num_training_batches`. Every rank must call it.
  void measure();
  /// Opens the epoch where it stands. Every rank must call it.
  void open();
  /// Saves the position, and lets the data go.
  void close();
  void save_position();

  bool has_next();
  /// Nothing if only other ranks have a batch.
  std::optional<Batch> next();
  BatchStream& stream() const { return *stream_; }

  /// Enters this rank's batches in its status, and learns from all ranks' status.
  void report(RankStatus& own);
  void learn(const RankStatus& ranks);

 private:
  void follow_changed_loading(const State& now);
  int64_t lookahead() const;
  int64_t agreed(const RankStatus& ranks) const {
    return stops_at_shortest_ ? ranks.fewest_batches : ranks.most_batches;
  }

  const TrainerOptions& options_;
  const Hooks& hooks_;
  RunState& state_;
  TrainerState& trainer_state_;
  TrainingTypePlugin& training_type_;
  Shard shard_;
  bool stops_at_shortest_;
  std::optional<DataLoader> loader_;
  std::unique_ptr<BatchStream> stream_;
  int64_t taken_ = 0;
  /// The epoch has at least this many batches, and exactly so many if `end_known_`.
  int64_t known_ = 0;
  bool end_known_ = false;
};

}  // namespace levin::internal
