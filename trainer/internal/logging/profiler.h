#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <typeinfo>
#include <vector>

namespace levin::internal {

/// Times hooks and phases on the host. On a GPU that is the time to queue the work, not to do it.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  /// A phase, or the hook of a class.
  struct Action {
    const char* name;
    const std::type_info* owner = nullptr;

    auto operator<=>(const Action&) const = default;
  };

  /// Times its own lifetime. Without a profiler it does not read the clock.
  class Span {
   public:
    Span(Profiler* profiler, Action action) : profiler_(profiler), action_(action) {
      if (profiler_ != nullptr) start_ = Clock::now();
    }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() {
      if (profiler_ != nullptr) profiler_->record(action_, start_);
    }

   private:
    Profiler* profiler_;
    Action action_;
    Clock::time_point start_;
  };

  /// A trace holds the first `most_events` spans.
  explicit Profiler(size_t most_events) : most_events_(most_events) {}

  std::string report() const;
  /// In the Trace Event format of Perfetto and chrome://tracing.
  void write_trace(const std::filesystem::path& path, int rank) const;

 private:
  struct Total {
    int64_t calls = 0;
    Clock::duration time{};
  };
  struct Event {
    Action action;
    Clock::duration start;
    Clock::duration length;
  };

  void record(Action action, Clock::time_point start);

  Clock::time_point start_ = Clock::now();
  std::map<Action, Total> totals_;
  std::vector<Event> events_;
  size_t most_events_;
};

}  // namespace levin::internal
