#include <levin/callbacks/internal/checkpoint_journal.h>
#include <levin/core/internal/text.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <random>
#include <set>

namespace levin::internal {
namespace {

constexpr std::string_view kJournalPrefix = ".levin-ranking-";

}  // namespace

CheckpointJournal::CheckpointJournal(const std::filesystem::path& folder, int64_t id)
    : path_(folder / str(kJournalPrefix, id)) {}

int64_t CheckpointJournal::new_id() {
  std::random_device random;
  return std::uniform_int_distribution<int64_t>(1)(random);
}

bool CheckpointJournal::exists() const {
  std::error_code unreadable;
  return std::filesystem::is_regular_file(path_, unreadable);
}

// Scores are written as their bits, which also holds infinities. Paths stream in quotes.
bool CheckpointJournal::append(const std::vector<Line>& lines) const {
  std::ofstream file(path_, std::ios::app);
  for (const Line& line : lines)
    file << str(line.step, ' ', std::bit_cast<int64_t>(line.score), ' ', line.name, '\n');
  return file.flush().good();
}

std::vector<CheckpointJournal::Line> CheckpointJournal::read() const {
  if (!exists()) return {};
  std::ifstream file(path_);
  file.imbue(std::locale::classic());
  std::vector<Line> lines;
  Line line;
  for (int64_t bits = 0; file >> line.step >> bits >> line.name;) {
    line.score = std::bit_cast<double>(bits);
    lines.push_back(line);
  }
  std::set<std::string> names;
  std::ranges::reverse(lines);
  std::erase_if(lines, [&](const Line& each) { return !names.insert(each.name.string()).second; });
  std::ranges::reverse(lines);
  return lines;
}

void CheckpointJournal::remove() const {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

void CheckpointJournal::remove_short_ones(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(kJournalPrefix)) continue;
    if (const CheckpointJournal journal(entry->path()); journal.read().size() <= kMostListedFiles)
      journal.remove();
  }
}

}  // namespace levin::internal
