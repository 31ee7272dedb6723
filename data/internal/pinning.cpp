#include <levin/core/internal/device_copies.h>
#include <levin/core/messages.h>
#include <levin/data/internal/pinning.h>

#include <ATen/DeviceAccelerator.h>
#include <c10/core/DeviceGuard.h>

#include <atomic>

namespace levin::internal {

std::optional<torch::Device> device_to_pin_for() {
  if (const auto type = at::accelerator::getAccelerator(false); type && at::accelerator::deviceCount() > 0) {
    return torch::Device(*type, at::accelerator::getDeviceIndex());
  }
  static std::atomic<bool> warned = false;
  if (!warned.exchange(true)) rank_zero_warn("pin_memory=true has no effect, because there is no GPU.");
  return std::nullopt;
}

Batch pin_batch(const Batch& batch, torch::Device device) {
  const c10::DeviceGuard guard(device);
  return batch.map_tensors([](const torch::Tensor& tensor) {
    if (is_plain_host_data(tensor) && !tensor.is_pinned()) return pinned_copy(tensor);
    return tensor.is_cpu() ? tensor.pin_memory() : tensor;
  });
}

}  // namespace levin::internal
