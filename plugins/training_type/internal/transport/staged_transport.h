#pragma once

#include <levin/plugins/training_type/internal/transport/transport.h>

#include <utility>
#include <vector>

namespace levin::internal {

/// Carries the tensors of a device that has no transport of its own, by way of the host.
class StagedTransport final : public Transport {
 public:
  explicit StagedTransport(Transport& host) : host_(host) {}

  void all_reduce(const torch::Tensor& tensor, ReduceOp op, torch::Dtype wire) override {
    host_.all_reduce(stage(tensor), op, wire);
  }
  void broadcast(const torch::Tensor& tensor, int source) override { host_.broadcast(stage(tensor), source); }
  void all_gather(const torch::Tensor& input, const torch::Tensor& output) override {
    host_.all_gather(input.cpu(), stage(output));
  }
  void reduce_scatter(const torch::Tensor& input, const torch::Tensor& output, ReduceOp op) override {
    host_.reduce_scatter(input.cpu(), stage(output), op);
  }
  void finish() override {
    const auto staged = std::exchange(staged_, {});
    host_.finish();
    for (const auto& [tensor, copy] : staged) tensor.copy_(copy);
  }

 private:
  torch::Tensor stage(const torch::Tensor& tensor) {
    return staged_.emplace_back(tensor, tensor.cpu()).second;
  }

  Transport& host_;
  std::vector<std::pair<torch::Tensor, torch::Tensor>> staged_;
};

}  // namespace levin::internal
