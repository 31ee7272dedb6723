#pragma once

#include <levin/plugins/training_type/internal/control/watchdog.h>
#include <levin/plugins/training_type/internal/launch/child_ranks.h>

#include <functional>
#include <string>

// How a process that is one of several ranks ends. The arguments must live as long as it does.
namespace levin::internal {

/// Gives the program a few seconds to unwind and exit by itself, and then ends it with code 1.
void end_process_soon(const std::string& reason, ChildRanks& children);

/// At exit, tells the other ranks and waits for `children`. The exit code is not 0 if the group was
/// lost; if it was not, `shut_down` runs.
void leave_at_exit(Watchdog& watchdog, ChildRanks& children, std::function<void()> shut_down);
/// Has that happen before the exit handlers that were registered since.
void leave_before_later_handlers();

}  // namespace levin::internal
