#include <levin/core/internal/text.h>
#include <levin/plugins/io/internal/atomic_file.h>
#include <levin/plugins/io/internal/zip/crc32.h>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <map>
#include <mutex>
#include <random>

namespace levin::internal {
namespace {

constexpr std::string_view kTemporaryStart = ".levin-";
constexpr std::string_view kTemporaryEnd = ".tmp";
constexpr uint64_t kWritebackBytes = 8 * kMebibyte;
constexpr time_t kAbandonedSeconds = 3600;

std::string temporary_start_of_this_host() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return str(kTemporaryStart, zip_crc32(host.data()), "-");
}

// A live writer holds a lock on its temporary. Some file systems have no locks, or none that other
// hosts see, so there only a long silence shows that the writer is gone.
// Returns the number of entries in the folder.
size_t remove_abandoned_temporaries(const std::filesystem::path& folder, const std::string& own_start) {
  size_t entries = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    ++entries;
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(kTemporaryStart) || !name.ends_with(kTemporaryEnd)) continue;
    const Descriptor file(::open(entry->path().c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    struct stat status = {};
    if (!file || ::fstat(file.get(), &status) != 0) continue;
    const bool unheld = ::flock(file.get(), LOCK_EX | LOCK_NB) == 0;
    if (!unheld && errno == EWOULDBLOCK) continue;
    const bool silent = std::time(nullptr) - status.st_mtime > kAbandonedSeconds;
    if ((unheld && name.starts_with(own_start)) || silent) ::unlink(entry->path().c_str());
  }
  return entries;
}

// A folder of many files is searched only now and then, or keeping every checkpoint would cost more and more.
void tidy_folder(const std::filesystem::path& folder, const std::string& own_start) {
  constexpr size_t kEntriesPerSave = 32;
  static std::mutex mutex;
  static std::map<std::filesystem::path, size_t> saves_to_skip;
  const std::scoped_lock lock(mutex);
  size_t& skips = saves_to_skip[folder];
  skips = skips > 0 ? skips - 1 : remove_abandoned_temporaries(folder, own_start) / kEntriesPerSave;
  if (skips == 0) saves_to_skip.erase(folder);
}

void sync_descriptor(const Descriptor& file) {
  while (::fsync(file.get()) != 0) {
    if (errno == EINVAL || errno == ENOTSUP) return;  // The file system has no such operation.
    if (errno != EINTR) system_fault();
  }
}

void sync_folder(const std::filesystem::path& folder) {
  if (const Descriptor file(::open(folder.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY)); file) {
    sync_descriptor(file);
  }
}

void make_synced_folders(const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::is_directory(folder, error) || !folder.has_relative_path()) return;
  make_synced_folders(folder.parent_path());
  std::filesystem::create_directory(folder, error);
  if (error) file_fault("cannot make the folder ", folder.string(), ": ", error.message(), ".");
  sync_folder(folder.parent_path());
}

}  // namespace

AtomicFile::AtomicFile(const std::filesystem::path& path) {
  if (!path.has_filename()) file_fault("the path has no file name.");
  path_ = std::filesystem::absolute(path);
  if (std::filesystem::exists(path_) && !std::filesystem::is_regular_file(path_)) {
    file_fault("the name belongs to a folder or a device. Name a regular file.");
  }
  const std::filesystem::path folder = path_.parent_path();
  const std::string start = temporary_start_of_this_host();
  make_synced_folders(folder);
  tidy_folder(folder, start);

  std::random_device random;
  while (true) {
    temporary_ = folder / str(start, random(), "-", random(), kTemporaryEnd);
    file_ = Descriptor(::open(temporary_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666));
    if (!file_) system_fault();
    // Another writer may have taken the file for abandoned in the moment before the lock.
    const bool contested = ::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!contested && std::filesystem::exists(temporary_)) break;
  }
  // A file that its owner has made private stays so.
  if (struct stat old = {}; ::stat(path_.c_str(), &old) == 0)
    ::fchmod(file_.get(), (old.st_mode & 0777) | 0600);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kWritebackBytes);
    overwrite(size_, piece);
    size_ += piece.size();
    bytes.remove_prefix(piece.size());
    // Starts the disk early, so that `commit` has little left to wait for.
    if (const uint64_t whole = size_ / kWritebackBytes * kWritebackBytes; whole > handed_to_disk_) {
#if defined(__linux__)
      ::sync_file_range(file_.get(), static_cast<off_t>(handed_to_disk_),
                        static_cast<off_t>(whole - handed_to_disk_), SYNC_FILE_RANGE_WRITE);
#endif
      handed_to_disk_ = whole;
    }
  }
}

void AtomicFile::overwrite(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) system_fault();
    offset += static_cast<uint64_t>(count);
    bytes.remove_prefix(static_cast<size_t>(count));
  }
}

void AtomicFile::commit() {
  sync_descriptor(file_);
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) system_fault();
  temporary_.clear();
  sync_folder(path_.parent_path());
}

}  // namespace levin::internal
