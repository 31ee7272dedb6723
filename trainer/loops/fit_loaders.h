#pragma once

#include <levin/data/data_module.h>
#include <levin/trainer/internal/process/random_state.h>
#include <levin/trainer/internal/trainer_state.h>

#include <functional>

namespace levin::internal {

/// Decides when a fit asks its DataModule for loaders. Asking may change the DataModule and draw random
/// numbers, so this keeps what both were like before, and a resume asks in the same circumstances.
class FitLoaders {
 public:
  /// `ask` gets the loaders, and hands them to the loops.
  FitLoaders(DataModule& data, Generators& generators, TrainerState& trainer_state,
             int64_t reload_every_n_epochs, std::function<void()> ask)
      : data_(data),
        generators_(generators),
        trainer_state_(trainer_state),
        reload_every_(reload_every_n_epochs),
        ask_(std::move(ask)) {}

  void load_first(bool will_resume);
  /// Follows the loading of a checkpoint.
  void resume();
  /// Begins each epoch.
  void reload_if_due();
  void save_position();

 private:
  void load();
  bool is_due(int64_t loaded_epoch) const;

  DataModule& data_;
  Generators& generators_;
  TrainerState& trainer_state_;
  int64_t reload_every_;
  std::function<void()> ask_;
  /// See `RankPosition::loader_origin`.
  State origin_;
  /// The DataModule's state behind the first loaders, which loading a checkpoint may write over.
  State before_checkpoint_;
};

}  // namespace levin::internal
