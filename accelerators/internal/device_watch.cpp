#include <levin/accelerators/internal/device_watch.h>
#include <levin/core/internal/text.h>

#include <c10/core/impl/VirtualGuardImpl.h>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

namespace levin::internal {
namespace {

constexpr std::chrono::seconds kTimeForTheRunToEnd(10);

struct Watches {
  std::mutex mutex;
  std::vector<const DeviceWatch*> live;
  /// Those of the live watches, and those that have failed.
  std::vector<c10::Device> devices;
  std::terminate_handler programs_handler = nullptr;
  std::atomic<bool> reported = false;
};

Watches& watches() {
  // Never destroyed: freeing a static tensor can end in the handler.
  static auto* const instance = new Watches;
  return *instance;
}

struct DeviceFailure {
  std::string message;
  int32_t code;
};

/// Asks without waiting, since a device may be stuck in an exchange with a rank that has gone.
std::optional<DeviceFailure> find_failure(const std::vector<c10::Device>& devices) {
  for (const c10::Device device : devices) {
    try {
      c10::impl::VirtualGuardImpl(device.type()).getStream(device).query();
    } catch (const c10::Error& error) {
      const auto* coded = dynamic_cast<const c10::AcceleratorError*>(&error);
      return DeviceFailure{
          str("The device ", device, " has failed, and this process cannot use it again (",
              error.msg().substr(0, error.msg().find('\n')),
              "). The usual cause is a label or an index out of range: ",
              "a class that is negative or not below the number of outputs, or a token that is not below an ",
              "embedding's size. Others are a probability that is NaN or outside 0 to 1, and a kernel that "
              "reaches ",
              "outside its memory. A GPU reports this late, so to find the call, run again with ",
              "CUDA_LAUNCH_BLOCKING=1, or on the CPU. Checkpoints that were saved before are intact."),
          coded != nullptr ? coded->get_error_code() : 0};
    }
  }
  return std::nullopt;
}

std::optional<DeviceFailure> find_any_failure() {
  std::unique_lock lock(watches().mutex);
  const std::vector<c10::Device> devices = watches().devices;
  lock.unlock();
  return find_failure(devices);
}

}  // namespace

DeviceWatch::DeviceWatch(const std::vector<c10::Device>& devices, std::function<void()> save_work)
    : save_work_(std::move(save_work)) {
  // A back end that cannot be asked would seem to have failed.
  if (devices.front().is_cpu() || find_failure({devices.front()})) return;
  devices_ = devices;
  Watches& all = watches();
  const std::scoped_lock lock(all.mutex);
  all.live.push_back(this);
  all.devices.insert(all.devices.end(), devices.begin(), devices.end());
  if (std::get_terminate() != on_terminate) all.programs_handler = std::set_terminate(on_terminate);
}

DeviceWatch::~DeviceWatch() {
  if (devices_.empty()) return;
  const bool failed = find_failure(devices_).has_value();
  Watches& all = watches();
  const std::scoped_lock lock(all.mutex);
  std::erase(all.live, this);
  if (failed) return;
  for (const c10::Device device : devices_) all.devices.erase(std::ranges::find(all.devices, device));
  if (all.devices.empty() && std::get_terminate() == on_terminate) std::set_terminate(all.programs_handler);
}

std::exception_ptr DeviceWatch::explain(const std::exception_ptr& error) const {
  const std::optional<DeviceFailure> failure = error ? find_failure(devices_) : std::nullopt;
  if (!failure) return error;
  try {
    try {
      std::rethrow_exception(error);
    } catch (...) {
      std::throw_with_nested(
          c10::AcceleratorError({__func__, __FILE__, __LINE__}, failure->code, failure->message));
    }
  } catch (...) {
    return std::current_exception();
  }
}

void DeviceWatch::on_terminate() {
  Watches& all = watches();
  const std::optional<DeviceFailure> failure = find_any_failure();
  if (!failure) {
    if (all.programs_handler != nullptr) all.programs_handler();
    std::abort();
  }
  std::unique_lock lock(all.mutex);
  std::vector<std::function<void()>> own_work;
  // Saving can itself end here.
  thread_local bool saving = false;
  for (const DeviceWatch* watch : all.live) {
    if (watch->thread_ == std::this_thread::get_id()) own_work.push_back(watch->save_work_);
  }
  const bool others_are_running = own_work.size() < all.live.size();
  lock.unlock();
  if (std::exchange(saving, true)) own_work.clear();
  for (const std::function<void()>& save_work : own_work) {
    try {
      if (save_work) save_work();
    } catch (const std::exception& error) {
      dprintf(STDERR_FILENO, "Warning: %s\n", message_of(error).c_str());
    }
  }
  // A run on another thread meets the failure at its next call, and then closes its own files.
  if (others_are_running) std::this_thread::sleep_for(kTimeForTheRunToEnd);
  std::fflush(nullptr);
  if (!all.reported.exchange(true)) dprintf(STDERR_FILENO, "\nError: %s\n", failure->message.c_str());
  std::_Exit(1);
}

std::string final_message_of(const std::exception& error) {
  const bool from_device = dynamic_cast<const c10::Error*>(&error) != nullptr ||
                           dynamic_cast<const DistributedError*>(&error) != nullptr;
  const std::optional<DeviceFailure> failure = from_device ? find_any_failure() : std::nullopt;
  if (!failure) return message_of(error);
  watches().reported = true;
  return failure->message;
}

}  // namespace levin::internal
