#pragma once

#include <levin/plugins/io/checkpoint_io.h>
#include <levin/trainer/internal/trainer_state.h>
#include <levin/trainer/trainer_options.h>

#include <filesystem>

namespace levin::internal {

/// What a `ckpt_path` stands for. Either part may be empty.
struct FoundCheckpoint {
  std::filesystem::path file;
  /// The folder of the run that "last" or "best" came from.
  std::filesystem::path log_dir;
};

/// Resolves "last" and "best".
struct CheckpointLookup {
  const TrainerOptions& options;
  const RunState& state;
  const TrainerState& trainer_state;
  CheckpointIO& files;

  /// Rank zero looks. Every rank must call it, and gets the same.
  FoundCheckpoint find(const std::filesystem::path& ckpt_path) const;
};

}  // namespace levin::internal
