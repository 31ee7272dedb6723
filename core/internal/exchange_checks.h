#pragma once

#include <torch/types.h>

#include <string_view>

namespace levin::internal {

/// Throws unless `tensor` has a first dimension, which divides by `parts`.
void check_rows(std::string_view function, const torch::Tensor& tensor, int parts = 1);

}  // namespace levin::internal
