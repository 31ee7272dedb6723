#include <levin/core/internal/text.h>
#include <levin/parsing/internal/names.h>

#include <algorithm>

namespace levin::internal {

std::string canonical_name(std::string_view name) {
  std::string canonical = to_lower(trim(name));
  std::ranges::replace(canonical, '-', '_');
  return canonical;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const size_t change = from[i - 1] == to[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[from.size()][to.size()];
}

std::optional<std::string> nearest_name(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongest = 100;
  const std::string typed = canonical_name(name.substr(0, kLongest));
  const size_t tolerance = std::max<size_t>(typed.size() / 2, 1);
  std::optional<std::string> nearest;
  size_t least = std::string::npos;
  for (const std::string& candidate : known) {
    const std::string spelled = canonical_name(candidate);
    const size_t distance = edit_distance(typed, spelled);
    const bool is_part = typed.size() >= 3 && spelled.find(typed) != std::string::npos;
    if (distance < least && (distance <= tolerance || is_part)) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string suggestion(std::string_view name, const std::vector<std::string>& known,
                       std::string_view prefix) {
  const auto nearest = nearest_name(name, known);
  return nearest ? str(" Did you mean ", prefix, *nearest, "?") : "";
}

}  // namespace levin::internal
