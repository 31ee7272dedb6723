#pragma once

#include <levin/core/collectives.h>

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/nn/module.h>

#include <memory>
#include <vector>

namespace levin::internal {

/// Has a module's BatchNorm layers use the statistics of all ranks. Layers are held by typed members
/// and cannot be swapped, so their calls of `aten::batch_norm` are caught in LibTorch's dispatcher,
/// and told from other calls by their tensors.
class SyncBatchNorm {
 public:
  /// Borrows both.
  SyncBatchNorm(const torch::nn::Module& module, Collectives& ranks);
  SyncBatchNorm(const SyncBatchNorm&) = delete;
  SyncBatchNorm& operator=(const SyncBatchNorm&) = delete;
  ~SyncBatchNorm();

  bool has_layers() const { return !layers_.empty(); }

  /// While it lives, the layers that this thread runs in training mode are synchronised, and so are
  /// those that a backward pass of its runs again.
  class Scope {
   public:
    explicit Scope(SyncBatchNorm& sync);

   private:
    c10::impl::IncludeDispatchKeyGuard key_;
  };

  /// Warns if the module has no such layer.
  void report_missing_layers();
  /// Warns, once, if another thread has trained a layer since the Scope began.
  void report_unsynchronised_layers();

 private:
  /// The tensors are a layer's members.
  struct Layer {
    /// Null for the borrowed module itself.
    std::shared_ptr<const torch::nn::Module> owner;
    const torch::Tensor& weight;
    const torch::Tensor& running_mean;
    const torch::Tensor& batches_tracked;
    int64_t transports;
    /// The version that `batches_tracked` had when the layer was last seen.
    int64_t version = 0;
  };
  struct Kernels;

  void collect_layers(const torch::nn::Module& module, const std::shared_ptr<const torch::nn::Module>& owner);
  /// Whether a call with these tensors is one of the layers'.
  bool recognise(const torch::Tensor& input, const torch::Tensor& weight, const torch::Tensor& running_mean);
  void warn_once(const std::string& what);

  Collectives& ranks_;
  std::vector<Layer> layers_;
  bool warned_ = false;
};

}  // namespace levin::internal
