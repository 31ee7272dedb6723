#include <levin/core/internal/dispatch/recurrent_layers.h>
#include <levin/core/internal/replayed_modes.h>

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

namespace levin::internal {

std::vector<ReplayedModes::Autocast> ReplayedModes::present_autocasts() {
  std::vector<Autocast> modes;
  modes.reserve(at::autocast::_AUTOCAST_SUPPORTED_DEVICES.size());
  for (const c10::DeviceType type : at::autocast::_AUTOCAST_SUPPORTED_DEVICES)
    modes.push_back({type, at::autocast::is_autocast_enabled(type), at::autocast::get_autocast_dtype(type)});
  return modes;
}

void ReplayedModes::apply(const std::vector<Autocast>& modes) {
  for (const Autocast& mode : modes) {
    at::autocast::set_autocast_enabled(mode.device_type, mode.enabled);
    at::autocast::set_autocast_dtype(mode.device_type, mode.dtype);
  }
}

void ReplayedModes::record(const std::vector<torch::Tensor>& tensors, c10::function_ref<void()> body) {
  std::vector<torch::Device> devices = {torch::kCPU};
  for (const torch::Tensor& tensor : tensors) {
    if (tensor.defined() && std::ranges::count(devices, tensor.device()) == 0)
      devices.push_back(tensor.device());
  }
  autocasts_ = present_autocasts();
  const RecurrentLayerScope recurrent_layers;
  draws_.record(devices, body);
}

void ReplayedModes::replay(c10::function_ref<void()> body) const {
  const auto put_back = c10::make_scope_exit([present = present_autocasts()] { apply(present); });
  apply(autocasts_);
  const RecurrentLayerScope recurrent_layers;
  draws_.replay(body);
}

}  // namespace levin::internal
