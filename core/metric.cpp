#include <levin/core/metric.h>

namespace levin {

torch::Tensor Metric::compute() const {
  std::vector<State> parts = earlier_parts_;
  parts.push_back(state_dict());
  return compute_from(parts);
}

torch::Tensor Metric::compute_latest_with(const std::vector<const Metric*>& replicas) const {
  torch::Tensor sum = compute_latest();
  for (const Metric* replica : replicas) sum = sum + replica->compute_latest().to(sum.device());
  return sum / static_cast<double>(replicas.size() + 1);
}

}  // namespace levin
