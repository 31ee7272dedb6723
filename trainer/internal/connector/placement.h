#pragma once

#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/trainer_options.h>

#include <memory>

namespace levin::internal {

/// Chooses the accelerator and this node's devices. `options` have been checked.
Placement choose_placement(const TrainerOptions& options, bool cpu_only, const TrainingTypeTraits& traits,
                           std::shared_ptr<ClusterEnvironment> environment);

/// How many ranks a launcher has started; 1 if Levin is to start them.
int launched_ranks(const ClusterEnvironment& environment);

}  // namespace levin::internal
