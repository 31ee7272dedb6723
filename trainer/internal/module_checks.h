#pragma once

#include <levin/core/module.h>

#include <memory>
#include <vector>

namespace levin::internal {

// Warnings of what a module gets wrong without any error.

/// Of tensors that an optimizer trains, and that are no parameters of the module.
void warn_of_unregistered(const Module& module,
                          const std::vector<std::shared_ptr<torch::optim::Optimizer>>& optimizers);

/// Of layers that are about to train in evaluation mode. A part whose weights are all frozen may.
void warn_of_eval_mode(const Module& module);

/// Of trainable weights that are NaN or infinite. Returns whether there are any. Reads from the device.
bool warn_of_divergence(const Module& module, int64_t global_step);

}  // namespace levin::internal
