#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/internal/transport/shared_segment.h>

#include <c10/util/ScopeExit.h>

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <filesystem>
#include <random>
#include <sstream>
#include <thread>

namespace levin::internal {
namespace {

/// At the start of the segment, which begins zeroed.
struct SegmentHeader {
  /// Calls of `meet` by all ranks. It wraps around.
  std::atomic<uint32_t> arrivals;
  std::atomic<uint32_t> sleepers;
};

/// The header has a cache line, and so has the purpose that precedes each box.
constexpr size_t kLineBytes = 64;

/// Waking a sleeper costs as much as a small model's exchange, and ranks that keep pace arrive well
/// within this time. The waiter yields meanwhile, in case the rank that it waits for needs its core.
constexpr std::chrono::microseconds kTimeAwake(500);

size_t segment_bytes(int world_size) {
  return kLineBytes + 2 * static_cast<size_t>(world_size) * (kLineBytes + SharedSegment::kBoxBytes);
}

/// Opens rank zero's descriptor. On another host or in another container, that path is missing or
/// leads to something else.
int open_offered_segment(const std::string& offer) {
  std::string path;
  std::string name;
  std::istringstream(offer) >> path >> name;
  std::error_code missing;
  if (!std::filesystem::read_symlink(path, missing).string().starts_with("/memfd:" + name)) return -1;
  return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace

std::unique_ptr<SharedSegment> SharedSegment::create(Watchdog& watchdog) {
  const size_t size = segment_bytes(watchdog.world_size());
  int file = -1;
  const auto close_file = c10::make_scope_exit([&] {
    if (file >= 0) close(file);
  });
  std::string offer;
  if (watchdog.rank() == 0) {
    std::random_device random;
    const std::string name = str("levin-", random(), "-", random());
    file = memfd_create(name.c_str(), MFD_CLOEXEC);
    if (file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0)
      offer = str("/proc/", getpid(), "/fd/", file, " ", name);
  }
  offer = watchdog.gather(offer).front();
  if (offer.empty()) return nullptr;
  if (watchdog.rank() != 0) file = open_offered_segment(offer);

  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  std::unique_ptr<SharedSegment> segment;
  if (memory != MAP_FAILED) segment.reset(new SharedSegment(watchdog, static_cast<std::byte*>(memory)));
  if (std::ranges::count(watchdog.gather(segment ? "mapped" : ""), "mapped") < watchdog.world_size())
    segment.reset();
  return segment;
}

SharedSegment::~SharedSegment() { munmap(memory_, segment_bytes(watchdog_.world_size())); }

std::byte* SharedSegment::box(uint64_t round, int rank) const {
  return memory_ + 2 * kLineBytes + (2 * static_cast<size_t>(rank) + round % 2) * (kLineBytes + kBoxBytes);
}

void SharedSegment::meet(uint64_t purpose) {
  std::memcpy(outbox() - kLineBytes, &purpose, sizeof(purpose));
  ++round_;
  wait_for_all();
  for (int rank = 0; rank < watchdog_.world_size(); ++rank) {
    if (std::memcmp(inbox(rank) - kLineBytes, &purpose, sizeof(purpose)) != 0)
      watchdog_.refuse_different_calls();
  }
}

void SharedSegment::wait_for_all() {
  auto& header = *reinterpret_cast<SegmentHeader*>(memory_);
  const auto target = static_cast<uint32_t>(round_ * static_cast<uint64_t>(watchdog_.world_size()));
  if (++header.arrivals == target) {
    if (header.sleepers > 0) syscall(SYS_futex, &header.arrivals, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    return;
  }
  const auto since = Watchdog::Clock::now();
  for (uint32_t seen = header.arrivals; static_cast<int32_t>(seen - target) < 0; seen = header.arrivals) {
    if (Watchdog::Clock::now() - since < kTimeAwake) {
      std::this_thread::yield();
      continue;
    }
    watchdog_.keep_waiting(since);
    const timespec nap{.tv_sec = 0, .tv_nsec = 50'000'000};
    ++header.sleepers;
    syscall(SYS_futex, &header.arrivals, FUTEX_WAIT, seen, &nap, nullptr, 0);
    --header.sleepers;
  }
}

}  // namespace levin::internal
