#pragma once

#include <levin/trainer/trainer_options.h>

#include <memory>
#include <string>

namespace levin::internal {

/// What `plugins`, `cluster_environment` and `strategy` ask for. Null where they are silent.
struct GivenPlugins {
  /// From `strategy`, or else from `plugins`; "auto" if neither has one.
  std::string strategy;
  /// Whether that was "ddp_cpu", which has become "ddp".
  bool cpu_only = false;
  /// Set only if `plugins` holds an object.
  std::shared_ptr<TrainingTypePlugin> training_type = {};
  std::shared_ptr<PrecisionPlugin> precision = {};
  std::shared_ptr<ClusterEnvironment> cluster_environment = {};
  std::shared_ptr<CheckpointIO> checkpoint_io = {};
};

/// Throws for an unknown name, two of a kind, and a training type that contradicts `strategy`.
GivenPlugins given_plugins(const TrainerOptions& options);

}  // namespace levin::internal
