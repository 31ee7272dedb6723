#include <levin/core/internal/text.h>
#include <levin/loggers/internal/log_file.h>
#include <levin/trainer/internal/run_folders.h>

#include <charconv>
#include <fstream>
#include <map>
#include <random>

namespace levin::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLogsFolder = "levin_logs";
constexpr std::string_view kRunIdFile = ".run_id";
constexpr std::string_view kVersionPrefix = "version_";

std::map<uint32_t, fs::path, std::greater<>> numbered_folders(const fs::path& root) {
  std::map<uint32_t, fs::path, std::greater<>> folders;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(root / kLogsFolder, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kVersionPrefix)) continue;
    uint32_t number = 0;
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kVersionPrefix.size(), end, number);
    if (parsed.ec == std::errc() && parsed.ptr == end) folders[number] = entry.path();
  }
  return folders;
}

}  // namespace

std::vector<fs::path> run_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  for (const auto& entry : numbered_folders(root)) folders.push_back(entry.second);
  return folders;
}

fs::path claim_run_folder(const fs::path& root) {
  const auto folders = numbered_folders(root);
  std::error_code error;
  fs::create_directories(root / kLogsFolder, error);
  for (uint64_t number = folders.empty() ? 0 : uint64_t{folders.begin()->first} + 1; !error; ++number) {
    fs::path folder = root / kLogsFolder / str(kVersionPrefix, number);
    if (!fs::create_directory(folder, error)) continue;
    std::random_device random;
    replace_log_file(folder / kRunIdFile, str(random(), "-", random(), "\n"));
    return folder;
  }
  misconfigured("default_root_dir=", root, ": cannot make a folder in ", root / kLogsFolder, ": ",
                error.message(), ".");
}

std::string run_id_of(const fs::path& folder) {
  std::string id;
  if (!folder.empty()) std::ifstream(folder / kRunIdFile) >> id;
  return id;
}

fs::path find_run_folder(const fs::path& root, const std::string& run_id) {
  for (const fs::path& folder : run_folders(root)) {
    if (!run_id.empty() && run_id_of(folder) == run_id) return folder;
  }
  return {};
}

std::optional<fs::path> latest_checkpoint_in(const fs::path& folder, bool last_is_kept_current) {
  std::error_code absent;
  if (last_is_kept_current && fs::is_regular_file(folder / "last.ckpt", absent)) return folder / "last.ckpt";
  std::optional<fs::directory_entry> latest;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (entry.path().extension() != ".ckpt" || !entry.is_regular_file()) continue;
    if (!latest || entry.last_write_time() > latest->last_write_time()) latest = entry;
  }
  if (!latest) return std::nullopt;
  return latest->path();
}

}  // namespace levin::internal
