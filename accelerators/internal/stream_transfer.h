#pragma once

#include <levin/accelerators/batch_transfer.h>
#include <levin/accelerators/device_manager.h>
#include <levin/core/internal/device_copies.h>

#include <c10/core/Event.h>

#include <memory>
#include <vector>

namespace levin::internal {

/// Copies batches on a stream of its own, so that they travel while the device computes.
class StreamTransfer : public BatchTransfer {
 public:
  StreamTransfer(std::shared_ptr<DeviceManager> manager, torch::Device device);

  bool prefetches() const override { return true; }
  void prefetch(const Batch& next) override;
  Batch to_device(const Batch& batch) override;

 private:
  struct Copy {
    torch::Tensor source;
    int64_t version;
    torch::Tensor result;
  };

  torch::Tensor start_copy(const torch::Tensor& tensor);
  torch::Tensor take_prefetched(const torch::Tensor& tensor);

  std::shared_ptr<DeviceManager> manager_;
  c10::Stream stream_;
  c10::Event copied_;
  /// Before `prefetched_`, which it must outlive.
  HeldMemory memory_;
  std::vector<Copy> prefetched_;
};

}  // namespace levin::internal
