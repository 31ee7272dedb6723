#include <levin/accelerators/internal/nvml.h>

#include <c10/util/ScopeExit.h>

#include <dlfcn.h>
#include <nvml.h>

#include <string>

namespace levin::internal {
namespace {

/// NVML comes with the driver, so it is looked for at run time: a program must start without it.
template <class Function>
Function* nvml_function(const char* name) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

/// Groups of 8, 4, 4, 4 and 12 hexadecimal digits, each after a hyphen.
std::string uuid_digits(const DeviceUuid& uuid) {
  constexpr const char* kDigits = "0123456789abcdef";
  std::string text;
  for (size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += kDigits[uuid[i] / 16];
    text += kDigits[uuid[i] % 16];
  }
  return text;
}

}  // namespace

std::optional<int64_t> nvml_free_memory(const DeviceUuid& uuid) {
  const auto init = nvml_function<decltype(nvmlInit_v2)>("nvmlInit_v2");
  const auto shutdown = nvml_function<decltype(nvmlShutdown)>("nvmlShutdown");
  const auto find = nvml_function<decltype(nvmlDeviceGetHandleByUUID)>("nvmlDeviceGetHandleByUUID");
  const auto read = nvml_function<decltype(nvmlDeviceGetMemoryInfo)>("nvmlDeviceGetMemoryInfo");
  if (!init || !shutdown || !find || !read || init() != NVML_SUCCESS) return std::nullopt;
  // NVML counts its users, so this does not end it for LibTorch or NCCL.
  const auto leave = c10::make_scope_exit([&] { shutdown(); });

  for (const char* kind : {"GPU", "MIG"}) {
    nvmlDevice_t device{};
    nvmlMemory_t memory{};
    if (find((kind + uuid_digits(uuid)).c_str(), &device) == NVML_SUCCESS &&
        read(device, &memory) == NVML_SUCCESS) {
      return static_cast<int64_t>(memory.free);
    }
  }
  return std::nullopt;
}

}  // namespace levin::internal
