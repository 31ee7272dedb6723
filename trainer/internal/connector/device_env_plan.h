#pragma once

#include <levin/trainer/accelerator_connector.h>
#include <levin/trainer/device_env.h>

namespace levin::internal {

/// The connector's Plan for checked `options`, with `own` laid over the environment's variables.
Plan plan_device_env(TrainerOptions options, const DeviceEnvOptions& own);

}  // namespace levin::internal
