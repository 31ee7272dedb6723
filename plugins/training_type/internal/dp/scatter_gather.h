#pragma once

#include <levin/core/batch.h>

#include <vector>

namespace levin::internal {

/// A part of a batch, or what was computed from one.
struct BatchChunk {
  Batch batch;
  /// The samples behind it.
  int64_t rows = 0;
};

/// Splits a batch into at most `count` chunks, none empty, that differ by at most one row. Whatever
/// has one entry for each sample is split: a tensor by its first dimension, and a list of values.
/// Everything else goes to each chunk whole. No data is copied.
std::vector<BatchChunk> scatter_batch(const Batch& batch, size_t count);

/// The reverse, on the first chunk's devices. Floating scalars become their mean by rows, other
/// scalars a vector, and other values are the first chunk's. Gradients flow through it.
Batch gather_batch(const std::vector<BatchChunk>& chunks);

/// The weighted mean of one-element tensors, as a scalar of at least 32 bits on `device`. The weights
/// must not sum to 0.
torch::Tensor weighted_mean(const std::vector<torch::Tensor>& values, const std::vector<double>& weights,
                            torch::Device device);

/// A one-element tensor as a scalar that can be combined with those on `device` without a host sync.
torch::Tensor scalar_for(const torch::Tensor& value, torch::Device device);

}  // namespace levin::internal
