#include <levin/core/internal/process_rank.h>
#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/training_type/internal/ddp/process_group.h>
#include <levin/plugins/training_type/internal/launch/job_end.h>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

namespace levin::internal {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool are_all_equal(const std::vector<std::string>& texts) {
  return std::ranges::adjacent_find(texts, std::not_equal_to()) == texts.end();
}

}  // namespace

std::shared_ptr<ProcessGroup> ProcessGroup::join(const GroupRequest& request) {
  const RankInfo self = find_rank(request);
  if (self.world_size == 1) return std::make_shared<ProcessGroup>();

  // Never destroyed: its threads run until the process ends.
  static ProcessGroup* process_group = nullptr;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (process_group == nullptr) {
    set_process_rank(self.global_rank);
    Socket socket = meet_rank_zero(request, self);
    auto* group = new ProcessGroup;
    process_group = group;
    group->watchdog_ = std::make_unique<Watchdog>(
        self.global_rank, self.world_size, std::move(socket), request.timeout,
        [group](const std::string& reason) { end_process_soon(reason, group->children_); });
    group->start(request, self);
  } else if (process_group->watchdog_->world_size() != self.world_size) {
    misconfigured("This program's group has ", process_group->watchdog_->world_size(),
                  " ranks and keeps that size, but the options or WORLD_SIZE ask for a world_size of ",
                  self.world_size, ". Ask for the same number each time, or run the program once for each.");
  }
  process_group->watchdog_->set_timeout(request.timeout);
  return {process_group, [](ProcessGroup*) {}};
}

void ProcessGroup::start(const GroupRequest& request, const RankInfo& self) {
  leave_at_exit(*watchdog_, children_, [this] { nccl_.reset(); });
  if (self.starts_ranks) start_children(request, self);
  introduce_ranks(self);
}

void ProcessGroup::start_children(const GroupRequest& request, const RankInfo& self) {
  if (request.processes_per_node > 1 && !request.devices.front().is_cpu()) {
    std::vector<int> ids;
    ids.reserve(request.devices.size());
    for (const c10::Device device : request.devices) ids.push_back(device.index());
    // Set here too, since this process's later Trainers must choose as its ranks' do.
    setenv(kGpuIdsVariable, internal::join(ids, ",").c_str(), /*overwrite=*/1);
  }
  EnvironmentVariables variables = process_variables();
  variables["WORLD_SIZE"] = std::to_string(self.world_size);
  variables["LOCAL_WORLD_SIZE"] = std::to_string(request.processes_per_node);
  for (int local_rank = 1; local_rank < request.processes_per_node; ++local_rank) {
    variables["LOCAL_RANK"] = std::to_string(local_rank);
    variables["RANK"] = std::to_string(self.global_rank + local_rank);
    children_.start(self.global_rank + local_rank, self.job_name.value_or("unnamed"), variables,
                    [this](const std::string& reason) { watchdog_->lose(reason); });
  }
}

void ProcessGroup::introduce_ranks(const RankInfo& self) {
  const std::vector<std::string> seeds = watchdog_->gather(std::to_string(current_seed()));
  if (!are_all_equal(seeds)) {
    rank_zero_warn(
        "The ranks have different seeds, so data that main draws or splits at random may differ between "
        "them. Call seed_everything first in main, with one value on every rank.");
  }

  // Rank zero knows its address once all ranks have called, as they have by now.
  main_address_ = watchdog_->gather(watchdog_->address()).front();
  // A rank that reached rank zero through loopback shares its host.
  address_ = is_loopback(watchdog_->address()) ? main_address_ : watchdog_->address();

  // Where the launcher does not number the nodes, they count in the order of their first ranks.
  const std::string host = self.one_host ? "" : host_name() + " " + address_;
  const std::vector<std::string> nodes =
      watchdog_->gather(self.node_rank ? std::to_string(*self.node_rank) : "on " + host);
  std::map<std::string, int> numbers;
  node_ranks_.clear();
  node_ranks_.reserve(nodes.size());
  for (const std::string& node : nodes) {
    const int next = to_count(node).value_or(static_cast<int>(numbers.size()));
    node_ranks_.push_back(numbers.try_emplace(node, next).first->second);
  }
  const auto earlier_on_node =
      std::count(node_ranks_.begin(), node_ranks_.begin() + self.global_rank, node_rank());
  local_rank_ = self.local_rank.value_or(static_cast<int>(earlier_on_node));
}

Transport& ProcessGroup::host_transport(bool allow_shared_memory) {
  if (allow_shared_memory && !shared_memory_) {
    const bool one_node = std::ranges::count(node_ranks_, node_rank()) == watchdog_->world_size();
    shared_memory_ = one_node ? make_shared_memory_transport(*watchdog_) : nullptr;
  }
  if (allow_shared_memory && *shared_memory_) return **shared_memory_;
  if (!gloo_) gloo_ = connect("gloo", make_gloo_backend);
  return *gloo_;
}

Transport& ProcessGroup::nccl_transport(torch::Device device) {
  if (nccl_) return *nccl_;
  nccl_ = connect("nccl", make_nccl_backend);
  // CUDA and NCCL register their own exit handlers on first use, and NCCL must be shut down before those.
  nccl_->all_reduce(torch::zeros({1}, device), ReduceOp::sum, torch::kFloat);
  nccl_->finish();
  if (watchdog_->world_size() > 1) leave_before_later_handlers();
  return *nccl_;
}

std::unique_ptr<Transport> ProcessGroup::connect(const std::string& name, BackendFactory make_backend) {
  if (!store_) store_ = open_store();
  const auto limit = watchdog_->limit_blocking_call();
  const BackendSetup setup{c10::make_intrusive<c10d::PrefixStore>(name, store_), watchdog_->rank(),
                           watchdog_->world_size(), address_};
  return make_backend_transport(make_backend(setup), *watchdog_);
}

c10::intrusive_ptr<c10d::Store> ProcessGroup::open_store() {
  if (watchdog_->world_size() == 1) return c10::make_intrusive<c10d::HashStore>();
  c10::intrusive_ptr<c10d::Store> server;
  c10d::TCPStoreOptions options;
  options.timeout = kBackendTimeout;
  options.waitWorkers = false;
  if (watchdog_->rank() == 0) {
    // Left to itself the store would listen on every interface.
    Socket listener = Socket::listen({.host = main_address_});
    options.isServer = true;
    options.port = static_cast<uint16_t>(listener.port());
    options.masterListenFd = listener.release();
    server = c10::make_intrusive<c10d::TCPStore>(main_address_, options);
  }
  options.port = static_cast<uint16_t>(std::stoi(watchdog_->gather(std::to_string(options.port)).front()));
  if (server) return server;
  const auto limit = watchdog_->limit_blocking_call();
  return c10::make_intrusive<c10d::TCPStore>(main_address_, options);
}

}  // namespace levin::internal
