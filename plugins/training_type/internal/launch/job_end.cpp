#include <levin/plugins/training_type/internal/launch/job_end.h>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <thread>
#include <utility>

namespace levin::internal {
namespace {

constexpr std::chrono::seconds kTimeToUnwind(3);

struct Departure {
  Watchdog& watchdog;
  ChildRanks& children;
  std::function<void()> shut_down;
  pid_t process = getpid();
};

// Null once it has happened.
Departure* pending_departure = nullptr;

[[noreturn]] void exit_for_lost_group(const std::string& reason, ChildRanks& children) {
  // Unbuffered and without locks, which the thread that is stuck may hold. One rank of each parent speaks.
  if (!inherited_job_name()) dprintf(STDERR_FILENO, "\n%s\nEnding all ranks.\n", reason.c_str());
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  children.wait(std::chrono::milliseconds(200));
  std::_Exit(1);
}

void depart(int exit_code, void* /*argument*/) {
  // A fork of this process inherits the handler, but is no rank.
  if (pending_departure == nullptr || getpid() != pending_departure->process) return;
  const std::unique_ptr<Departure> owner(std::exchange(pending_departure, nullptr));
  const Departure& departure = *owner;
  std::cout.flush();
  std::fflush(nullptr);
  departure.watchdog.leave(exit_code);
  if (!departure.watchdog.why_lost()) departure.shut_down();
  departure.children.wait(std::nullopt);
  const std::optional<std::string> reason = departure.watchdog.why_lost();
  if (reason && exit_code == 0) exit_for_lost_group(*reason, departure.children);
}

}  // namespace

void end_process_soon(const std::string& reason, ChildRanks& children) {
  std::thread([reason, &children] {
    std::this_thread::sleep_for(kTimeToUnwind);
    exit_for_lost_group(reason, children);
  }).detach();
}

void leave_at_exit(Watchdog& watchdog, ChildRanks& children, std::function<void()> shut_down) {
  pending_departure = new Departure{watchdog, children, std::move(shut_down)};
  on_exit(depart, nullptr);
}

void leave_before_later_handlers() { on_exit(depart, nullptr); }

}  // namespace levin::internal
