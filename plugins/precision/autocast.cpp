#include <levin/core/internal/dispatch/recurrent_layers.h>
#include <levin/core/internal/text.h>
#include <levin/plugins/precision/autocast.h>

#include <ATen/autocast_mode.h>

namespace levin {

AutocastGuard::AutocastGuard(c10::DeviceType device_type, std::optional<torch::Dtype> dtype)
    : device_type_(device_type), was_enabled_(current(device_type).has_value()) {
  if (!dtype && !was_enabled_) return;
  if (!at::autocast::is_autocast_available(device_type)) {
    internal::misconfigured("LibTorch has no autocast for ", device_type, " devices. Use precision=32.");
  }
  if (dtype && dtype != torch::kFloat16 && dtype != torch::kBFloat16) {
    internal::misconfigured("AutocastGuard got dtype=", *dtype,
                            ". Give torch::kFloat16, torch::kBFloat16, or std::nullopt to turn it off.");
  }
  internal::RecurrentLayerScope::begin();
  changed_ = true;
  was_caching_ = at::autocast::is_autocast_cache_enabled();
  previous_dtype_ = at::autocast::get_autocast_dtype(device_type);
  at::autocast::set_autocast_enabled(device_type, dtype.has_value());
  at::autocast::set_autocast_dtype(device_type, dtype.value_or(previous_dtype_));
  at::autocast::set_autocast_cache_enabled(false);
}

AutocastGuard::~AutocastGuard() {
  if (!changed_) return;
  // Code under the guard may have turned the cache on, and its casts must not outlive a step.
  if (at::autocast::is_autocast_cache_enabled()) at::autocast::clear_cache();
  at::autocast::set_autocast_cache_enabled(was_caching_);
  at::autocast::set_autocast_dtype(device_type_, previous_dtype_);
  at::autocast::set_autocast_enabled(device_type_, was_enabled_);
  internal::RecurrentLayerScope::end();
}

std::optional<torch::Dtype> AutocastGuard::current(c10::DeviceType device_type) {
  if (!at::autocast::is_autocast_available(device_type) || !at::autocast::is_autocast_enabled(device_type)) {
    return std::nullopt;
  }
  return at::autocast::get_autocast_dtype(device_type);
}

}  // namespace levin
