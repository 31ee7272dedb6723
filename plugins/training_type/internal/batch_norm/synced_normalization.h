#pragma once

#include <levin/core/collectives.h>

#include <torch/types.h>

namespace levin::internal {

/// `torch::batch_norm` in training mode, over the batches of all ranks as one, forward and backward.
/// Any tensor but `input` may be undefined. `ranks` must outlive the backward pass.
torch::Tensor synced_batch_norm(const torch::Tensor& input, const torch::Tensor& weight,
                                const torch::Tensor& bias, const torch::Tensor& running_mean,
                                const torch::Tensor& running_var, double momentum, double eps,
                                Collectives& ranks);

}  // namespace levin::internal
