#pragma once

#include <levin/core/internal/log_sink.h>
#include <levin/plugins/training_type/internal/dp/scatter_gather.h>

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace levin::internal {

/// Holds what one device's step declares, until all devices have finished.
class ReplicaLog : public LogSink {
 public:
  void log(std::string_view name, const torch::Tensor& value, const LogOptions& options) override;
  void log(std::string_view name, double value, const LogOptions& options) override;
  void log(std::string_view name, const std::shared_ptr<Metric>& metric, const LogOptions& options) override;
  void set_loss_weight(double weight) override { loss_weight_ = weight; }

  std::optional<double> loss_weight() const { return loss_weight_; }
  void clear();

  /// Logs to `sink` what one device would have logged for the whole batch. A mean is weighted by
  /// `batch_size` or else by rows. With `loss_weights`, the chunks hold losses, and a value that is
  /// its chunk's loss is weighted as that is.
  static void merge(std::span<const ReplicaLog> logs, const std::vector<BatchChunk>& chunks,
                    const std::vector<double>& loss_weights, LogSink& sink, torch::Device root);

 private:
  struct Entry {
    std::string name;
    std::variant<double, torch::Tensor, std::shared_ptr<Metric>> value;
    LogOptions options;
    /// The tensor as it was passed. `value` is a copy, since the step may go on to change it.
    torch::Tensor original = {};
  };
  class Group;

  std::vector<Entry> entries_;
  std::optional<double> loss_weight_;
};

}  // namespace levin::internal
