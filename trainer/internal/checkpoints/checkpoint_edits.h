#pragma once

#include <levin/core/state.h>

#include <functional>

namespace levin::internal {

/// Calls `edit`, a module's `on_load_checkpoint`. A checkpoint holds some things twice, and what the edit
/// changes in the well-known place is then changed in the other copies too: weights in `state_dict`, the loss
/// scale in `MixedPrecision`, and `epoch`. A copy that the edit has changed by itself stays as it is.
void edit_checkpoint(State& checkpoint, const std::function<void(State&)>& edit);

}  // namespace levin::internal
