#pragma once

#include <levin/core/internal/device_copies.h>
#include <levin/plugins/training_type/internal/dp/scatter_gather.h>

#include <c10/core/thread_pool.h>
#include <torch/nn/module.h>

#include <functional>
#include <memory>
#include <vector>

namespace levin::internal {

/// A module on the first of some devices, and a lasting copy and thread for each of the others.
///
/// Before each use the copies take the root's weights, buffers and modes. Their weights are results
/// of the root's in the autograd graph, so an ordinary backward pass sums all gradients on the root.
class ReplicaSet {
 public:
  using Factory = std::function<std::shared_ptr<torch::nn::Module>()>;
  /// Gets the position of a device, the module there, and its share of the batch, on that device.
  using Work = std::function<Batch(size_t index, torch::nn::Module& module, const Batch& chunk)>;

  /// Borrows `root`, which must be on `devices.front()`. Making the copies leaves the random state
  /// as it was.
  ReplicaSet(torch::nn::Module& root, const Factory& replicate, std::vector<torch::Device> devices);

  torch::nn::Module& module(size_t index) const { return index == 0 ? root_ : *replicas_[index - 1]; }

  /// Scatters `batch` and calls `work` for all shares at once, under the caller's grad and autocast
  /// modes; the root's runs on the calling thread. A small batch leaves the last devices out. The
  /// copies' random draws depend on `seed` alone. When all have ended, throws the first one's error.
  std::vector<BatchChunk> run(const Batch& batch, uint64_t seed, const Work& work);

  /// `run`, with a seed that follows the program's, and the outputs gathered on the root device.
  Batch forward(const Batch& batch, const Work& work);

 private:
  torch::nn::Module& root_;
  std::vector<torch::Device> devices_;
  std::vector<std::shared_ptr<torch::nn::Module>> replicas_;
  /// One thread each, which lasts: CUDA's libraries keep their handles and plans for each thread.
  std::vector<std::unique_ptr<c10::ThreadPool>> threads_;
  uint64_t forward_calls_ = 0;
  HeldMemory batch_memory_;
};

}  // namespace levin::internal
