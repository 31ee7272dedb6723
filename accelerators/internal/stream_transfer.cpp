#include <levin/accelerators/internal/stream_transfer.h>

#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

namespace levin::internal {

StreamTransfer::StreamTransfer(std::shared_ptr<DeviceManager> manager, torch::Device device)
    : BatchTransfer(device),
      manager_(std::move(manager)),
      stream_(manager_->create_stream(device)),
      copied_(device.type()) {}

torch::Tensor StreamTransfer::start_copy(const torch::Tensor& tensor) {
  const c10::StreamGuard guard = manager_->get_stream_context(stream_);
  memory_.add(tensor);
  torch::Tensor copy = copy_without_waiting(tensor, device());
  memory_.add(copy);
  return copy;
}

void StreamTransfer::prefetch(const Batch& next) {
  prefetched_.clear();
  next.for_each_tensor([&](const torch::Tensor& tensor) {
    // An inference tensor has no version, so a later change to it could not be noticed.
    if (is_plain_host_data(tensor) && !tensor.is_inference()) {
      prefetched_.push_back({tensor, tensor._version(), start_copy(tensor)});
    }
  });
}

torch::Tensor StreamTransfer::take_prefetched(const torch::Tensor& tensor) {
  const auto found = std::ranges::find_if(prefetched_, [&](const Copy& copy) {
    return copy.source.is_same(tensor) && copy.version == tensor._version();
  });
  if (found == prefetched_.end()) return {};
  // Each copy is handed out once, because whoever gets it may change it.
  found->source.reset();
  return std::move(found->result);
}

Batch StreamTransfer::to_device(const Batch& batch) {
  const c10::Stream consumer = manager_->get_current_stream(device());
  const c10::impl::VirtualGuardImpl back_end(device().type());
  memory_.next_batch();
  bool any_copied = false;
  const Batch moved = batch.map_tensors([&](const torch::Tensor& tensor) {
    if (!is_plain_host_data(tensor)) return tensor;
    torch::Tensor copy = take_prefetched(tensor);
    if (!copy.defined()) copy = start_copy(tensor);
    // This is `record_stream`: the memory belongs to the side stream, which could otherwise reuse it
    // for a later batch while the consumer's kernels still read it.
    back_end.recordDataPtrOnStream(copy.storage().data_ptr(), consumer);
    any_copied = true;
    return copy;
  });
  if (any_copied) {
    copied_.record(stream_);
    copied_.block(consumer);
  }
  return moved.to(device());
}

}  // namespace levin::internal
