#pragma once

#include <levin/core/named_only.h>
#include <levin/core/weights.h>

#include <filesystem>
#include <string>

namespace levin {

struct LoadWeightsOptions {
  NamedOnly _ = {};
  /// Takes only the names that start with this, such as "backbone.", and drops it from them.
  /// It may begin with the keys that the weights are under, as "ema." does.
  std::string prefix = {};
  /// If false, loads what fits, and reports the rest in the result and in a warning.
  bool strict = true;
};

/// Copies weights by name from a .ckpt, .pt, .pth or .safetensors file. The module keeps its devices
/// and types. Every failure is a CheckpointError that leaves the module untouched.
IncompatibleKeys load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                              const LoadWeightsOptions& options = {});

/// The name's ending chooses the layout: .safetensors; .ckpt, for Lightning's `load_from_checkpoint`;
/// or anything else, for Python's `load_state_dict(torch.load(path))`.
void save_weights(const torch::nn::Module& module, const std::filesystem::path& path);

}  // namespace levin
