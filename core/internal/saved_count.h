#pragma once

#include <levin/core/errors.h>
#include <levin/core/internal/text.h>
#include <levin/core/state.h>

namespace levin::internal {

/// A counter from a checkpoint. The upper bound leaves room to go on counting, and to add counts up.
inline int64_t saved_count(const State& state, int64_t least = 0) {
  const int64_t count = state.as_int();
  if (count < least || count > int64_t{1} << 48)
    throw CheckpointError(str("It holds the impossible count ", count, "."));
  return count;
}

}  // namespace levin::internal
