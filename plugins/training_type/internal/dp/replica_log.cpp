#include <levin/plugins/training_type/internal/dp/replica_log.h>

#include <algorithm>
#include <numeric>

namespace levin::internal {

/// The calls of several chunks that stand for one call on the whole batch.
class ReplicaLog::Group {
 public:
  /// A chunk's second call with a name belongs to a second group.
  bool takes(const Entry& entry, size_t chunk) const {
    return chunk != last_chunk_ && entry.name == entries_.front()->name &&
           is_metric(entry) == is_metric(*entries_.front());
  }

  void add(const Entry& entry, size_t chunk, int64_t rows, std::optional<double> loss_weight) {
    const int64_t size = entry.options.batch_size.value_or(rows);
    entries_.push_back(&entry);
    weights_.push_back(loss_weight.value_or(static_cast<double>(size)));
    batch_size_ += size;
    last_chunk_ = chunk;
  }

  void send(LogSink& sink, torch::Device root) const {
    const Entry& first = *entries_.front();
    if (is_metric(first)) {
      std::vector<std::shared_ptr<Metric>> parts;
      parts.reserve(entries_.size());
      for (const Entry* entry : entries_) parts.push_back(std::get<std::shared_ptr<Metric>>(entry->value));
      sink.log_parts(first.name, parts, first.options);
      return;
    }
    LogOptions options = first.options;
    options.batch_size = batch_size_;
    const torch::Tensor value = reduce(options.reduce_fx, root);
    const auto is_number = [](const Entry* entry) { return std::holds_alternative<double>(entry->value); };
    if (std::ranges::all_of(entries_, is_number)) {
      sink.log(first.name, value.item<double>(), options);
    } else {
      sink.log(first.name, value, options);
    }
  }

 private:
  static bool is_metric(const Entry& entry) {
    return std::holds_alternative<std::shared_ptr<Metric>>(entry.value);
  }

  torch::Tensor reduce(ReduceOp op, torch::Device root) const {
    std::vector<torch::Tensor> values;
    values.reserve(entries_.size());
    for (const Entry* entry : entries_) {
      const double* number = std::get_if<double>(&entry->value);
      // In float64, a sum of counts stays exact and one of 16-bit values does not overflow.
      values.push_back(number != nullptr
                           ? torch::scalar_tensor(*number, torch::kDouble)
                           : scalar_for(std::get<torch::Tensor>(entry->value), root).to(torch::kDouble));
    }
    if (op == ReduceOp::mean) {
      const bool weighted = std::accumulate(weights_.begin(), weights_.end(), 0.0) > 0;
      return weighted_mean(values, weighted ? weights_ : std::vector<double>(values.size(), 1), root);
    }
    return std::accumulate(values.begin() + 1, values.end(), values.front(),
                           [op](const torch::Tensor& a, const torch::Tensor& b) {
                             if (op == ReduceOp::sum) return a + b;
                             return op == ReduceOp::min ? torch::minimum(a, b) : torch::maximum(a, b);
                           });
  }

  std::vector<const Entry*> entries_;
  std::vector<double> weights_;
  int64_t batch_size_ = 0;
  size_t last_chunk_ = 0;
};

void ReplicaLog::log(std::string_view name, const torch::Tensor& value, const LogOptions& options) {
  const torch::Tensor detached = value.detach();
  entries_.push_back({std::string(name), detached.clone(), options, detached});
}

void ReplicaLog::log(std::string_view name, double value, const LogOptions& options) {
  entries_.push_back({std::string(name), value, options});
}

void ReplicaLog::log(std::string_view name, const std::shared_ptr<Metric>& metric,
                     const LogOptions& options) {
  entries_.push_back({std::string(name), metric, options});
}

void ReplicaLog::clear() {
  entries_.clear();
  loss_weight_.reset();
}

void ReplicaLog::merge(std::span<const ReplicaLog> logs, const std::vector<BatchChunk>& chunks,
                       const std::vector<double>& loss_weights, LogSink& sink, torch::Device root) {
  std::vector<Group> groups;
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    const Batch& output = chunks[chunk].batch;
    for (const Entry& entry : logs[chunk].entries_) {
      const bool is_loss = !loss_weights.empty() && !entry.options.batch_size && output.is_tensor() &&
                           entry.original.defined() && entry.original.is_alias_of(output.tensor());
      const auto found =
          std::ranges::find_if(groups, [&](const Group& group) { return group.takes(entry, chunk); });
      Group& group = found != groups.end() ? *found : groups.emplace_back();
      group.add(entry, chunk, chunks[chunk].rows,
                is_loss ? std::optional(loss_weights[chunk]) : std::nullopt);
    }
  }
  for (const Group& group : groups) group.send(sink, root);
}

}  // namespace levin::internal
