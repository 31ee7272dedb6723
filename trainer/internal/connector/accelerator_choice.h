#pragma once

#include <levin/accelerators/accelerator.h>
#include <levin/parsing/internal/device_selection.h>
#include <levin/trainer/trainer_options.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace levin::internal {

/// What one option asks for.
struct DeviceAsk {
  DeviceSelection selection;
  /// "option=value", for errors.
  std::string asked;

  bool wants_some() const { return selection.is_set() && !selection.is_zero(); }
};

/// The kind of device, and the requests that remain to be turned into devices.
struct AcceleratorChoice {
  DeviceAsk gpus;
  DeviceAsk devices;
  /// From `tpu_cores` or `ipus`.
  std::optional<DeviceAsk> special = {};
  std::shared_ptr<Accelerator> accelerator = {};
};

/// Refuses options that ask for different kinds of device. `cpu_only` is for `strategy=ddp_cpu`.
AcceleratorChoice choose_accelerator(const TrainerOptions& options, bool cpu_only);

[[noreturn]] void refuse_both(std::string_view first, std::string_view second);

}  // namespace levin::internal
