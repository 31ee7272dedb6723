#pragma once

#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/control/watchdog.h>
#include <levin/plugins/training_type/internal/ddp/call_check.h>
#include <levin/plugins/training_type/internal/launch/child_ranks.h>
#include <levin/plugins/training_type/internal/launch/rendezvous.h>
#include <levin/plugins/training_type/internal/transport/transports.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace levin::internal {

/// The ranks of a job, and the transports between them. All ranks must make the same calls.
class ProcessGroup {
 public:
  /// The process's group. The first call starts or joins it, and later ones must ask for the same
  /// size. A group of one is made anew each time, and binds the process to nothing.
  static std::shared_ptr<ProcessGroup> join(const GroupRequest& request);

  Watchdog& watchdog() const { return *watchdog_; }
  CallCheck& calls() { return calls_; }
  int local_rank() const { return local_rank_; }
  int node_rank() const { return node_ranks_[static_cast<size_t>(watchdog_->rank())]; }

  // Each transport is set up when it is first asked for.

  /// Shared memory if that is allowed and possible, and otherwise Gloo.
  Transport& host_transport(bool allow_shared_memory);
  Transport& nccl_transport(torch::Device device);

 private:
  void start(const GroupRequest& request, const RankInfo& self);
  void start_children(const GroupRequest& request, const RankInfo& self);
  void introduce_ranks(const RankInfo& self);
  using BackendFactory = c10::intrusive_ptr<c10d::Backend> (*)(const BackendSetup&);
  std::unique_ptr<Transport> connect(const std::string& name, BackendFactory make_backend);
  c10::intrusive_ptr<c10d::Store> open_store();

  std::unique_ptr<Watchdog> watchdog_ = std::make_unique<Watchdog>();
  CallCheck calls_;
  ChildRanks children_;
  int local_rank_ = 0;
  std::vector<int> node_ranks_ = {0};

  c10::intrusive_ptr<c10d::Store> store_;
  /// Rank zero's and this rank's, as other hosts reach them.
  std::string main_address_ = kLoopbackAddress;
  std::string address_ = kLoopbackAddress;
  /// Null once it has proved impossible.
  std::optional<std::unique_ptr<Transport>> shared_memory_;
  std::unique_ptr<Transport> gloo_;
  std::unique_ptr<Transport> nccl_;
};

}  // namespace levin::internal
