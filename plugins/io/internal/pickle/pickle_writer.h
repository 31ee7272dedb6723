#pragma once

#include <levin/core/state.h>

#include <string>
#include <vector>

namespace levin::internal {

struct Pickled {
  std::string bytes;
  /// The storage with the key "N" holds the HostBytes of the Nth. Tied tensors appear once.
  std::vector<torch::Tensor> tensors;
};

/// Uses only what Python's `torch.load(weights_only=True)` accepts. Touches no tensor's memory.
Pickled write_pickle(const State& state);

}  // namespace levin::internal
