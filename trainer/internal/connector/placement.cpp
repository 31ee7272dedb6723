#include <levin/accelerators/accelerator.h>
#include <levin/accelerators/device_manager.h>
#include <levin/accelerators/internal/visible_devices.h>
#include <levin/accelerators/pick_gpus.h>
#include <levin/core/internal/text.h>
#include <levin/parsing/internal/device_selection.h>
#include <levin/plugins/environments/cluster_environment.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/trainer/internal/connector/accelerator_choice.h>
#include <levin/trainer/internal/connector/placement.h>

namespace levin::internal {
namespace {

using Selected = DeviceSelection::Kind;

class PlacementChooser {
 public:
  PlacementChooser(const TrainerOptions& options, const TrainingTypeTraits& traits,
                   const AcceleratorChoice& choice, std::shared_ptr<ClusterEnvironment> environment)
      : options_(options),
        process_per_device_(!traits.replicates_module),
        gpus_(choice.gpus),
        devices_(choice.devices),
        special_(choice.special),
        placement_{.accelerator = choice.accelerator,
                   .cluster_environment = std::move(environment),
                   .num_nodes = options.num_nodes,
                   .sync_batchnorm = options.sync_batchnorm} {}

  Placement choose() {
    const DeviceManager& manager = placement_.accelerator->device_manager();
    const bool on_cpu =
        manager.device_type() == torch::kCPU && !placement_.accelerator->is_gpu() && !special_;
    follow_launcher(on_cpu);
    placement_.devices.clear();
    for (const int id : on_cpu ? std::vector<int>(cpu_processes(), 0) : device_ids()) {
      placement_.devices.push_back(manager.device(id));
    }
    return std::move(placement_);
  }

 private:
  // With no devices asked for, the run takes the shape of what the launcher has started.
  void follow_launcher(bool on_cpu) {
    const int ranks = launched_ranks(*placement_.cluster_environment);
    if (ranks == 1 || !process_per_device_) return;
    if (gpus_.wants_some() || devices_.wants_some() || special_ || options_.num_processes > 1) return;
    const int local = placement_.cluster_environment->local_world_size().value_or(0);
    // A scheduler may show each rank its own GPU alone.
    if (!on_cpu && device_count() == 1) return;
    if (local < 1 || ranks % local != 0) {
      if (!on_cpu) follow_local_rank();
      return;
    }
    devices_ = {{.kind = Selected::count, .count = local}, str("A launch of ", local, " ranks on this node")};
    if (placement_.num_nodes == 1) placement_.num_nodes = ranks / local;
  }

  // For a launch whose nodes differ in size, or do not tell it.
  void follow_local_rank() {
    const std::optional<int> rank = placement_.cluster_environment->local_rank();
    if (!rank) {
      misconfigured("The launcher set no LOCAL_RANK, so this rank cannot tell which of ", device_count(),
                    " devices is its own. Set it, or choose one with devices.");
    }
    devices_ = {{.kind = Selected::ids, .count = 1, .ids = {*rank}}, str("LOCAL_RANK=", *rank)};
  }

  int device_count() const { return placement_.accelerator->device_manager().device_count(); }

  int cpu_processes() const {
    const DeviceSelection& devices = devices_.selection;
    if (devices.kind == Selected::ids || devices.kind == Selected::all || devices.count > kMostProcesses) {
      misconfigured(devices_.asked, " is not valid on the CPU. Give a count of processes, up to ",
                    kMostProcesses, ".");
    }
    if (devices.count == 0) return options_.num_processes;
    check_num_processes(devices.count, devices_.asked);
    return devices.count;
  }

  void check_num_processes(size_t devices, std::string_view asked) const {
    if (options_.num_processes == 1 || static_cast<size_t>(options_.num_processes) == devices) return;
    refuse_both(str("num_processes=", options_.num_processes), asked);
  }

  std::vector<int> device_ids() const {
    const DeviceAsk one = {{.kind = Selected::count, .count = 1}, "accelerator=" + options_.accelerator};
    const DeviceAsk& ask = special_                ? *special_
                           : gpus_.wants_some()    ? gpus_
                           : devices_.wants_some() ? devices_
                                                   : one;
    const Accelerator& accelerator = *placement_.accelerator;
    const int present = device_count();
    if (present <= 0) {
      const std::string reason = accelerator.device_manager().unavailable_reason();
      if (accelerator.is_gpu()) refuse_missing_gpus(ask.asked, reason);
      misconfigured(ask.asked, ": no ", accelerator.name(), " device is available. ", reason);
    }
    if (const int ranks = ranks_with_a_device_each(ask.selection))
      return std::vector<int>(static_cast<size_t>(ranks), 0);
    const auto resolve = [&](const DeviceAsk& any) {
      return resolve_ids(any.selection, present, any.asked, accelerator.is_gpu() ? "GPU" : "device");
    };
    if (devices_.wants_some() && &ask != &devices_ && resolve(ask) != resolve(devices_)) {
      refuse_both(ask.asked, devices_.asked);
    }
    const bool picks =
        options_.auto_select_gpus && accelerator.is_gpu() && ask.selection.kind != Selected::ids;
    std::vector<int> ids =
        picks ? picked_ids(ask.selection.kind == Selected::count ? ask.selection.count : present)
              : resolve(ask);
    check_num_processes(ids.size(), ask.asked);
    return ids;
  }

  // `srun --gpus-per-task=1` shows each rank its own GPU alone, as device 0. Options that describe the
  // whole launch then get an entry for each rank of the node, as on the CPU. Returns 0 otherwise.
  int ranks_with_a_device_each(const DeviceSelection& asked) const {
    const ClusterEnvironment& environment = *placement_.cluster_environment;
    if (launched_ranks(environment) == 1 || !process_per_device_ || device_count() != 1) return 0;
    const bool hides_devices = visible_devices_value(placement_.accelerator->device_manager()) ||
                               text_variable(process_variables(), {"SLURM_GPUS_PER_TASK"});
    const int local = environment.local_world_size().value_or(1);
    if (!hides_devices || local == 1) return 0;
    const bool counts_the_node = asked.kind == Selected::count && asked.count == local;
    const bool means_its_own = asked.kind == Selected::all ||
                               (asked.kind == Selected::count && asked.count == 1) ||
                               asked.ids == std::vector{0};
    return counts_the_node || (means_its_own && placement_.num_nodes > 1) ? local : 0;
  }

  // All ranks of a node must end up with one choice, though free memory changes as they start.
  std::vector<int> picked_ids(int count) const {
    if (auto handed = launched_gpu_ids(process_variables()); handed && std::ssize(*handed) == count) {
      return *std::move(handed);
    }
    const ClusterEnvironment& environment = *placement_.cluster_environment;
    const bool shares_node =
        launched_ranks(environment) > 1 && process_per_device_ && environment.local_world_size() != 1;
    if (shares_node && count == device_count()) return resolve_ids({.kind = Selected::all}, count, "", "");
    if (shares_node && count < device_count()) {
      misconfigured("auto_select_gpus=true cannot choose once for ranks that the launcher (",
                    environment.name(),
                    ") has already started. List the GPUs, or let Levin start the ranks.");
    }
    return pick_multiple_gpus(count, placement_.accelerator->device_manager());
  }

  static constexpr int kMostProcesses = 1 << 15;

  const TrainerOptions& options_;
  bool process_per_device_;
  DeviceAsk gpus_;
  DeviceAsk devices_;
  std::optional<DeviceAsk> special_;
  Placement placement_;
};

}  // namespace

int launched_ranks(const ClusterEnvironment& environment) {
  return environment.creates_processes_externally() ? environment.world_size().value_or(1) : 1;
}

Placement choose_placement(const TrainerOptions& options, bool cpu_only, const TrainingTypeTraits& traits,
                           std::shared_ptr<ClusterEnvironment> environment) {
  return PlacementChooser(options, traits, choose_accelerator(options, cpu_only), std::move(environment))
      .choose();
}

}  // namespace levin::internal
