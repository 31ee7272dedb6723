#pragma once

#include <levin/plugins/environments/variables.h>

namespace levin::internal {

/// Runs `scontrol requeue` if `variables` are those of a SLURM job, whatever has started its ranks.
void requeue_slurm_job(const EnvironmentVariables& variables);

}  // namespace levin::internal
