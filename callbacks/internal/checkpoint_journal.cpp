#include <levin/callbacks/internal/checkpoint_journal.h>
#include <levin/core/internal/text.h>

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <random>
#include <set>

namespace levin::internal {

std::filesystem::path place_for_notes_on(const std::filesystem::path& folder) {
  const std::filesystem::path parent = folder.parent_path();
  struct stat inner = {};
  struct stat outer = {};
  const bool mounted = ::stat(folder.c_str(), &inner) == 0 && ::stat(parent.c_str(), &outer) == 0 &&
                       inner.st_dev != outer.st_dev;
  return mounted || ::access(parent.c_str(), W_OK) != 0 ? folder : parent;
}

CheckpointJournal CheckpointJournal::of_recent_files(const std::filesystem::path& folder, int64_t id) {
  return CheckpointJournal(place_for_notes_on(folder) /
                           str(".levin-recent-", folder.filename().string(), ".", id));
}

CheckpointJournal CheckpointJournal::of_ranking(const std::filesystem::path& folder, int64_t id) {
  return CheckpointJournal(folder / str(".levin-ranking.", id));
}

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

void CheckpointJournal::forget_recent_files(const std::filesystem::path& folder) {
  const std::filesystem::path sample = of_recent_files(folder, 0).path_;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(sample.parent_path(), error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().stem() == sample.stem()) CheckpointJournal(entry->path()).remove();
  }
}

}  // namespace levin::internal
