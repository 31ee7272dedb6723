#pragma once

#include <levin/core/internal/dispatch/generators.h>

#include <vector>

namespace levin::internal {

/// The autocast modes and the random numbers that a function ran with.
class ReplayedModes {
 public:
  /// Calls `body`, whose inputs are `tensors`.
  void record(const std::vector<torch::Tensor>& tensors, c10::function_ref<void()> body);
  /// Calls `body` under what was recorded, and puts the present modes back.
  void replay(c10::function_ref<void()> body) const;

 private:
  struct Autocast {
    c10::DeviceType device_type;
    bool enabled;
    torch::Dtype dtype;
  };

  static std::vector<Autocast> present_autocasts();
  static void apply(const std::vector<Autocast>& modes);

  std::vector<Autocast> autocasts_;
  RecordedDraws draws_;
};

}  // namespace levin::internal
