#pragma once

#include <levin/core/collectives.h>

#include <torch/types.h>

namespace levin::internal {

/// One way for tensors to travel between ranks. Each call starts an exchange, in place; the tensors
/// must be contiguous, of one size on all ranks, and left alone until `finish`. All ranks make the
/// same calls in the same order, and get the same bits.
class Transport {
 public:
  virtual ~Transport() = default;

  /// The values travel as `wire`. A mean divides before it sums, so that 16-bit types do not overflow.
  virtual void all_reduce(const torch::Tensor& tensor, ReduceOp op, torch::Dtype wire) = 0;
  virtual void broadcast(const torch::Tensor& tensor, int source) = 0;
  /// `input` is flat, and `output` has a row for each rank.
  virtual void all_gather(const torch::Tensor& input, const torch::Tensor& output) = 0;
  /// Ends all started exchanges. Under NCCL only the current stream waits for them, not the host.
  virtual void finish() = 0;
};

/// The memory of a contiguous tensor.
inline torch::Tensor as_bytes(const torch::Tensor& tensor) {
  return tensor.as_strided({tensor.numel()}, {1}).view(torch::kByte);
}

}  // namespace levin::internal
