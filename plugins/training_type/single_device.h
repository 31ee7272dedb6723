#pragma once

#include <levin/plugins/training_type/training_type_plugin.h>

namespace levin {

/// One process on one device.
class SingleDevicePlugin : public TrainingTypePlugin {
 public:
  std::string name() const override { return "single_device"; }
  TrainingTypeTraits traits() const override { return {.spans_processes = false}; }
};

}  // namespace levin
