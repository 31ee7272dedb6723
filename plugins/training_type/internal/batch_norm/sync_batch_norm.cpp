#include <levin/core/internal/dispatch/interception.h>
#include <levin/core/messages.h>
#include <levin/plugins/training_type/internal/batch_norm/sync_batch_norm.h>
#include <levin/plugins/training_type/internal/batch_norm/synced_normalization.h>

#include <torch/nn/modules/batchnorm.h>

#include <mutex>
#include <utility>

namespace levin::internal {
namespace {

// Not thread-local, since the key reaches autograd's threads and a pointer would not.
std::mutex live_syncs_mutex;
std::vector<SyncBatchNorm*> live_syncs;

int64_t version_of(const torch::Tensor& tensor) { return tensor.defined() ? tensor._version() : 0; }

}  // namespace

struct SyncBatchNorm::Kernels {
  using Optional = std::optional<torch::Tensor>;

  static SyncBatchNorm* owner_of(const torch::Tensor& input, const torch::Tensor& weight,
                                 const torch::Tensor& running_mean) {
    const std::scoped_lock lock(live_syncs_mutex);
    for (SyncBatchNorm* sync : live_syncs) {
      if (sync->recognise(input, weight, running_mean)) return sync;
    }
    if (!live_syncs.empty()) {
      live_syncs.back()->warn_once(
          "a call of batch_norm comes from no BatchNorm layer that the module has registered");
    }
    return nullptr;
  }

  static torch::Tensor batch_norm(const torch::Tensor& input, const Optional& weight, const Optional& bias,
                                  const Optional& running_mean, const Optional& running_var, bool training,
                                  double momentum, double eps, bool cudnn_enabled) {
    const c10::impl::ExcludeDispatchKeyGuard below(kSyncBatchNormKey);
    const auto tensor = [](const Optional& optional) { return optional.value_or(torch::Tensor()); };
    if (const SyncBatchNorm* sync =
            training ? owner_of(input, tensor(weight), tensor(running_mean)) : nullptr) {
      return synced_batch_norm(input, tensor(weight), tensor(bias), tensor(running_mean), tensor(running_var),
                               momentum, eps, sync->ranks_);
    }
    return torch::batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps,
                             cudnn_enabled);
  }

  /// InstanceNorm works by way of `batch_norm`, in a call that must not be caught.
  static torch::Tensor instance_norm(const torch::Tensor& input, const Optional& weight, const Optional& bias,
                                     const Optional& running_mean, const Optional& running_var,
                                     bool use_input_stats, double momentum, double eps, bool cudnn_enabled) {
    const c10::impl::ExcludeDispatchKeyGuard below(kSyncBatchNormKey);
    return torch::instance_norm(input, weight, bias, running_mean, running_var, use_input_stats, momentum,
                                eps, cudnn_enabled);
  }

  Kernels() {
    aten.impl("batch_norm", TORCH_FN(batch_norm));
    aten.impl("instance_norm", TORCH_FN(instance_norm));
  }

  torch::Library aten = intercept_at(kSyncBatchNormKey);
};

SyncBatchNorm::SyncBatchNorm(const torch::nn::Module& module, Collectives& ranks) : ranks_(ranks) {
  // Never destroyed: the dispatcher may go first.
  [[maybe_unused]] static const Kernels* const kernels = new Kernels;
  collect_layers(module, nullptr);
  const std::scoped_lock lock(live_syncs_mutex);
  live_syncs.push_back(this);
}

SyncBatchNorm::~SyncBatchNorm() {
  const std::scoped_lock lock(live_syncs_mutex);
  std::erase(live_syncs, this);
}

void SyncBatchNorm::report_missing_layers() {
  if (layers_.empty()) warn_once("the module has no BatchNorm1d, BatchNorm2d or BatchNorm3d");
}

void SyncBatchNorm::collect_layers(const torch::nn::Module& module,
                                   const std::shared_ptr<const torch::nn::Module>& owner) {
  const auto add = [&](const auto* layer) {
    if (layer == nullptr) return;
    layers_.push_back({owner, layer->weight, layer->running_mean, layer->num_batches_tracked,
                       layer->options.num_features(), version_of(layer->num_batches_tracked)});
  };
  add(module.as<torch::nn::BatchNorm1d>());
  add(module.as<torch::nn::BatchNorm2d>());
  add(module.as<torch::nn::BatchNorm3d>());
  for (const auto& child : module.children()) collect_layers(*child, child);
}

bool SyncBatchNorm::recognise(const torch::Tensor& input, const torch::Tensor& weight,
                              const torch::Tensor& running_mean) {
  bool found = false;
  for (Layer& layer : layers_) {
    // A layer with neither weights nor running statistics is known by its width alone.
    if (!layer.weight.is_same(weight) || !layer.running_mean.is_same(running_mean) || input.dim() < 2 ||
        input.size(1) != layer.transports) {
      continue;
    }
    layer.version = version_of(layer.batches_tracked);
    found = true;
  }
  return found;
}

void SyncBatchNorm::report_unsynchronised_layers() {
  for (const Layer& layer : layers_) {
    if (layer.version != version_of(layer.batches_tracked))
      warn_once("a BatchNorm layer ran on another thread than its step");
  }
}

void SyncBatchNorm::warn_once(const std::string& what) {
  if (!std::exchange(warned_, true))
    rank_zero_warn("sync_batchnorm is set, but " + what + ". Statistics there stay local to each rank.");
}

SyncBatchNorm::Scope::Scope(SyncBatchNorm& sync) : key_(kSyncBatchNormKey) {
  for (Layer& layer : sync.layers_) layer.version = version_of(layer.batches_tracked);
}

}  // namespace levin::internal
