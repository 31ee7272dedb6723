#include <levin/callbacks/internal/console_text.h>
#include <levin/callbacks/internal/table.h>

#include <algorithm>

namespace levin::internal {

std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         const std::vector<Align>& columns) {
  constexpr size_t kGap = 3;
  std::vector<size_t> widths(columns.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(printable(row[i])));
  }
  std::string rule;
  for (const size_t width : widths) rule.append(width + (rule.empty() ? 0 : kGap), '-');

  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      const std::string padding(widths[i] - display_width(cell), ' ');
      line.append(i > 0 ? kGap : 0, ' ').append(columns[i] == Align::left ? cell + padding : padding + cell);
    }
    table.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
    if (&row == &rows.front() && rows.size() > 1) table.append(rule).append("\n");
  }
  return table + rule;
}

std::string results_table(std::string_view title, const Metrics& metrics) {
  std::vector<std::vector<std::string>> rows = {{std::string(title), "Value"}};
  rows.reserve(metrics.size() + 1);
  for (const auto& [name, value] : metrics) rows.push_back({name, format_significant(value, 6)});
  return format_table(rows, {Align::left, Align::right});
}

}  // namespace levin::internal
