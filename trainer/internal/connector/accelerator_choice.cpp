#include <levin/accelerators/device_manager.h>
#include <levin/accelerators/pick_gpus.h>
#include <levin/accelerators/registry.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/parsing/internal/scalars.h>
#include <levin/trainer/internal/connector/accelerator_choice.h>
#include <levin/trainer/internal/connector/registered.h>

namespace levin::internal {
namespace {

DeviceAsk device_ask(std::string_view option, const DeviceRequest& request) {
  return {option == "gpus" ? select_gpus(request) : select_devices(option, request),
          str(option, "=", request)};
}

std::shared_ptr<Accelerator> accelerator_named(const std::string& name, std::string_view asked) {
  if ((name == "tpu" || name == "ipu") && !is_registered(accelerator_registry(), name)) {
    misconfigured(asked, " needs an accelerator named ", name, ", and LibTorch has none. Add one to ",
                  "accelerator_registry(), or train on GPUs or the CPU.");
  }
  require_name("accelerator", name, accelerator_choices());
  return create_registered(accelerator_registry(), "accelerator", name == "gpu" ? "cuda" : name);
}

bool names_devices(const DeviceAsk& ask) {
  return ask.selection.kind == DeviceSelection::Kind::ids || ask.selection.kind == DeviceSelection::Kind::all;
}

void drop_gpu_requests(const TrainerOptions& options, AcceleratorChoice& choice) {
  const std::string accelerator = "accelerator=" + options.accelerator;
  const bool named =
      options.accelerator != "auto" && accelerator_named(options.accelerator, accelerator)->is_gpu();
  const bool listed = names_devices(choice.devices);
  if (choice.gpus.wants_some() || named || listed) {
    const std::string asked = choice.gpus.wants_some() ? choice.gpus.asked
                              : named                  ? accelerator
                                                       : choice.devices.asked;
    rank_zero_warn(asked +
                   " asks for GPUs, but strategy=ddp_cpu trains on the CPU. Use strategy=ddp for GPUs.");
  }
  choice.gpus = {};
  if (listed) choice.devices = {};
}

std::string automatic_accelerator(const TrainerOptions& options, const AcceleratorChoice& choice) {
  if (choice.gpus.selection.is_set()) return choice.gpus.wants_some() ? "gpu" : "cpu";
  if (names_devices(choice.devices)) return "gpu";
  if (options.num_processes > 1) return "cpu";
  return accelerator_named("gpu", "")->device_manager().is_available() ? "gpu" : "cpu";
}

}  // namespace

void refuse_both(std::string_view first, std::string_view second) {
  misconfigured(first, " and ", second, " ask for different things. Leave out one of the two.");
}

AcceleratorChoice choose_accelerator(const TrainerOptions& options, bool cpu_only) {
  AcceleratorChoice choice{device_ask("gpus", options.gpus), device_ask("devices", options.devices)};
  auto& [gpus, devices, special, accelerator] = choice;
  if (devices.selection.is_zero() && !gpus.selection.is_zero())
    refuse_value("devices", "0", "1 or more, or accelerator=cpu to train without GPUs");
  if (options.auto_select_gpus && gpus.selection.is_zero()) pick_multiple_gpus(0);
  if (cpu_only) drop_gpu_requests(options, choice);

  std::string name = cpu_only ? "cpu" : options.accelerator;
  std::string asked = cpu_only ? "strategy=ddp_cpu" : "accelerator=" + name;
  for (const auto& [kind, ask] : {std::pair("tpu", device_ask("tpu_cores", options.tpu_cores)),
                                  std::pair("ipu", device_ask("ipus", options.ipus))}) {
    if (!ask.wants_some()) continue;
    if (gpus.wants_some()) refuse_both(ask.asked, gpus.asked);
    if (name != "auto" && name != kind) refuse_both(ask.asked, asked);
    name = kind;
    asked = ask.asked;
    special = ask;
  }
  // TPU cores are numbered from 1.
  if (special && name == "tpu" && !special->selection.ids.empty()) --special->selection.ids.front();

  accelerator = accelerator_named(name == "auto" ? automatic_accelerator(options, choice) : name, asked);
  if (gpus.selection.is_set() && gpus.wants_some() != accelerator->is_gpu() && !special)
    refuse_both(gpus.asked, asked);
  if (gpus.selection.is_zero() && devices.wants_some() && name == "auto")
    refuse_both(gpus.asked, devices.asked);
  return choice;
}

}  // namespace levin::internal
