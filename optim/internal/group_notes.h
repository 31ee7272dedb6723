#pragma once

#include <torch/optim/optimizer.h>

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace levin::internal {

/// The numbers that Python's schedulers write into an optimizer's groups, and expect to find in its
/// saved state. LibTorch's groups have no room for them, so they live beside the optimizer for as
/// long as one of its schedulers does.
struct GroupNotes {
  static constexpr std::array kKeys = {"initial_lr", "max_lr", "min_lr", "max_momentum", "base_momentum"};

  /// Shared by all of the optimizer's schedulers.
  static std::shared_ptr<GroupNotes> attach(const std::shared_ptr<torch::optim::Optimizer>& optimizer);
  /// Null if the optimizer has no scheduler.
  static std::shared_ptr<GroupNotes> find(const torch::optim::Optimizer& optimizer);

  std::map<std::string, double>& of(size_t group) {
    if (groups.size() <= group) groups.resize(group + 1);
    return groups[group];
  }

  // Held, so that no other optimizer can take its address and with it these notes.
  std::shared_ptr<torch::optim::Optimizer> owner;
  std::vector<std::map<std::string, double>> groups;
};

}  // namespace levin::internal
