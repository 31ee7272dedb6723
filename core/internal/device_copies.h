#pragma once

#include <torch/types.h>

#include <vector>

// A batch's way to a GPU. Nothing here waits for the device or wakes LibTorch's threads, which would
// then spin until the next batch and compete with the thread that launches kernels.
namespace levin::internal {

/// Whether a tensor is one block of host memory that autograd does not follow.
bool is_plain_host_data(const torch::Tensor& tensor);

/// `target.copy_(source)` for plain host data of one shape and type.
void copy_on_this_thread(const torch::Tensor& target, const torch::Tensor& source);

/// A dense copy of plain host data in pinned memory. Pinning opens a context on the current device.
torch::Tensor pinned_copy(const torch::Tensor& tensor);

/// Queues a copy on the device's current stream. A host tensor goes through pinned memory, without which
/// the copy would block.
torch::Tensor copy_without_waiting(const torch::Tensor& tensor, torch::Device device);

/// Queues a copy into pinned memory on the device's current stream. The result may be read once that
/// stream has got there, and may be freed even if the device has failed.
torch::Tensor start_copy_to_host(const torch::Tensor& tensor);

/// While one lives in the process, data sets gather and stack on the calling thread alone. A run on the
/// CPU has none, since its threads are at work anyway.
class SerialLoadingScope {
 public:
  SerialLoadingScope();
  SerialLoadingScope(const SerialLoadingScope&) = delete;
  SerialLoadingScope& operator=(const SerialLoadingScope&) = delete;
  ~SerialLoadingScope();

  static bool is_active();
};

/// Frees the memory of batches in place of their other owners. To free a block that a copy
/// or another stream has used, LibTorch records an event. On a device that has failed that throws, and in
/// a tensor's destructor it would end the process.
class HeldMemory {
 public:
  HeldMemory() = default;
  HeldMemory(const HeldMemory&) = delete;
  HeldMemory& operator=(const HeldMemory&) = delete;
  ~HeldMemory();

  void add(const torch::Tensor& tensor);
  /// Frees what nobody else has any more.
  void next_batch();

 private:
  std::vector<c10::Storage> storages_;
};

}  // namespace levin::internal
