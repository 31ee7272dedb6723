#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace levin::internal {

/// Functions of NVIDIA's driver, each of which returns 0 on success. Unlike CUDA's runtime, they can
/// close a context that they have opened, and leave one alone that the process was already using.
struct CudaDriver {
  int (*get_device)(int* device, int index);
  int (*retain_context)(void** context, int device);
  int (*release_context)(int device);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*get_memory)(size_t* free, size_t* total);
};

/// Unset where LibTorch lacks CUDA, or the driver is missing or does not start.
const std::optional<CudaDriver>& cuda_driver();

/// The bytes that are free beside a context of this process. Unset if none can be opened, as on a GPU
/// that another process holds exclusively. It leaves no new context behind.
std::optional<int64_t> probe_free_memory(const CudaDriver& driver, int index);

}  // namespace levin::internal
