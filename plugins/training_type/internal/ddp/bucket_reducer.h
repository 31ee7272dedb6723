#pragma once

#include <torch/types.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace levin::internal {

/// c10d's Reducer, which gathers gradients into flat buckets as backward produces them. A ring's sum
/// rounds by an element's place in its bucket, so the buckets' contents follow from the parameters alone
/// and a resumed run adds up as an unbroken one does. Only the order of sending them can change.
class BucketReducer {
 public:
  /// Gets each full bucket, in the same order on every rank, and reduces it in place, now or later.
  using Send = std::function<void(const torch::Tensor& bucket)>;

  /// There must be a parameter, and all must require gradients.
  BucketReducer(std::vector<torch::Tensor> parameters, std::vector<std::string> names, int64_t bucket_bytes,
                Send send);
  ~BucketReducer();

  /// Has the next backward pass send buckets as they fill.
  void follow_backward();
  /// Sends all that is unsent, with zeros for missing gradients. Every parameter's gradient is then
  /// a part of its bucket.
  void flush();

  /// The buckets' positions, in the order in which the last pass filled them.
  std::vector<int64_t> filling_order() const;
  /// Sends them in this order from now on. No exchange may be under way. Gradients keep their values.
  void reorder(std::span<const int64_t> order);

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace levin::internal
