#pragma once

#include <levin/plugins/environments/variables.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace levin::internal {

using VariableNames = std::initializer_list<std::string_view>;

/// PyTorch's default for MASTER_PORT.
inline constexpr int kDefaultMainPort = 29500;
inline constexpr const char* kLoopbackAddress = "127.0.0.1";

/// Set for the ranks that Levin starts: the process id of the rank that started them.
inline constexpr const char* kParentVariable = "LEVIN_PARENT_PID";
/// Set on a node whose ranks Levin has started on GPUs: their ids, such as "1,3".
inline constexpr const char* kGpuIdsVariable = "LEVIN_NODE_GPUS";

// Each reads the first of `names` that is set and not blank. A malformed number is an error.

std::optional<std::string> text_variable(const EnvironmentVariables& variables, VariableNames names);
/// A whole number from 0 up.
std::optional<int> number_variable(const EnvironmentVariables& variables, VariableNames names);
/// Throws if none is set, saying that `launcher` should have set it.
int required_variable(const EnvironmentVariables& variables, VariableNames names, std::string_view launcher);

/// MASTER_PORT.
std::optional<int> port_variable(const EnvironmentVariables& variables);

/// The GPUs on which Levin has started this node's ranks, if it has. An automatic choice of that many
/// must take these, so that it is made once for the node.
std::optional<std::vector<int>> launched_gpu_ids(const EnvironmentVariables& variables);

/// Unset unless all of `text` is a whole number from 0 up.
std::optional<int> to_count(std::string_view text);

}  // namespace levin::internal
