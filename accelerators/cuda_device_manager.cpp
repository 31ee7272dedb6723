#include <levin/accelerators/cuda_device_manager.h>
#include <levin/accelerators/internal/cuda_probe.h>
#include <levin/accelerators/internal/cuda_runtime.h>
#include <levin/accelerators/internal/nvml.h>
#include <levin/accelerators/internal/visible_devices.h>
#include <levin/core/internal/cuda_order.h>
#include <levin/core/internal/text.h>

namespace levin {

CUDADeviceManager::CUDADeviceManager() { internal::order_cuda_devices_by_bus(); }

std::string CUDADeviceManager::unavailable_reason() const {
  if (!c10::impl::hasDeviceGuardImpl(torch::kCUDA)) {
    return "This build lacks CUDA: build Levin against a LibTorch that has it.";
  }
  const auto visible = internal::visible_devices_value(*this);
  return internal::str("This build has CUDA, but the machine has no CUDA device that it can use (",
                       internal::cuda_status().value_or("LibTorch counts none"),
                       visible ? "; CUDA_VISIBLE_DEVICES='" + *visible + "'" : "", ").");
}

std::optional<int64_t> CUDADeviceManager::free_memory(torch::Device device) {
  // NVML ignores CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, so only the UUID means the same to both.
  if (const auto uuid = internal::cuda_device_uuid(device.index())) {
    if (const auto bytes = internal::nvml_free_memory(*uuid)) return bytes;
  }
  const auto& driver = internal::cuda_driver();
  return driver ? internal::probe_free_memory(*driver, device.index()) : DeviceManager::free_memory(device);
}

bool CUDADeviceManager::is_usable(torch::Device device) {
  // More than LibTorch's allocator takes for its first small tensor.
  constexpr int64_t kLeastFreeBytes = int64_t{20} << 20;
  const auto& driver = internal::cuda_driver();
  if (!driver) return DeviceManager::is_usable(device);
  return internal::probe_free_memory(*driver, device.index()) >= kLeastFreeBytes;
}

}  // namespace levin
