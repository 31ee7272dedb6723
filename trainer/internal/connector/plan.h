#pragma once

#include <levin/trainer/accelerator_connector.h>

namespace levin::internal {

/// What an AcceleratorConnector decides, for options that `checked_options` has returned.
Plan make_plan(const TrainerOptions& options);
std::string describe_plan(const Plan& plan);

}  // namespace levin::internal
