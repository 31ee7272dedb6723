#pragma once

#include <torch/types.h>

#include <string>

namespace levin::internal {

/// A PNG file. `pixels` is contiguous bytes [H, W, C] on the CPU, with 1, 3 or 4
/// channels.
std::string encode_png(const torch::Tensor& pixels);

}  // namespace levin::internal
