#include <levin/accelerators/pick_gpus.h>
#include <levin/accelerators/registry.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>

#include <algorithm>
#include <numeric>

namespace levin {
namespace {

std::vector<int> by_free_memory(DeviceManager& manager, int device_count) {
  std::vector<int> indices(device_count);
  std::iota(indices.begin(), indices.end(), 0);
  std::vector<int64_t> free_bytes;
  free_bytes.reserve(indices.size());
  for (const int index : indices)
    free_bytes.push_back(manager.free_memory(manager.device(index)).value_or(-1));
  std::ranges::sort(indices, {}, [&](int index) { return std::pair(-free_bytes[index], index); });
  return indices;
}

}  // namespace

std::vector<int> pick_multiple_gpus(int count, DeviceManager& manager) {
  using internal::join;
  using internal::misconfigured;

  // Programs match on the wording of the first and the last of these errors.
  if (count == 0) {
    misconfigured(
        "auto_select_gpus=True, gpus=0 is not a valid configuration. Please select a valid number of GPU "
        "resources when using auto_select_gpus.");
  }
  if (count < -1) misconfigured("gpus=", count, " is not a number of GPUs. Give a count, or -1 for all.");
  const int present = manager.device_count();
  if (count == -1 && present == 0) {
    misconfigured("GPUs were requested and none are available. ", manager.unavailable_reason());
  }
  if (count > present)
    misconfigured("You requested ", count, " GPUs but your machine only has ", present, " GPUs");

  const auto wanted = static_cast<size_t>(count == -1 ? present : count);
  std::vector<int> picked;
  std::vector<int> busy;
  for (const int index : by_free_memory(manager, present)) {
    // Trying a GPU takes a context on it, so none is tried beyond those that are needed.
    if (picked.size() == wanted) break;
    (manager.is_usable(manager.device(index)) ? picked : busy).push_back(index);
  }
  std::ranges::sort(picked);
  std::ranges::sort(busy);
  if (picked.size() < wanted) {
    misconfigured("auto_select_gpus found only ", picked.size(), " of the ", wanted,
                  " GPUs requested. These are busy or full: [", join(busy),
                  "]. Free them, or ask for fewer.");
  }
  rank_zero_info("Auto select gpus: [" + join(picked) + "]");
  return picked;
}

std::vector<int> pick_multiple_gpus(int count) {
  return pick_multiple_gpus(count, *device_manager_registry().create("cuda"));
}

}  // namespace levin
