#include <levin/accelerators/internal/cuda_probe.h>

#include <ATen/DynamicLibrary.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace levin::internal {
namespace {

std::optional<CudaDriver> load_cuda_driver() {
  if (!c10::impl::hasDeviceGuardImpl(c10::kCUDA)) return std::nullopt;
  try {
    at::DynamicLibrary library("libcuda.so.1", /*alt_name=*/nullptr, /*leak_handle=*/true);
    const auto load = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(library.sym(name));
    };
    int (*start)(unsigned flags) = nullptr;
    CudaDriver driver{};
    load(start, "cuInit");
    load(driver.get_device, "cuDeviceGet");
    load(driver.retain_context, "cuDevicePrimaryCtxRetain");
    load(driver.release_context, "cuDevicePrimaryCtxRelease_v2");
    load(driver.push_context, "cuCtxPushCurrent_v2");
    load(driver.pop_context, "cuCtxPopCurrent_v2");
    load(driver.get_memory, "cuMemGetInfo_v2");
    return start(0) == 0 ? std::optional(driver) : std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace

const std::optional<CudaDriver>& cuda_driver() {
  static const std::optional<CudaDriver> driver = load_cuda_driver();
  return driver;
}

std::optional<int64_t> probe_free_memory(const CudaDriver& driver, int index) {
  int device = 0;
  void* context = nullptr;
  if (driver.get_device(&device, index) != 0 || driver.retain_context(&context, device) != 0)
    return std::nullopt;
  std::optional<int64_t> bytes;
  if (driver.push_context(context) == 0) {
    size_t free = 0;
    size_t total = 0;
    if (driver.get_memory(&free, &total) == 0) bytes = static_cast<int64_t>(free);
    driver.pop_context(&context);
  }
  driver.release_context(device);
  return bytes;
}

}  // namespace levin::internal
