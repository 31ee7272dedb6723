#pragma once

#include <levin/core/state.h>
#include <levin/plugins/io/internal/byte_cursor.h>

#include <map>
#include <string>

namespace levin::internal {

struct PickledStorage {
  c10::Storage storage;
  c10::ScalarType type;
};

/// A State whose tensors must not be read until the caller has filled their storages.
struct Unpickled {
  State state;
  std::map<std::string, PickledStorage, std::less<>> storages;
};

/// Reads one pickle of `torch.save`. It calls nothing that the pickle names: tensors, containers and
/// NumPy's numbers are recognised, and every other object becomes an opaque State.
Unpickled read_pickle(ByteCursor& input, const FileLimits& limits = {});

}  // namespace levin::internal
