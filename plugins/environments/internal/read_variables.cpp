#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>

#include <charconv>
#include <sstream>

namespace levin::internal {

std::optional<int> to_count(std::string_view text) {
  int value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

std::optional<std::string> text_variable(const EnvironmentVariables& variables, VariableNames names) {
  for (const std::string_view name : names) {
    const auto found = variables.find(name);
    if (found != variables.end() && !trim(found->second).empty()) return std::string(trim(found->second));
  }
  return std::nullopt;
}

std::optional<int> number_variable(const EnvironmentVariables& variables, VariableNames names) {
  for (const std::string_view name : names) {
    const auto text = text_variable(variables, {name});
    if (!text) continue;
    if (const auto number = to_count(*text)) return number;
    misconfigured("The environment variable ", name, "='", *text, "' must be a whole number from 0 up.");
  }
  return std::nullopt;
}

int required_variable(const EnvironmentVariables& variables, VariableNames names, std::string_view launcher) {
  if (const auto number = number_variable(variables, names)) return *number;
  misconfigured("The environment variable ", join(names, " or "), " is not set. Start the program with ",
                launcher, ", or set cluster_environment=local to have Levin start its own ranks.");
}

std::optional<int> port_variable(const EnvironmentVariables& variables) {
  const auto port = number_variable(variables, {"MASTER_PORT"});
  if (port > 65535) misconfigured("The environment variable MASTER_PORT=", *port, " must be at most 65535.");
  return port;
}

std::optional<std::vector<int>> launched_gpu_ids(const EnvironmentVariables& variables) {
  const auto text = text_variable(variables, {kGpuIdsVariable});
  if (!text) return std::nullopt;
  std::vector<int> ids;
  std::istringstream items(*text);
  for (std::string item; std::getline(items, item, ',');) {
    const auto id = to_count(item);
    if (!id) misconfigured(kGpuIdsVariable, "='", *text, "' is no list of GPU ids. Unset it.");
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace levin::internal
