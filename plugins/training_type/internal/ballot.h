#pragma once

#include <levin/plugins/training_type/internal/group_collectives.h>
#include <levin/plugins/training_type/training_type_plugin.h>

#include <cstdint>
#include <vector>

namespace levin::internal {

/// An exchange of votes, with some flags from each rank. It travels by the host's channel, so that
/// reading it never waits for a device.
class Ballot {
 public:
  /// Starts the exchange. The rest may be called once that channel has finished.
  Ballot(const RankStatus& vote, const std::vector<uint8_t>& flags, GroupCollectives& ranks);

  RankStatus tally() const;
  bool any_rank_set(size_t flag) const;
  /// The lowest rank that has batches ahead, or else 0.
  int first_rank_with_data() const;

 private:
  RankStatus vote_of(int rank) const;
  const uint8_t* row(int rank) const;

  int world_size_;
  torch::Tensor rows_;
};

}  // namespace levin::internal
