#pragma once

#include <levin/accelerators/device_manager.h>

namespace levin {

/// NVIDIA GPUs. It exists in every build, and counts no devices in one without CUDA.
class CUDADeviceManager : public DeviceManager {
 public:
  /// Sets CUDA_DEVICE_ORDER=PCI_BUS_ID unless it is set, so that indices are those of nvidia-smi.
  CUDADeviceManager();

  torch::DeviceType device_type() const override { return torch::kCUDA; }
  std::string unavailable_reason() const override;
  std::string visible_devices_variable() const override { return "CUDA_VISIBLE_DEVICES"; }
  /// Leaves no new context on the device, which may be meant for another rank.
  bool is_usable(torch::Device device) override;
  /// Asks NVML, which opens no context on the device. Without NVML it opens one, and closes it again.
  std::optional<int64_t> free_memory(torch::Device device) override;
};

}  // namespace levin
