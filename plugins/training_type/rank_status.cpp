#include <levin/plugins/training_type/rank_status.h>

#include <algorithm>

namespace levin {

void RankStatus::merge(const RankStatus& other) {
  fewest_batches = std::min(fewest_batches, other.fewest_batches);
  most_batches = std::max(most_batches, other.most_batches);
  signal = std::max(signal, other.signal);
  stop |= other.stop;
  sync_values |= other.sync_values;
  validate |= other.validate;
  weight += other.weight;
}

}  // namespace levin
