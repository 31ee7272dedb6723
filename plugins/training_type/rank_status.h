#pragma once

#include <levin/core/named_only.h>

#include <cstdint>

namespace levin {

/// What a rank tells the others along with its gradients. Every decision of the training loop rests on
/// all ranks' statuses, merged, so all take the same path. It may travel as its bytes.
struct RankStatus {
  NamedOnly _ = {};
  /// Training batches that are ready after this one. A rank sets both to its own count.
  int64_t fewest_batches = 0;
  int64_t most_batches = 0;
  /// The number of a signal that it has received, or 0.
  int signal = 0;
  /// It wants to stop.
  bool stop = false;
  /// It has step values to reduce at the next log flush.
  bool sync_values = false;
  /// Its clock calls for a validation.
  bool validate = false;
  /// The summed loss weights behind its gradients; 0 if it has none.
  double weight = 0;

  /// Flags are joined by "or", weights are summed, and the highest signal wins. Every rank must merge in
  /// the same order, to get the same sum.
  void merge(const RankStatus& other);
};

}  // namespace levin
