#pragma once

#include <torch/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace levin::internal {

/// c10d's Reducer, which gathers gradients into flat buckets as backward produces them. The buckets
/// follow from the parameters alone and never change, so a resumed run adds up as an unbroken one does.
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

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace levin::internal
