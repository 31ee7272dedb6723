#include <levin/accelerators/device_manager.h>
#include <levin/accelerators/internal/visible_devices.h>
#include <levin/core/internal/text.h>

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace levin {
namespace {

/// Null for a back end whose allocator keeps no cache and no statistics.
c10::DeviceAllocator* caching_allocator(torch::Device device) {
  at::globalContext().lazyInitDevice(device.type());
  return dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type()));
}

}  // namespace

int DeviceManager::device_count() const {
  return c10::impl::hasDeviceGuardImpl(device_type())
             ? c10::impl::VirtualGuardImpl(device_type()).deviceCount()
             : 0;
}

std::string DeviceManager::unavailable_reason() const {
  const std::string type = c10::DeviceTypeName(device_type(), /*lower_case=*/true);
  return c10::impl::hasDeviceGuardImpl(device_type()) ? "This machine has no " + type + " device."
                                                      : "This build of LibTorch lacks " + type + ".";
}

torch::Device DeviceManager::device(int index) const {
  if (index < 0 || index > std::numeric_limits<c10::DeviceIndex>::max()) {
    internal::misconfigured("No device can have the index ", index, ".");
  }
  return {device_type(), static_cast<c10::DeviceIndex>(index)};
}

std::vector<torch::Device> DeviceManager::get_devices(const std::vector<DeviceId>& assigned_ids) const {
  if (assigned_ids.empty()) return {device(0)};
  std::vector<torch::Device> devices;
  devices.reserve(assigned_ids.size());
  for (const DeviceId& id : assigned_ids) devices.push_back(device(internal::visible_position(*this, id)));
  return devices;
}

void DeviceManager::set_device(torch::Device device) {
  c10::impl::VirtualGuardImpl(device_type()).setDevice(device);
}

c10::Stream DeviceManager::create_stream(torch::Device device) {
  return c10::impl::VirtualGuardImpl(device_type()).getNewStream(device);
}

c10::Stream DeviceManager::get_current_stream(torch::Device device) const {
  return c10::impl::VirtualGuardImpl(device_type()).getStream(device);
}

bool DeviceManager::is_usable(torch::Device device) {
  try {
    const c10::DeviceGuard guard(device);
    return torch::zeros({256}, device).defined();
  } catch (const c10::Error&) {
    return false;
  }
}

std::optional<int64_t> DeviceManager::free_memory(torch::Device device) {
  try {
    c10::DeviceAllocator* allocator = caching_allocator(device);
    if (allocator == nullptr) return std::nullopt;
    return static_cast<int64_t>(allocator->getMemoryInfo(device.index()).first);
  } catch (const c10::Error&) {
    // A device that another process holds exclusively does not answer.
    return std::nullopt;
  }
}

void DeviceManager::empty_cache(torch::Device device) {
  // Without the guard, CUDA would open a context on the current device.
  const c10::DeviceGuard guard(device);
  if (c10::DeviceAllocator* allocator = caching_allocator(device)) allocator->emptyCache();
}

Metrics DeviceManager::memory_stats(torch::Device device) const {
  c10::DeviceAllocator* allocator = caching_allocator(device);
  if (allocator == nullptr) return {};
  const auto stats = allocator->getDeviceStats(device.index());
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return {{"allocated_bytes", static_cast<double>(stats.allocated_bytes[kAllPools].current)},
          {"peak_allocated_bytes", static_cast<double>(stats.allocated_bytes[kAllPools].peak)},
          {"reserved_bytes", static_cast<double>(stats.reserved_bytes[kAllPools].current)}};
}

}  // namespace levin
