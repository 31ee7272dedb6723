#pragma once

#include <atomic>

namespace levin::internal {

/// While one lives, on any thread, a stop signal that is repeated does not end the process.
class SaveUnderWay {
 public:
  SaveUnderWay() { ++count_; }
  SaveUnderWay(const SaveUnderWay&) = delete;
  SaveUnderWay& operator=(const SaveUnderWay&) = delete;
  ~SaveUnderWay() { --count_; }

  /// A signal handler may call this.
  static bool any() { return count_ > 0; }

 private:
  static inline std::atomic<int> count_ = 0;
};

}  // namespace levin::internal
