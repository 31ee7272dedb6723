#pragma once

#include <levin/core/state.h>

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

namespace levin::internal {

/// Python's optimizers save their state by position, in the order in which Python's module registered
/// its parameters, and a port may register them in another. This returns `saved` with each group's ids
/// in the order of `optimizer`, or throws a CheckpointError where that cannot be told.
///
/// `stored` is the file's state_dict, whose order is Python's. `weights` are its tensors under the
/// module's names. State that does not fit at all is returned for `load_state_dict` to refuse.
State in_optimizers_order(const State& saved, const torch::optim::Optimizer& optimizer,
                          const torch::nn::Module& module, const State& stored, const State& weights);

}  // namespace levin::internal
