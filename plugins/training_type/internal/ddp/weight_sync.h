#pragma once

#include <levin/plugins/training_type/internal/ddp/group_collectives.h>

#include <torch/nn/module.h>

#include <string>
#include <vector>

namespace levin::internal {

/// Defined tensors of a module, each once however many layers share it.
struct NamedTensors {
  std::vector<std::string> names;
  std::vector<torch::Tensor> tensors;
};

NamedTensors distinct_parameters(const torch::nn::Module& module);
NamedTensors distinct_buffers(const torch::nn::Module& module);

/// Gives every rank rank zero's parameters and buffers. If the ranks' modules differ in structure,
/// all throw a MisconfigurationException that names the first difference.
void share_weights(const torch::nn::Module& module, GroupCollectives& ranks);

/// Copies one rank's tensors to all, packed into one exchange for each type.
class PackedBroadcast {
 public:
  PackedBroadcast(const std::vector<torch::Tensor>& tensors, int source, GroupCollectives& ranks);
  /// Call once the root transport has finished.
  void unpack() const;

 private:
  struct Pack {
    std::vector<torch::Tensor> tensors;
    torch::Tensor flat;
  };

  /// Empty on the source.
  std::vector<Pack> packs_;
};

/// The whole of a PackedBroadcast, a bounded amount at a time.
void broadcast_tensors(const std::vector<torch::Tensor>& tensors, int source, GroupCollectives& ranks);

}  // namespace levin::internal
