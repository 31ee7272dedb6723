#pragma once

#include <string_view>

namespace levin::internal {

/// Whether this process is rank zero. Until `set_process_rank`, the launchers' variables decide.
bool is_rank_zero_process();
void set_process_rank(int global_rank);

/// These print whatever this process's rank is: for what only this rank knows.
void any_rank_info(std::string_view text);
void any_rank_warn(std::string_view text);

}  // namespace levin::internal
