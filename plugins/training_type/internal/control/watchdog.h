#pragma once

#include <levin/plugins/training_type/internal/control/control_plane.h>

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace levin::internal {

/// Lets ranks know of each other's fate, beside the transports that carry their tensors, and silent
/// while all goes well.
///
/// Each rank counts the exchanges that it has begun. One that stops (to fail, to skip or to exit)
/// announces its count, and a rank that is past that count knows that it waits in vain. The group is
/// then *lost*: every exchange throws a DistributedError with the reason, for good.
///
/// With several ranks it must live as long as the process. Any thread may call it.
class Watchdog {
 public:
  using Clock = std::chrono::steady_clock;

  /// A group of one.
  Watchdog() = default;
  /// `on_lost` is called once, on any thread.
  Watchdog(int rank, int world_size, Socket socket, std::chrono::milliseconds timeout,
           std::function<void(const std::string& reason)> on_lost);

  int rank() const { return rank_; }
  int world_size() const { return world_size_; }
  std::string address() const;
  std::chrono::milliseconds timeout() const { return timeout_; }
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

  /// Precedes each exchange. Throws if it cannot succeed.
  void begin_exchange();
  /// Call now and then while waiting for an exchange. Throws if the group is lost, as it is once the
  /// wait has lasted for the timeout.
  void keep_waiting(Clock::time_point since);
  /// For a library's call that cannot be interrupted, such as its connecting: if the result lives for
  /// the timeout, the group is lost, which ends the process.
  [[nodiscard]] auto limit_blocking_call() {
    blocked_since_ = Clock::now();
    return c10::make_scope_exit([this] { blocked_since_ = Clock::time_point::max(); });
  }

  /// What this rank says if it is asked where it is.
  void set_call(std::string_view call);
  /// Loses the group, with a reason that names each rank's call.
  [[noreturn]] void refuse_different_calls();

  /// Every rank's short text. It is slow, and serves to set transports up.
  std::vector<std::string> gather(const std::string& text);
  /// Returns once all ranks have skipped at this point. If one goes on, `complaint` is the reason.
  void skip_together(const std::string& complaint);
  /// The group survives only if all ranks fail at this point, within a few seconds. Does not throw.
  void fail_together(const std::string& message);
  /// This process is exiting. Rank zero waits for all others, and they wait a moment for each other.
  void leave(int exit_code);

  void lose(const std::string& reason);
  /// For an error of a transport, which a rank's death explains better if it is announced in time.
  [[noreturn]] void lose_and_throw(const std::string& reason, std::chrono::milliseconds patience = {});
  std::optional<std::string> why_lost() const;

 private:
  /// Unset if the group is lost, or `patience` runs out.
  std::optional<std::vector<std::string>> stop(Notice::Kind kind, const std::string& text,
                                               Clock::duration patience);
  std::vector<std::string> stop_or_throw(Notice::Kind kind, const std::string& text);
  /// The answers that came in time, by rank.
  std::map<int, Notice> ask_all();
  void watch_blocking_calls();
  void receive(const Notice& notice);
  void record_stop(const Notice& notice);
  std::optional<std::string> find_conflict() const;
  void check();
  /// Returns whether this is the first reason.
  bool record_loss(const std::string& reason);
  [[noreturn]] void time_out(const std::vector<int>& missing);

  int rank_ = 0;
  int world_size_ = 1;
  std::atomic<std::chrono::milliseconds> timeout_{std::chrono::minutes(30)};
  std::function<void(const std::string&)> on_lost_;
  std::atomic<uint64_t> exchanges_ = 0;
  std::atomic<Clock::time_point> blocked_since_{Clock::time_point::max()};
  /// The group is lost after a question, so one answer serves all who ask.
  std::atomic<bool> has_answered_ = false;
  /// False while `check` would find nothing.
  std::atomic<bool> eventful_ = false;

  // Never held while posting, since the control plane holds its own lock while it calls `receive`.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, Notice> stopped_;
  std::map<int, Notice> left_;
  std::map<int, Notice> answers_;
  std::string call_;
  /// How often all ranks have stopped together, and what they said the last time.
  uint64_t meetings_ = 0;
  std::vector<std::string> texts_;
  std::optional<std::string> lost_;

  std::unique_ptr<ControlPlane> control_;
};

}  // namespace levin::internal
