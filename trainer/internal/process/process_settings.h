#pragma once

#include <c10/core/Device.h>

#include <memory>

namespace levin {

struct Plan;
struct TrainerOptions;

namespace internal {

/// Applies the options that belong to the whole process for as long as it lives, and then puts back
/// what it found: `benchmark`, `deterministic`, `detect_anomaly`, `num_threads`, `host_cache_mb`,
/// `matmul_precision` and `onednn_matmul`. On a GPU it also begins the scopes for loading and for
/// recurrent layers.
/// Scopes may nest or overlap; each must end on the thread that began it.
class ProcessSettings {
 public:
  /// `processes_on_node` ranks share this host's cores.
  ProcessSettings(const TrainerOptions& options, c10::Device root, int processes_on_node);
  ProcessSettings(const ProcessSettings&) = delete;
  ProcessSettings& operator=(const ProcessSettings&) = delete;
  ~ProcessSettings();

 private:
  struct Scopes;
  std::unique_ptr<Scopes> scopes_;
};

/// How many ranks of a connected plan divide the cores that this process sees.
int ranks_sharing_cores(const Plan& plan);

}  // namespace internal
}  // namespace levin
