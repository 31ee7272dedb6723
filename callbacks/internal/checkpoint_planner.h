#pragma once

#include <levin/callbacks/internal/checkpoint_filename.h>
#include <levin/callbacks/internal/checkpoint_ledger.h>
#include <levin/callbacks/internal/checkpoint_trigger.h>

#include <span>

namespace levin::internal {

/// What rank zero has decided at a checkpoint point, for all ranks to do.
struct CheckpointPlan {
  CheckpointNotes notes;
  /// The file and the score of the current weights, if they have earned a place.
  std::optional<ScoredFile> ranked;
  bool writes_last = false;
  /// To be thrown after the save.
  std::string fault;

  State to_state() const;
  static CheckpointPlan from_state(const State& state);
};

/// Decides which files a ModelCheckpoint writes, and under which names. It writes none itself.
class CheckpointPlanner {
 public:
  using Path = std::filesystem::path;
  /// Those of all the fit's ModelCheckpoints, which may share a folder.
  using All = std::span<const CheckpointPlanner* const>;

  /// Throws a MisconfigurationException for options that make no sense.
  explicit CheckpointPlanner(ModelCheckpointOptions given);

  bool highest_first() const { return !monitored() || options.mode == "max"; }
  bool keeps_resumable_last() const { return options.save_last && !options.save_weights_only; }
  /// Until a fit has begun, the option as it was given.
  const Path& folder() const { return ledger.folder.empty() ? options.dirpath : ledger.folder; }
  Path last_path() const { return ledger.folder / "last.ckpt"; }

  void start() { latest_name_.clear(); }
  /// Whether a plan is needed. Every rank can tell this by itself.
  bool may_act(const CheckpointPoint& point, CheckpointTrigger::Due triggered) const;
  /// `counts_epochs` is the trigger's.
  CheckpointPlan decide(const Context& context, const CheckpointPoint& point,
                        CheckpointTrigger::Due triggered, bool counts_epochs, All all);
  bool writes_last(const CheckpointPoint& point, bool due, All all) const;
  /// Weights that have earned no score must never take a ranked file's name.
  Path unranked_path(const Context& context, All all) const;

  /// Gives `file` its place in the ledger.
  void enter(const ScoredFile& file, CheckpointLedger::Change& change);
  void supersede_strays();

  const ModelCheckpointOptions options;
  CheckpointLedger ledger;

 private:
  bool monitored() const { return !options.monitor.empty(); }
  bool is_better(double score, double other) const { return highest_first() ? score > other : score < other; }
  /// Without a monitor, the newest file wins whatever its step.
  bool beats(double score, const ScoredFile& file) const {
    return !monitored() || is_better(score, file.second);
  }
  size_t places() const {
    return options.save_top_k < 0 ? SIZE_MAX : static_cast<size_t>(options.save_top_k);
  }
  bool is_full() const { return ledger.ranking().size() >= places(); }

  std::optional<ScoredFile> judge(const Context& context, const Metrics& values, All all);
  std::string monitor_fault(const Context& context, const CheckpointPoint& point,
                            const Metrics& logged) const;
  bool is_free(const Path& path, All all) const;
  Path versioned_path(const std::string& name, int64_t number) const;
  Path unused_path(const Metrics& values, All all);

  const CheckpointFilename filename_;
  std::string latest_name_;
  int64_t version_ = 0;
};

/// False also where the folder cannot be read.
bool is_on_disk(const std::filesystem::path& path);

}  // namespace levin::internal
