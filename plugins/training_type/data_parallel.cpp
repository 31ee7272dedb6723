#include <levin/core/internal/access.h>
#include <levin/core/internal/scoped_value.h>
#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/data_parallel.h>
#include <levin/plugins/training_type/internal/dp/replica_log.h>
#include <levin/plugins/training_type/internal/dp/replica_set.h>

#include <algorithm>
#include <deque>
#include <numeric>

namespace levin {

using internal::Access;
using internal::BatchChunk;
using internal::ReplicaLog;

namespace {

/// Names one step of one rank by its place in the run, so that a resumed run draws the same numbers.
uint64_t seed_of_step(const Context& context, StepKind kind, int64_t batch_idx) {
  const auto part = [](auto number) { return static_cast<uint64_t>(number); };
  const int64_t loader = kind == StepKind::training ? 0 : context.dataloader_idx();
  return internal::mix_seed({internal::current_seed(), part(context.global_rank()),
                             part(context.current_epoch()), part(context.global_step()), part(kind),
                             part(loader), part(batch_idx)});
}

/// A weight for each chunk, 0 where it has no loss: the declared ones if there are any, else rows.
std::vector<double> weigh_losses(const std::vector<BatchChunk>& losses, std::span<const ReplicaLog> logs,
                                 bool declared) {
  std::vector<double> weights(losses.size());
  for (size_t i = 0; i < losses.size(); ++i) {
    if (!losses[i].batch.is_tensor()) continue;
    weights[i] = declared ? logs[i].loss_weight().value_or(1) : static_cast<double>(losses[i].rows);
  }
  return weights;
}

Batch join_losses(const std::vector<BatchChunk>& losses, const std::vector<double>& weights,
                  torch::Device root) {
  std::vector<torch::Tensor> values;
  values.reserve(losses.size());
  for (const BatchChunk& loss : losses) {
    values.push_back(loss.batch.is_tensor() ? loss.batch.tensor() : torch::Tensor());
    // The loop has the words for a loss that is no scalar.
    if (values.back().defined() && values.back().numel() != 1) return loss.batch;
  }
  if (std::ranges::any_of(weights, [](double weight) { return weight > 0; })) {
    return internal::weighted_mean(values, weights, root);
  }
  const auto any = std::ranges::find_if(values, [](const torch::Tensor& value) { return value.defined(); });
  return any == values.end() ? Batch() : Batch(internal::scalar_for(*any, root));
}

}  // namespace

struct DataParallelPlugin::Parts {
  Parts(Module& root, const std::vector<torch::Device>& devices)
      : logs(devices.size()), replicas(root, [&root] { return root.replicate(); }, devices) {
    const Context& trainer = root.context();
    contexts.reserve(devices.size());
    for (size_t i = 0; i < devices.size(); ++i) {
      contexts.push_back(Access::make_context(Access::run(trainer), logs[i], devices[i], &turn));
      // A replica keeps its context between steps, since a backward pass may run its code again.
      if (i > 0)
        lent.emplace_back(Access::context_of(static_cast<Module&>(replicas.module(i))), contexts[i].get());
    }
  }

  std::vector<ReplicaLog> logs;
  internal::ReplicaSet replicas;
  std::mutex turn;
  std::vector<std::unique_ptr<Context>> contexts;
  std::deque<internal::ScopedValue<Context*>> lent;
};

DataParallelPlugin::DataParallelPlugin() = default;
DataParallelPlugin::~DataParallelPlugin() = default;

void DataParallelPlugin::setup(Module& module, Stage stage) {
  if (stage == Stage::fit && !module.automatic_optimization) {
    internal::misconfigured(module.name(),
                            " has automatic_optimization=false, which dp and ddp2 cannot run: each device ",
                            "would step the optimizers by itself. Use strategy=\"ddp\".");
  }
  parts_ = std::make_unique<Parts>(module, placement().devices);
}

void DataParallelPlugin::teardown() { parts_.reset(); }

Batch DataParallelPlugin::run_step(Module& module, StepKind kind, const Batch& batch, int64_t batch_idx) {
  if (!parts_) internal::misconfigured("dp was asked to run a step before its setup.");
  const Context& context = module.context();
  for (ReplicaLog& log : parts_->logs) log.clear();
  const std::vector<BatchChunk> outputs = parts_->replicas.run(
      batch, seed_of_step(context, kind, batch_idx),
      [&](size_t index, torch::nn::Module& copy, const Batch& chunk) {
        auto& replica = static_cast<Module&>(copy);
        const internal::ScopedValue own_context(Access::context_of(replica), parts_->contexts[index].get());
        return TrainingTypePlugin::run_step(replica, kind, chunk, batch_idx);
      });

  internal::LogSink& sink = Access::sink(context);
  if (kind != StepKind::training) {
    ReplicaLog::merge(parts_->logs, outputs, {}, sink, context.device());
    return internal::gather_batch(outputs);
  }
  const bool declared =
      std::ranges::any_of(parts_->logs, [](const ReplicaLog& log) { return log.loss_weight().has_value(); });
  const std::vector<double> weights = weigh_losses(outputs, parts_->logs, declared);
  if (declared) sink.set_loss_weight(std::accumulate(weights.begin(), weights.end(), 0.0));
  ReplicaLog::merge(parts_->logs, outputs, weights, sink, context.device());
  return join_losses(outputs, weights, context.device());
}

}  // namespace levin
