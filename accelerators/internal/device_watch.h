#pragma once

#include <c10/core/Device.h>

#include <exception>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace levin::internal {

/// Turns a device's lasting failure, as after a device-side assert, into one clear error.
///
/// Every later call of such a device throws, even in LibTorch's destructors and threads, which calls
/// `std::terminate`. While a watch lives, and for good once its device has failed, that prints the error and
/// ends the process with code 1. With sound devices it goes to the program's own handler.
class DeviceWatch {
 public:
  /// The first of `devices` must be set up. `save_work` runs on this thread before the process is ended.
  explicit DeviceWatch(const std::vector<c10::Device>& devices, std::function<void()> save_work = {});
  DeviceWatch(const DeviceWatch&) = delete;
  DeviceWatch& operator=(const DeviceWatch&) = delete;
  ~DeviceWatch();

  /// If a device has failed, a c10::AcceleratorError that says so, with `error` nested in it. Else `error`.
  std::exception_ptr explain(const std::exception_ptr& error) const;

 private:
  [[noreturn]] static void on_terminate();

  std::vector<c10::Device> devices_;
  std::function<void()> save_work_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// For the error that ends a program: its message, or the failure of a watched device that lies behind it.
std::string final_message_of(const std::exception& error);

}  // namespace levin::internal
