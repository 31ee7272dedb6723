#pragma once

#include <levin/trainer/internal/run.h>

#include <memory>
#include <optional>

namespace levin::internal {

/// An epoch's training batches, with every rank agreed on how many there are.
///
/// Each vote says how many batches its rank has ready, a window and one ahead. So all ranks know
/// which batch is the last before they begin it, and agreeing costs no exchange of its own.
class TrainingFeed {
 public:
  explicit TrainingFeed(Run& run);

  /// Asks the DataModule for its loader.
  void load();
  /// Updates `num_training_batches`. Every rank must call it.
  void measure();
  /// Opens the session's epoch where it stands. Every rank must call it.
  void open();
  /// Saves the position in the session, and lets the data go.
  void close();
  void save_position();

  bool has_next();
  /// The next batch, prepared for the step; nothing if only other ranks have one.
  std::optional<Batch> next();

  /// For this rank's vote, and from the tally of that vote.
  int64_t batches_ahead();
  void learn(const RankStatus& tally);

 private:
  int64_t lookahead() const;
  int64_t agreed(const RankStatus& tally) const {
    return stops_at_shortest_ ? tally.fewest_batches : tally.most_batches;
  }

  Run& run_;
  bool stops_at_shortest_;
  std::optional<DataLoader> loader_;
  std::unique_ptr<BatchStream> stream_;
  int64_t taken_ = 0;
  /// The epoch has at least this many batches, and exactly so many if `end_known_`.
  int64_t known_ = 0;
  bool end_known_ = false;
};

}  // namespace levin::internal
