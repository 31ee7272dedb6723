#pragma once

#include <levin/core/collectives.h>
#include <levin/core/metric.h>
#include <levin/core/metrics.h>
#include <levin/trainer/internal/logging/accumulator.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace levin::internal {

/// Who sees a logged value, and as what.
struct Audience {
  bool logger = true;
  bool prog_bar = false;
  /// Logged both on the step and on the epoch, so its name gets an ending.
  bool forked = false;
  /// The name as logged, and its loader's suffix. The ending goes between the two.
  std::string stem = {};
  std::string suffix = {};

  std::string plain_name() const { return stem + suffix; }
  std::string name(std::string_view ending) const {
    return forked ? stem + std::string(ending) + suffix : plain_name();
  }
};

/// What an epoch has accumulated under each name, and its exact reduction over ranks.
class EpochValues {
 public:
  struct Entry {
    Audience audience;
    Accumulator numbers;
    std::vector<std::shared_ptr<Metric>> metrics = {};
    /// States of the metric from before a resume.
    std::vector<State> restored = {};

    void add(const std::shared_ptr<Metric>& metric);
    std::vector<State> metric_states() const;
  };

  struct Result {
    Audience audience;
    double value;
  };

  /// The reference stays valid for as long as this object.
  Entry& entry(const Audience& audience, ReduceOp op);
  /// Each name over the ranks that logged it. Every rank must call it, and gets the same.
  std::vector<Result> reduce(Collectives& collectives);
  /// Empties every entry, and resets its metrics.
  void clear();
  /// A metric's own `compute` includes the restored states from its `log` until this call.
  void take_back_metric_parts();

  State state_dict();
  void merge(const State& other);
  /// Values by name, for restored metrics that are not logged again and so have no object to compute them.
  void set_fallback(Metrics values) { fallback_ = std::move(values); }

 private:
  std::map<std::string, Entry> entries_;
  Metrics fallback_;
};

}  // namespace levin::internal
