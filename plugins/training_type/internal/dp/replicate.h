#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <span>

namespace levin::internal {

/// Throws unless `replica` has the layers and shapes of `root`, and tensors of its own.
void check_replica(const torch::nn::Module& root, const torch::nn::Module& replica);

/// Gives the first `devices.size()` replicas the root's modes, buffers and parameters, with their
/// types, layouts and `requires_grad`. In grad mode, each parameter of a replica becomes a result of
/// the root's, and passes its gradient on to that one.
///
/// It copies everything each time, since nothing tells reliably that a weight has changed: writes
/// through `data()` and `set_data` leave a tensor's version as it was.
void update_replicas(const torch::nn::Module& root,
                     std::span<const std::shared_ptr<torch::nn::Module>> replicas,
                     std::span<const torch::Device> devices);

}  // namespace levin::internal
