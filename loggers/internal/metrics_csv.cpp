#include <levin/core/internal/text.h>
#include <levin/loggers/internal/log_file.h>
#include <levin/loggers/internal/log_text.h>
#include <levin/loggers/internal/metrics_csv.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <map>
#include <system_error>
#include <utility>

namespace levin::internal {
namespace {

using CsvCells = std::vector<std::string>;

constexpr size_t kCsvChunkBytes = size_t{1} << 20U;
constexpr uint64_t kCopiesBeforeRoom = 8;

// Spreadsheets would run such a name, so the header has an apostrophe before it. A name that already
// has that form gets one more, which keeps different names different.
bool looks_like_formula(std::string_view name) {
  const size_t first = name.find_first_not_of("' ");
  return first != std::string_view::npos &&
         std::string_view("=+-@\t\r").find(name[first]) != std::string_view::npos;
}

void append_csv_line(const CsvCells& cells, std::string& out) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (i > 0) out += ',';
    // Some spreadsheets also split at semicolons and tabs.
    if (cells[i].find_first_of(",\"\r\n;\t") == std::string::npos) {
      out += cells[i];
      continue;
    }
    out += '"';
    for (const char letter : cells[i]) out.append(letter == '"' ? 2 : 1, letter);
    out += '"';
  }
  out += '\n';
}

std::string csv_header(CsvCells names) {
  for (std::string& name : names) {
    if (looks_like_formula(name)) name.insert(0, "'");
  }
  std::string line;
  append_csv_line(names, line);
  return line;
}

// Skips empty lines. False at the end of the file, and for a last line that has no end.
bool read_csv_line(std::streambuf& file, CsvCells& cells) {
  cells.assign(1, "");
  bool quoted = false;
  for (int letter = file.sbumpc(); letter != EOF; letter = file.sbumpc()) {
    if (letter == '"' && quoted && file.sgetc() == '"') {
      cells.back() += static_cast<char>(file.sbumpc());
    } else if (letter == '"' && (quoted || cells.back().empty())) {
      quoted = !quoted;
    } else if (quoted || (letter != ',' && letter != '\r' && letter != '\n')) {
      cells.back() += static_cast<char>(letter);
    } else if (letter == ',') {
      cells.emplace_back();
    } else if (letter == '\n' && (cells.size() > 1 || !cells[0].empty())) {
      return true;
    }
  }
  return false;
}

// Positioned after the byte-order mark, if there is one.
std::ifstream open_csv(const std::filesystem::path& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path, std::ios::binary);
  if (!file)
    throw std::system_error(errno, std::generic_category(), "Cannot read the log file " + path.string());
  std::string mark(3, '\0');
  if (!file.read(mark.data(), 3) || mark != "\xEF\xBB\xBF") {
    file.clear();
    file.seekg(0);
  }
  return file;
}

std::map<std::string_view, size_t> column_positions(const CsvCells& columns) {
  std::map<std::string_view, size_t> positions;
  for (size_t i = 0; i < columns.size(); ++i) positions.emplace(columns[i], i);
  return positions;
}

bool is_step_from(const std::string& cell, int64_t first) {
  int64_t step = 0;
  return std::from_chars(cell.data(), cell.data() + cell.size(), step).ec == std::errc() && step >= first;
}

std::string csv_number(std::string_view name, double value) {
  const bool is_count = name == "epoch" && value == std::floor(value) && std::abs(value) < 1e15;
  return is_count ? std::to_string(static_cast<int64_t>(value)) : python_float(value);
}

}  // namespace

MetricsCsv::MetricsCsv(std::filesystem::path path, std::optional<int64_t> resume_step)
    : path_(std::move(path)) {
  if (!std::filesystem::exists(path_) || std::filesystem::file_size(path_) == 0) return;
  read_header();
  if (resume_step || !is_tidy_) {
    rewrite(columns_, false, resume_step);
  } else {
    drop_unfinished_line();
  }
}

void MetricsCsv::read_header() {
  std::ifstream file = open_csv(path_);
  const bool complete = read_csv_line(*file.rdbuf(), columns_);
  for (std::string& name : columns_) {
    if (name.starts_with('\'') && looks_like_formula(name)) name.erase(0, 1);
  }
  const auto positions = column_positions(columns_);
  if (!complete || !positions.contains("step") || positions.size() != columns_.size()) {
    misconfigured("Cannot add to ", path_.string(),
                  ": its first line must name each column once, and one of them ",
                  "\"step\". Move the file away, or log to another folder.");
  }
  header_size_ = static_cast<uint64_t>(static_cast<std::streamoff>(file.tellg()));
  header_room_ = header_size_;
  is_tidy_ = file.peek() != '\n' && std::ranges::is_sorted(columns_);
}

void MetricsCsv::drop_unfinished_line() const {
  std::ifstream file = open_csv(path_);
  const uint64_t size = std::filesystem::file_size(path_);
  uint64_t end = size;
  while (end > header_size_ && file.seekg(static_cast<std::streamoff>(end - 1)).get() != '\n') --end;
  if (end < size) LogFile(path_).truncate(end);
}

void MetricsCsv::add(Metrics metrics, int64_t step) { waiting_.push_back({std::move(metrics), step}); }

void MetricsCsv::flush() {
  if (waiting_.empty()) return;
  // Someone may have deleted the log while the run goes on.
  if (!std::filesystem::exists(path_)) {
    columns_.clear();
    header_size_ = 0;
    header_room_ = 0;
    bytes_rewritten_ = 0;
  }
  auto positions = column_positions(columns_);
  std::set<std::string> unknown;
  if (!positions.contains("step")) unknown.insert("step");
  for (const Row& row : waiting_) {
    for (const auto& entry : row.metrics) {
      if (!positions.contains(entry.first)) unknown.insert(entry.first);
    }
  }
  if (!unknown.empty()) {
    add_columns(unknown);
    positions = column_positions(columns_);
  }

  std::string lines;
  CsvCells cells;
  for (const Row& row : waiting_) {
    cells.assign(columns_.size(), "");
    for (const auto& [name, value] : row.metrics) cells[positions.at(name)] = csv_number(name, value);
    cells[positions.at("step")] = std::to_string(row.step);
    append_csv_line(cells, lines);
  }
  LogFile(path_).append(lines);
  waiting_.clear();
}

void MetricsCsv::add_columns(const std::set<std::string>& names) {
  CsvCells columns = columns_;
  columns.insert(columns.end(), names.begin(), names.end());
  const std::string header = csv_header(columns);
  if (header_room_ > header_size_ && header.size() <= header_room_) {
    LogFile(path_).overwrite(0, header);
    columns_ = std::move(columns);
    header_size_ = header.size();
    return;
  }
  const bool costly =
      !columns_.empty() && bytes_rewritten_ > kCopiesBeforeRoom * std::filesystem::file_size(path_);
  rewrite(std::move(columns), costly || !is_tidy_);
}

void MetricsCsv::tidy() {
  if (!is_tidy_) rewrite(columns_, false);
}

void MetricsCsv::rewrite(CsvCells columns, bool leave_room, std::optional<int64_t> before_step) {
  std::ranges::sort(columns);
  const auto positions = column_positions(columns);
  std::string text = csv_header(columns);
  const size_t header_size = text.size();
  if (leave_room) text.append(header_size, '\n');
  const size_t header_room = text.size();

  replace_log_file(path_, [&](LogFile& out) {
    if (!columns_.empty()) {
      std::vector<size_t> targets;
      targets.reserve(columns_.size());
      for (const std::string& name : columns_) targets.push_back(positions.at(name));
      const size_t step_column = positions.at("step");
      std::ifstream old = open_csv(path_);
      CsvCells before;
      CsvCells after;
      read_csv_line(*old.rdbuf(), before);
      while (read_csv_line(*old.rdbuf(), before)) {
        after.assign(columns.size(), "");
        for (size_t i = 0; i < before.size(); ++i) {
          if (i >= targets.size()) after.emplace_back();
          (i < targets.size() ? after[targets[i]] : after.back()) = std::move(before[i]);
        }
        if (before_step && is_step_from(after[step_column], *before_step)) continue;
        append_csv_line(after, text);
        if (text.size() > kCsvChunkBytes) out.append(std::exchange(text, {}));
      }
      // What is left must be half of one line, as a kill leaves it, and not rows that a quote has swallowed.
      if (std::ranges::any_of(before, [](const std::string& cell) { return cell.find('\n') != cell.npos; }))
        misconfigured("Cannot add to ", path_.string(),
                      ": a quotation mark in it is never closed. Mend the file, or move it away.");
    }
    out.append(text);
    bytes_rewritten_ += out.size();
  });
  columns_ = std::move(columns);
  header_size_ = header_size;
  header_room_ = header_room;
  is_tidy_ = !leave_room;
}

}  // namespace levin::internal
