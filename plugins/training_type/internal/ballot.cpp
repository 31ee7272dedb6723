#include <levin/plugins/training_type/internal/ballot.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace levin::internal {

static_assert(std::is_trivially_copyable_v<RankStatus>, "Votes travel as their bytes.");

Ballot::Ballot(const RankStatus& vote, const std::vector<uint8_t>& flags, GroupCollectives& ranks)
    : world_size_(ranks.world_size()),
      rows_(torch::empty({world_size_, static_cast<int64_t>(sizeof(RankStatus) + flags.size())},
                         torch::kByte)) {
  const torch::Tensor own = torch::empty({rows_.size(1)}, torch::kByte);
  std::memcpy(own.data_ptr(), &vote, sizeof(RankStatus));
  std::ranges::copy(flags, own.data_ptr<uint8_t>() + sizeof(RankStatus));
  ranks.host_channel().all_gather(own, rows_);
}

RankStatus Ballot::tally() const {
  RankStatus tally = vote_of(0);
  for (int rank = 1; rank < world_size_; ++rank) tally.merge(vote_of(rank));
  return tally;
}

bool Ballot::any_rank_set(size_t flag) const {
  for (int rank = 0; rank < world_size_; ++rank) {
    if (row(rank)[sizeof(RankStatus) + flag] != 0) return true;
  }
  return false;
}

int Ballot::first_rank_with_data() const {
  for (int rank = 0; rank < world_size_; ++rank) {
    if (vote_of(rank).most_batches > 0) return rank;
  }
  return 0;
}

RankStatus Ballot::vote_of(int rank) const {
  RankStatus vote;
  std::memcpy(&vote, row(rank), sizeof(RankStatus));
  return vote;
}

const uint8_t* Ballot::row(int rank) const { return rows_.const_data_ptr<uint8_t>() + rank * rows_.size(1); }

}  // namespace levin::internal
