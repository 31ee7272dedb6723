#include <levin/core/internal/device_copies.h>
#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/data/internal/draws.h>
#include <levin/plugins/training_type/internal/dp/replica_set.h>
#include <levin/plugins/training_type/internal/dp/replicate.h>

#include <ATen/ThreadLocalState.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <future>

namespace levin::internal {
namespace {

Batch chunk_on(const BatchChunk& chunk, torch::Device device) {
  return chunk.batch
      .map_tensors([&](const torch::Tensor& tensor) { return copy_without_waiting(tensor, device); })
      .to(device);
}

}  // namespace

ReplicaSet::ReplicaSet(torch::nn::Module& root, const Factory& replicate, std::vector<torch::Device> devices)
    : root_(root), devices_(std::move(devices)) {
  const GeneratorFork host_draws(at::globalContext().defaultGenerator(torch::kCPU));
  const GeneratorFork root_draws(at::globalContext().defaultGenerator(devices_.at(0)));
  for (size_t index = 1; index < devices_.size(); ++index) {
    const c10::DeviceGuard guard(devices_[index]);
    std::shared_ptr<torch::nn::Module> replica = replicate();
    if (!replica) misconfigured("The replica of ", root.name(), " is null. Return a new module.");
    if (std::ranges::find(replicas_, replica) != replicas_.end()) {
      misconfigured("Two replicas of ", root.name(), " are one object. Return a new module each time.");
    }
    check_replica(root, *replica);
    replica->to(devices_[index]);
    replicas_.push_back(std::move(replica));
    threads_.push_back(std::make_unique<c10::ThreadPool>(1));
  }
}

std::vector<BatchChunk> ReplicaSet::run(const Batch& batch, uint64_t seed, const Work& work) {
  batch_memory_.next_batch();
  batch.for_each_tensor([&](const torch::Tensor& tensor) { batch_memory_.add(tensor); });
  std::vector<BatchChunk> chunks = scatter_batch(batch, devices_.size());
  update_replicas(root_, replicas_, std::span(devices_).subspan(1, chunks.size() - 1));

  const at::ThreadLocalState callers_modes;
  std::vector<std::future<Batch>> outputs;
  outputs.reserve(chunks.size());
  // The jobs refer to this frame, so none may outlive it.
  const auto wait_for_all = c10::make_scope_exit([&] {
    for (const std::future<Batch>& output : outputs) {
      if (output.valid()) output.wait();
    }
  });
  for (size_t index = 1; index < chunks.size(); ++index) {
    const torch::Device device = devices_[index];
    // The weights were copied on the caller's stream of that device.
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    const auto job = std::make_shared<std::packaged_task<Batch()>>([&, index, device, stream] {
      const at::ThreadLocalStateGuard modes(callers_modes);
      // No autocast scope ends on this thread, so nothing would clear its cache of cast weights.
      at::autocast::set_autocast_cache_enabled(false);
      // The device stays current between jobs: going back to device 0 could open a context there.
      c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
      const c10::StreamGuard on_stream(stream);
      const at::Generator generator = at::globalContext().defaultGenerator(device);
      std::optional<GeneratorFork> evaluation;
      if (device != devices_.front() && !c10::GradMode::is_enabled()) evaluation.emplace(generator);
      // Seeding each step gives each device other draws, and leaves no state for a checkpoint to save.
      if (device != devices_.front()) seed_generator(generator, mix_seed({seed, index}));
      const DrawScope host_draws(mix_seed({seed, index, 1}));
      return work(index, module(index), chunk_on(chunks[index], device));
    });
    outputs.push_back(job->get_future());
    threads_[index - 1]->run([job] { (*job)(); });
  }

  const c10::DeviceGuard on_root(devices_.front());
  chunks.front().batch = work(0, root_, chunk_on(chunks.front(), devices_.front()));
  for (size_t index = 1; index < chunks.size(); ++index) chunks[index].batch = outputs[index - 1].get();
  return chunks;
}

Batch ReplicaSet::forward(const Batch& batch, const Work& work) {
  return gather_batch(run(batch, mix_seed({current_seed(), forward_calls_++}), work));
}

}  // namespace levin::internal
