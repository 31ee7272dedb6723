#pragma once

#include <levin/parsing/device_request.h>

#include <string>
#include <string_view>
#include <vector>

namespace levin::internal {

/// What a DeviceRequest means, before it meets a machine.
struct DeviceSelection {
  enum class Kind { unset, automatic, all, count, ids };

  Kind kind = Kind::unset;
  /// For `ids`, how many there are.
  int count = 0;
  std::vector<int> ids = {};

  bool is_set() const { return kind != Kind::unset; }
  bool is_zero() const { return kind == Kind::count && count == 0; }
};

inline constexpr std::string_view kDeviceRequestForms =
    "a count such as 2, -1 for all, or a list of distinct indices such as [0, 2], \"0,2\" or \"2,\"";

/// How text that is one number, such as "2", reads.
enum class LoneNumber { count, index };

/// Throws, naming `option` and the accepted forms, for a request that means nothing.
DeviceSelection select_devices(std::string_view option, const DeviceRequest& request,
                               LoneNumber lone_number = LoneNumber::count);

/// For the option `gpus`, where C++ text such as "2" is an index: warns of that.
DeviceSelection select_gpus(const DeviceRequest& gpus);

/// The indices among `device_count` devices, of which there must be at least one. `asked` is the
/// "option=value" for errors, and `noun` such as "GPU".
std::vector<int> resolve_ids(const DeviceSelection& selection, int device_count, std::string_view asked,
                             std::string_view noun);

/// Throws the error for GPUs on a machine without any. `reason` is whole sentences.
[[noreturn]] void refuse_missing_gpus(std::string_view asked, std::string_view reason);

}  // namespace levin::internal
