#pragma once

#include <levin/core/state.h>

#include <torch/nn/module.h>

#include <string_view>

namespace levin::internal {

/// The module's weights in the contents of any file, under the module's names and ready for
/// `load_state_dict`, which reports what is missing. Throws a CheckpointError if several parts of the
/// file fit alike. `prefix` is that of LoadWeightsOptions.
State find_weights(const State& saved, const torch::nn::Module& module, std::string_view prefix = {});

}  // namespace levin::internal
