#include <levin/core/internal/text.h>
#include <levin/parsing/device_request.h>
#include <levin/parsing/internal/device_selection.h>
#include <levin/parsing/internal/scalars.h>

#include <ATen/detail/CUDAHooksInterface.h>

#include <ostream>
#include <utility>

namespace levin {

DeviceRequest::DeviceRequest(std::initializer_list<int> ids) : value_(std::vector<int>(ids)) {}
DeviceRequest::DeviceRequest(std::vector<int> ids) : value_(std::move(ids)) {}
DeviceRequest::DeviceRequest(std::string text) : value_(std::move(text)) {}

DeviceRequest::DeviceRequest(const char* text) {
  if (text != nullptr) value_ = std::string(text);
}

int DeviceRequest::count_from(const std::string& digits) {
  const auto count = internal::parse_integer(digits);
  if (!count || !std::in_range<int>(*count)) {
    internal::misconfigured(digits, " is not a valid request for gpus or devices. Give ",
                            internal::kDeviceRequestForms, ".");
  }
  return static_cast<int>(*count);
}

std::ostream& operator<<(std::ostream& stream, const DeviceRequest& request) {
  if (const auto* count = std::get_if<int>(&request.value_)) return stream << *count;
  if (const auto* text = std::get_if<std::string>(&request.value_)) return stream << '"' << *text << '"';
  const auto* ids = std::get_if<std::vector<int>>(&request.value_);
  return ids ? stream << '[' << internal::join(*ids) << ']' : stream << "null";
}

std::optional<std::vector<int>> parse_gpu_ids(const DeviceRequest& gpus, int device_count) {
  const internal::DeviceSelection selection = internal::select_gpus(gpus);
  if (!selection.is_set() || selection.is_zero()) return std::nullopt;
  const std::string asked = internal::str("gpus=", gpus);
  if (device_count <= 0) {
    const bool built_with_cuda = at::detail::getCUDAHooks().hasCUDART();
    internal::refuse_missing_gpus(
        asked, built_with_cuda ? "This machine has no CUDA device." : "This build lacks CUDA.");
  }
  return internal::resolve_ids(selection, device_count, asked, "GPU");
}

std::optional<int> determine_root_gpu_device(const std::optional<std::vector<int>>& gpu_ids) {
  if (!gpu_ids || gpu_ids->empty()) return std::nullopt;
  return gpu_ids->front();
}

}  // namespace levin
