#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/parsing/internal/device_selection.h>
#include <levin/parsing/internal/scalars.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace levin::internal {
namespace {

using SelectionKind = DeviceSelection::Kind;

std::optional<int> parse_device_number(std::string_view text) {
  const auto number = parse_whole_number(text);
  if (!number || !std::in_range<int>(*number)) return std::nullopt;
  return static_cast<int>(*number);
}

std::optional<DeviceSelection> select_count(int count) {
  if (count == -1) return DeviceSelection{.kind = SelectionKind::all};
  if (count < 0) return std::nullopt;
  return DeviceSelection{.kind = SelectionKind::count, .count = count};
}

std::optional<DeviceSelection> select_ids(const std::vector<int>& ids) {
  const std::set<int> distinct(ids.begin(), ids.end());
  if (ids.empty() || distinct.size() != ids.size() || *distinct.begin() < 0) return std::nullopt;
  return DeviceSelection{.kind = SelectionKind::ids, .count = static_cast<int>(ids.size()), .ids = ids};
}

std::optional<DeviceSelection> select_from_text(std::string_view text, LoneNumber lone_number) {
  text = trim(text);
  if (to_lower(text) == "auto") return DeviceSelection{.kind = SelectionKind::automatic};
  if (const auto number = parse_device_number(text)) {
    return lone_number == LoneNumber::index && *number >= 0 ? select_ids({*number}) : select_count(*number);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = trim(text.substr(1, text.size() - 2));
  if (text.ends_with(',')) text.remove_suffix(1);
  std::vector<int> ids;
  for (const std::string_view piece : split_trimmed(text, ',')) {
    const auto id = parse_device_number(piece);
    if (!id) return std::nullopt;
    ids.push_back(*id);
  }
  return select_ids(ids);
}

}  // namespace

DeviceSelection select_devices(std::string_view option, const DeviceRequest& request,
                               LoneNumber lone_number) {
  std::optional<DeviceSelection> selection = DeviceSelection{};
  if (const auto* count = std::get_if<int>(&request.value())) {
    selection = select_count(*count);
  } else if (const auto* ids = std::get_if<std::vector<int>>(&request.value())) {
    selection = select_ids(*ids);
  } else if (const auto* text = std::get_if<std::string>(&request.value())) {
    selection = select_from_text(*text, lone_number);
  }
  if (!selection) refuse_value(option, str(request), kDeviceRequestForms);
  return *selection;
}

DeviceSelection select_gpus(const DeviceRequest& gpus) {
  DeviceSelection selection = select_devices("gpus", gpus, LoneNumber::index);
  if (selection.kind != select_devices("gpus", gpus, LoneNumber::count).kind) {
    const int id = selection.ids.front();
    rank_zero_warn(str("gpus=\"", id, "\" means the GPU with index ", id, ". Write ", id,
                       " for a count, or \"", id, ",\" for that index."));
  }
  return selection;
}

std::vector<int> resolve_ids(const DeviceSelection& selection, int device_count, std::string_view asked,
                             std::string_view noun) {
  std::vector<int> available(device_count);
  std::iota(available.begin(), available.end(), 0);
  const auto require = [&](int id) {
    if (id < device_count) return;
    misconfigured(asked, " needs ", noun, " ", id, ", which this machine lacks. Available: [",
                  join(available), "].");
  };
  if (selection.kind == SelectionKind::ids) {
    std::ranges::for_each(selection.ids, require);
    return selection.ids;
  }
  if (selection.kind == SelectionKind::count) {
    require(std::min(selection.count - 1, device_count));
    available.resize(selection.count);
  }
  return available;
}

void refuse_missing_gpus(std::string_view asked, std::string_view reason) {
  misconfigured(asked, ": GPUs were requested and none are available. ", reason,
                " To train on the CPU, leave that option out.");
}

}  // namespace levin::internal
