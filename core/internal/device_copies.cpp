#include <levin/core/internal/device_copies.h>

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace levin::internal {
namespace {

// A program that keeps more frees the oldest by itself, so that a batch costs the same however many it keeps.
constexpr std::ptrdiff_t kMostStoragesHeld = 256;

std::atomic<int> serial_loading_scopes = 0;

/// Frees a storage that has no other owner, and returns whether it had none.
bool free_if_last(const c10::Storage& storage) noexcept {
  if (storage.use_count() > 1) return false;
  c10::DataPtr& data = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  const c10::DeleterFnPtr deleter = data.get_deleter();
  try {
    if (void* context = data.release_context()) deleter(context);
  } catch (const c10::Error&) {
    // The device's next call throws this again, where it can be handled.
    return true;
  }
  return true;
}

}  // namespace

bool is_plain_host_data(const torch::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == torch::kStrided && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.requires_grad() && tensor.numel() > 0;
}

void copy_on_this_thread(const torch::Tensor& target, const torch::Tensor& source) {
  const bool alike = (source.is_contiguous() && target.is_contiguous()) ||
                     (source.is_non_overlapping_and_dense() && source.strides() == target.strides());
  if (alike && !source.is_conj() && !source.is_neg() && !source._is_zerotensor()) {
    std::memcpy(target.mutable_data_ptr(), source.const_data_ptr(), source.nbytes());
  } else if (source.numel() < at::internal::GRAIN_SIZE) {
    target.copy_(source);
  } else {
    int64_t dim = 0;
    while (source.size(dim) == 1) ++dim;
    const int64_t half = source.size(dim) / 2;
    copy_on_this_thread(target.slice(dim, 0, half), source.slice(dim, 0, half));
    copy_on_this_thread(target.slice(dim, half), source.slice(dim, half));
  }
}

torch::Tensor pinned_copy(const torch::Tensor& tensor) {
  // Not `empty_like`, which in deterministic mode fills the memory on all threads.
  torch::Tensor pinned =
      at::detail::empty_strided_cpu(tensor.sizes(), at::infer_dense_strides(tensor.sizes(), tensor.strides()),
                                    tensor.scalar_type(), /*pin_memory=*/true);
  copy_on_this_thread(pinned, tensor);
  return pinned;
}

torch::Tensor copy_without_waiting(const torch::Tensor& tensor, torch::Device device) {
  // The host would read a copy to itself before it had arrived.
  if (device.is_cpu() || device.is_meta() || !is_plain_host_data(tensor)) return tensor.to(device);
  const c10::DeviceGuard guard(device);
  // A tensor with gaps would be packed into pageable memory on its way.
  if (tensor.is_pinned() && tensor.is_non_overlapping_and_dense())
    return tensor.to(device, /*non_blocking=*/true);
  HeldMemory held;
  const torch::Tensor pinned = pinned_copy(tensor);
  held.add(pinned);
  // LibTorch's pinned allocator does not reuse a block until the copy from it has ended.
  return pinned.to(device, /*non_blocking=*/true);
}

torch::Tensor start_copy_to_host(const torch::Tensor& tensor) {
  const c10::DeviceGuard guard(tensor.device());
  const auto held = std::make_shared<HeldMemory>();
  const torch::Tensor pinned =
      at::detail::empty_cpu(tensor.sizes(), tensor.scalar_type(), /*pin_memory=*/true);
  held->add(pinned);
  pinned.copy_(tensor, /*non_blocking=*/true);
  return at::from_blob(
      pinned.mutable_data_ptr(), pinned.sizes(), [held](void* /*data*/) {}, pinned.options());
}

SerialLoadingScope::SerialLoadingScope() { ++serial_loading_scopes; }
SerialLoadingScope::~SerialLoadingScope() { --serial_loading_scopes; }
bool SerialLoadingScope::is_active() { return serial_loading_scopes > 0; }

HeldMemory::~HeldMemory() { std::erase_if(storages_, free_if_last); }

void HeldMemory::next_batch() {
  std::erase_if(storages_, free_if_last);
  if (std::ssize(storages_) > kMostStoragesHeld)
    storages_.erase(storages_.begin(), storages_.end() - kMostStoragesHeld);
}

void HeldMemory::add(const torch::Tensor& tensor) {
  if (!tensor.has_storage()) return;
  const auto is_same = [&](const c10::Storage& held) { return held.is_alias_of(tensor.storage()); };
  if (std::ranges::none_of(storages_, is_same)) storages_.push_back(tensor.storage());
}

}  // namespace levin::internal
